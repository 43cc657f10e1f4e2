#include "cpu/legalize.h"

#include <algorithm>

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
  return !is_float(dtype) && (node.is<ir::Dot>() || node.is<ir::Conv>()) ? DType::int64 : dtype;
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

/// How many neighbouring pixels a large Conv with few features should compute as the features of one. That
/// fills the vectors and copies fewer windows, at the price of multiplying by zeros.
std::int64_t pixels_to_join(const ir::Graph& graph, const ir::Node& node) {
  constexpr std::int64_t vector = 8;
  constexpr double min_products = 1 << 18;
  const auto* conv = node.as<ir::Conv>();
  if (conv == nullptr || conv->groups != 1 || conv->window.dilation.back() != 1) return 1;
  const ir::Node& filter = graph[node.operands[1]];
  const std::int64_t features = node.type.shape.back();
  const double products = static_cast<double>(node.type.size()) * filter.type.size() / features;
  if (node.type.dtype != DType::float32 || !filter.is<ir::Constant>() || products < min_products) return 1;
  const auto cost = [&](std::int64_t pixels) {
    const std::int64_t span = conv->window.size.back() + (pixels - 1) * conv->window.stride.back();
    return ceil_div(node.type.shape.end()[-2], pixels) * span * (pixels * features > vector ? 4 : 3);
  };
  std::int64_t best = 1;
  for (std::int64_t pixels = 2; pixels * features <= 2 * vector; ++pixels) {
    if (cost(pixels) < cost(best)) best = pixels;
  }
  return best;
}

Value convolve_joined_pixels(const ir::Node& node, Value x, Value filter, std::int64_t pixels) {
  ir::Window window = node.as<ir::Conv>()->window;
  const int across = x.rank() - 2;
  const std::int64_t stride = window.stride.back();
  const std::int64_t width = node.type.shape[across];
  std::vector<Value> shifted;
  for (std::int64_t pixel = 0; pixel < pixels; ++pixel) {
    ir::Axes low(filter.rank());
    ir::Axes high(filter.rank());
    low[across - 1] = pixel * stride;
    high[across - 1] = (pixels - 1 - pixel) * stride;
    shifted.push_back(ir::pad(filter, low, high));
  }
  Shape shape = node.type.shape;
  shape[across] = round_up(width, pixels);
  window.size.back() += (pixels - 1) * stride;
  window.stride.back() *= pixels;
  window.high.back() += (shape[across] - width) * stride;
  const Value joined = ir::conv(x, ir::concat(shifted, filter.rank() - 1), {window});
  return ir::slice_axis(ir::reshape(joined, shape), across, 0, width);
}

Value sum_of_products(Value matrix, Value column) {
  Shape row = column.shape();
  std::swap(row.end()[-1], row.end()[-2]);
  return ir::reduce(matrix * ir::reshape(column, row), ir::ScalarOp::add, {matrix.rank() - 1});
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
  if (is_dot_with_vector(rewriter.graph(), node)) return sum_of_products(operands[0], operands[1]);
  if (has_depth_multiplier(rewriter.graph(), node)) {
    return convolve_repeated_channels(operands[0], operands[1], node.as<ir::Conv>()->window);
  }
  if (const std::int64_t pixels = pixels_to_join(rewriter.graph(), node); pixels > 1) {
    return convolve_joined_pixels(node, operands[0], operands[1], pixels);
  }
  node.type.dtype = working_dtype(node, node.type.dtype);
  return rewriter.builder().emit(node, operands);
}

}  // namespace

ir::Graph legalize(ir::Graph graph) {
  const auto needs_respelling = [&](const ir::Node& node) {
    if (is_byte_product(graph, node)) return false;
    return needs_casts(graph, node) || is_dot_with_vector(graph, node) || has_depth_multiplier(graph, node) ||
           pixels_to_join(graph, node) > 1;
  };
  if (std::ranges::none_of(graph.nodes, needs_respelling)) return graph;
  passes::Rewriter rewriter(graph);
  return rewriter.run([&](ir::NodeId id) {
    return needs_respelling(graph[id]) ? ir::cast(respell(rewriter, id), graph[id].type.dtype) : Value{};
  });
}

}  // namespace tfkiln::cpu
