#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "cuda/codegen/kernel_writer.h"

// Dots and Convs in one form, and the packing of their weights.

namespace tfkiln::cuda {

/// The operand with its first axes stretched to these extents.
passes::Operand broadcast(passes::Operand operand, std::span<const std::int64_t> leading);

/// A sliding window over depth, height and width. The default is a Dot's: one tap on the pixel itself.
struct Geometry {
  using Triple = std::array<std::int64_t, 3>;

  std::int64_t images = 1;
  Triple in{1, 1, 1}, out{1, 1, 1}, size{1, 1, 1}, stride{1, 1, 1}, dilation{1, 1, 1}, low{};

  Geometry() = default;
  /// Of a Conv or a Pool.
  Geometry(const ir::Graph& graph, const ir::Node& node);

  std::int64_t taps() const { return size[0] * size[1] * size[2]; }
  bool is_pointwise() const;
  bool is_planar() const { return in[0] == 1 && out[0] == 1 && size[0] == 1 && low[0] == 0; }
  /// The struct that kernels/geometry.cuh takes.
  void declare(KernelWriter& kernel, std::string_view name) const;
};

/// For each of `entries` * `groups` layers, an m x k matrix of input taps times a k x n filter.
struct Product {
  const passes::Group* group = nullptr;
  Geometry geometry;
  /// A Dot's batch, and a Conv's groups. One of them is 1.
  std::int64_t entries = 1, groups = 1;
  /// k is the taps times `channels`, which like n counts one group's.
  std::int64_t m = 0, n = 0, k = 0, channels = 0;
  /// Broadcast to all the entries.
  passes::Operand input, filter;
  /// The input's type, where tensor cores may do it.
  std::optional<DType> operand_type;
  bool has_constant_filter = false;

  /// Nothing unless the group's anchor is a Dot or a Conv.
  static std::optional<Product> of(const Layout& layout, const passes::Group* group);

  std::int64_t features() const { return groups * n; }
  double flops() const {
    return 2.0 * static_cast<double>(entries * groups * m) * static_cast<double>(n * k);
  }
  /// One matrix of constant weights, as the tensor-core templates want.
  bool is_layer() const { return entries == 1 && groups == 1 && has_constant_filter && operand_type; }
  /// Such a layer in half precision.
  bool is_half_layer() const { return is_layer() && operand_bytes() == 2; }
  std::int64_t operand_bytes() const { return static_cast<std::int64_t>(size_of(*operand_type)); }
  DType filter_type() const { return operand_type == DType::uint8 ? DType::int8 : *operand_type; }
  /// Describes what the input shapes do not change.
  std::string problem() const;
  bool is_depthwise() const { return groups > 1 && channels == 1; }
};

/// Strings together elements of constant filters, each seen as a k x features matrix.
class Packer {
 public:
  Packer(std::vector<Tensor> matrices, Tensor packed)
      : matrices_(std::move(matrices)), packed_(std::move(packed)) {}

  /// Appends `count` elements of a filter from (k, feature) on, down the depth. Those outside it are zero.
  void put(std::size_t filter, std::int64_t k, std::int64_t feature, std::int64_t count = 1);
  /// Leaves `count` zeros.
  void skip(std::int64_t count) { position_ += count; }
  const Tensor& packed() const { return packed_; }

 private:
  std::vector<Tensor> matrices_;
  Tensor packed_;
  std::int64_t position_ = 0;
};

/// A weight of `count` elements that `arrange` picks from the filters, if it is ever needed. With the
/// filters, `scheme` must determine the result.
Pointer packed_weight(const Layout& layout, const std::vector<const Product*>& filters, DType dtype,
                      std::int64_t count, std::string_view scheme, std::function<void(Packer&)> arrange);

/// The feature that a tensor core's column `position` has to compute for a thread's columns of a stretch of
/// `span` to be neighbouring features. A thread holds columns 2t and 2t + 1 of each eight.
constexpr std::int64_t neighbourly(std::int64_t position, std::int64_t span) {
  const std::int64_t within = position % span;
  return position - within + within % 8 / 2 * (span / 4) + within / 8 * 2 + within % 2;
}

}  // namespace tfkiln::cuda
