#pragma once

#include "cuda/tasks/product.h"

// The ways to do a compute group, or a chain of groups around one. Each gives no candidate where it does not
// apply. A `prologue` is a loop group, read by nothing else, that makes the product's input. A `sequel` is a
// loop group that takes the result whole and in order.

namespace tfkiln::cuda {

/// Any product, without tensor cores.
Candidates scalar_candidates(const Layout& layout, const Product& product);
/// A Pool, or a depthwise Conv.
Candidates window_candidates(const Layout& layout, const passes::Group& group);
Candidates direct_candidates(const Layout& layout, const Product& product, std::size_t count,
                             const passes::Group* prologue = nullptr);
/// One or two products of the same size whose sum goes into an epilogue, which writes the first one's output.
struct ProductSum {
  std::vector<Product> terms;
  passes::Program epilogue;

  /// Nothing unless the product's epilogue adds another product, which nothing else reads, to its own.
  static std::optional<ProductSum> with_shortcut(const Layout& layout, const Product& product);
};

bool can_pipeline(const Layout& layout, const Product& product);
Candidates pipelined_candidates(const Layout& layout, const ProductSum& sum, std::size_t count);
Candidates cublas_candidates(const Layout& layout, const Product& product);
Candidates cudnn_candidates(const Layout& layout, const Product& product);

/// Whether attention_candidates() can do this Attention node. Others have to be spelt out before fusion.
bool has_attention_kernel(const Target& target, const ir::Graph& graph, const ir::Node& attention);
Candidates attention_candidates(const Layout& layout, const passes::Group& group,
                                const passes::Group* sequel = nullptr);

/// A convolution of few channels, with an optional prologue, and optionally the max Pool that alone reads it.
Candidates stem_candidates(const Layout& layout, const Product& conv, const passes::Group* prologue,
                           const passes::Group* pool);

/// The mean of each image's channels, and the two dense layers that make a gate of it.
struct Excitation {
  const passes::Group* mean = nullptr;
  Product hidden, gate;

  /// Nothing unless that is what follows `depthwise`, and excite_launch() can do it.
  static std::optional<Excitation> after(const Layout& layout, const Product& depthwise);
};

/// `sums` holds [image][parts][channel].
Launch excite_launch(const Layout& layout, const Excitation& excitation, const Pointer& sums,
                     std::int64_t parts);

/// A depthwise convolution and the neighbours that run with it. It has no projection if it has an excitation.
struct DepthwiseBlock {
  std::optional<Product> expansion;
  Product depthwise;
  std::optional<Product> projection;
  std::optional<Excitation> excitation;
};

Candidates depthwise_block_candidates(const Layout& layout, const DepthwiseBlock& block);

}  // namespace tfkiln::cuda
