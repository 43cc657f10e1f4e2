#include "cpu/legalize.h"

#include <algorithm>
#include <numeric>

#include "base/dtype.h"
#include "cpu/block.h"
#include "cpu/eight_bit.h"
#include "passes/rewriter.h"

namespace tfkiln::cpu {
namespace {

using ir::Value;

bool only_copies(const ir::Node& node) {
  if (const auto* map = node.as<ir::Map>()) return map->op >= ir::ScalarOp::select;
  if (const auto* scatter = node.as<ir::Scatter>()) return scatter->combine == ir::ScalarOp::select;
  return node.is<ir::Reshape>() || node.is<ir::Transpose>() || node.is<ir::Broadcast>() ||
         node.is<ir::Slice>() || node.is<ir::Pad>() || node.is<ir::Concat>() || node.is<ir::Gather>();
}

/// The dtype in which the node takes an operand, or gives a result, of `dtype`.
DType working_dtype(const ir::Node& node, DType dtype) {
  if (node.operands.empty() || only_copies(node)) return dtype;
  if (is_half(dtype) || dtype == DType::float8) return DType::float32;
  const auto* conv = node.as<ir::Conv>();
  if (is_float(dtype) || (conv == nullptr && !node.is<ir::Dot>())) return dtype;
  return size_of(dtype) == sizeof(Index) || (conv != nullptr && conv->groups > 1) ? DType::int64
                                                                                  : DType::int32;
}

bool needs_casts(const ir::Graph& graph, const ir::Node& node) {
  if (node.operands.empty()) return false;
  const DType dtype = graph[node.operands[0]].type.dtype;
  return working_dtype(node, dtype) != dtype;
}

/// A product with one computed column, which is not worth packing.
bool is_dot_with_vector(const ir::Graph& graph, const ir::Node& node) {
  return node.is<ir::Dot>() && node.type.shape.back() == 1 && !graph[node.operands[1]].is<ir::Constant>();
}

/// A depthwise convolution with several features for each channel.
bool has_depth_multiplier(const ir::Graph& graph, const ir::Node& node) {
  const auto* conv = node.as<ir::Conv>();
  if (conv == nullptr || conv->groups == 1) return false;
  return conv->groups == graph[node.operands[0]].type.shape.back() && conv->groups < node.type.shape.back();
}

/// A product of one row with the rows of a computed matrix, which packing would have to transpose.
bool is_dot_with_rows(const ir::Graph& graph, const ir::Node& node) {
  if (!node.is<ir::Dot>() || node.type.shape.end()[-2] != 1) return false;
  const auto* transpose = graph[node.operands[1]].as<ir::Transpose>();
  return transpose != nullptr && transpose->order.end()[-2] == node.type.rank() - 1;
}

/// A large reduction, as [outer, length, inner] reduced over its middle axis.
struct Folding {
  Index outer = 1, length = 1, inner = 1;
};

/// The first of two steps for a Reduce that in one would have too few rows to share among threads, or runs
/// too short to fill a vector.
std::optional<Folding> first_reduction(const ir::Graph& graph, const ir::Node& node) {
  constexpr Index min_size = 1 << 17;
  constexpr Index min_run = 16;
  constexpr Index min_rows = 4;
  if (!node.is<ir::Reduce>() || graph[node.operands[0]].type.size() < min_size) return std::nullopt;
  const Shape& shape = graph[node.operands[0]].type.shape;
  Folding folding;
  std::size_t axis = 0;
  for (; axis < shape.size() && node.type.shape[axis] == shape[axis]; ++axis) folding.outer *= shape[axis];
  for (; axis < shape.size() && node.type.shape[axis] == 1; ++axis) folding.length *= shape[axis];
  folding.inner = element_count(std::span(shape).subspan(axis));
  if (folding.length < min_run * min_run) return std::nullopt;
  const bool reduces_more = folding.outer * folding.inner > node.type.size();
  if (reduces_more) return shape.back() < min_run ? std::optional(folding) : std::nullopt;
  if (folding.inner >= min_run || (folding.inner == 1 && folding.outer >= min_rows)) return std::nullopt;
  for (Index parts = 64; parts >= min_run / 2; --parts) {
    if (folding.length % parts != 0) continue;
    (folding.inner == 1 ? folding.outer : folding.inner) *= parts;
    folding.length /= parts;
    return folding;
  }
  return std::nullopt;
}

Value reduce_in_two_steps(const ir::Node& node, Value x, const Folding& first) {
  const ir::Reduce& reduce = *node.as<ir::Reduce>();
  const Value partial =
      ir::reduce(ir::reshape(x, {first.outer, first.length, first.inner}), reduce.combine, {1});
  // What is left of the first run of reduced axes lies along the first of them.
  Shape shape = x.shape();
  const auto start = std::ranges::mismatch(shape, node.type.shape).in1 - shape.begin();
  for (auto axis = start; axis < x.rank() && node.type.shape[axis] == 1; ++axis) shape[axis] = 1;
  shape[start] = partial.size() / element_count(shape);
  return ir::reduce(ir::reshape(partial, shape), reduce.combine, reduce.axes);
}

Value transposed(Value x) {
  ir::Axes order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.end()[-1], order.end()[-2]);
  return ir::transpose(x, order);
}

Value sum_of_products(Value a, Value b, const Shape& shape) {
  return ir::reshape(ir::reduce(a * transposed(b), ir::ScalarOp::add, {a.rank() - 1}), shape);
}

Value convolve_repeated_channels(Value x, Value filter, const ir::Window& window) {
  const std::int64_t features = filter.extent(-1);
  Shape shape = x.shape();
  shape.back() = features;
  const Value repeated = ir::broadcast(ir::reshape(x, {x.size(), 1}), {x.size(), features / x.extent(-1)});
  return ir::conv(ir::reshape(repeated, shape), filter, {window, features});
}

Value respell(passes::Rewriter& rewriter, ir::NodeId id) {
  ir::Node node = rewriter[id];
  std::vector<Value> operands = rewriter.operands(id);
  for (Value& operand : operands) {
    const bool is_constant = operand.node().is<ir::Constant>();
    operand = ir::cast(operand, working_dtype(node, operand.dtype()));
    if (is_constant) operand = rewriter.builder().fold(operand);
  }
  if (is_dot_with_vector(rewriter.graph(), node) || is_dot_with_rows(rewriter.graph(), node))
    return sum_of_products(operands[0], operands[1], node.type.shape);
  if (has_depth_multiplier(rewriter.graph(), node)) {
    return convolve_repeated_channels(operands[0], operands[1], node.as<ir::Conv>()->window);
  }
  if (const std::optional<Folding> first = first_reduction(rewriter.graph(), node))
    return reduce_in_two_steps(node, operands[0], *first);
  node.type.dtype = working_dtype(node, node.type.dtype);
  return rewriter.builder().emit(node, operands);
}

}  // namespace

ir::Graph legalize(ir::Graph graph) {
  const auto needs_respelling = [&](const ir::Node& node) {
    if (is_byte_product(graph, node)) return false;
    return needs_casts(graph, node) || is_dot_with_vector(graph, node) || has_depth_multiplier(graph, node) ||
           is_dot_with_rows(graph, node) || first_reduction(graph, node);
  };
  if (std::ranges::none_of(graph.nodes, needs_respelling)) return graph;
  passes::Rewriter rewriter(graph);
  return rewriter.run([&](ir::NodeId id) {
    return needs_respelling(graph[id]) ? ir::cast(respell(rewriter, id), graph[id].type.dtype) : Value{};
  });
}

}  // namespace tfkiln::cpu
