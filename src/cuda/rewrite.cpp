#include "cuda/rewrite.h"

#include <algorithm>
#include <vector>

#include "cuda/tasks/families.h"
#include "ir/builder.h"

namespace tfkiln::cuda {
namespace {

using ir::ScalarOp;
using ir::Value;

Value spell_out(const ir::Attention& attention, std::span<const Value> operands) {
  const ir::Axes heads_first{0, 2, 1, 3};
  Value scores =
      dot(transpose(operands[0], heads_first), transpose(operands[1], {0, 2, 3, 1})) * attention.scale;
  if (operands.size() > 3) scores = scores + operands[3];
  const Value weights = map(ScalarOp::exp, scores - reduce(scores, ScalarOp::max, {3}));
  return transpose(dot(weights / reduce(weights, ScalarOp::add, {3}), transpose(operands[2], heads_first)),
                   heads_first);
}

/// A convolution of few channels whose large windows tile the image is a Dot of the rearranged image, whose
/// rows are long enough for vector loads.
bool takes_patches(const ir::Graph& graph, const ir::Conv& conv, const ir::Node& node) {
  const ir::Window& window = conv.window;
  const ir::Type& image = graph[node.operands[0]].type;
  const ir::Axes none{0, 0}, ones{1, 1};
  return conv.groups == 1 && window.size == window.stride && window.low == none && window.high == none &&
         window.dilation == ones && image.shape[3] % 8 != 0 && window.size[0] * window.size[1] >= 16 &&
         node.type.size() > 0 && image.size() > 0 && image.dtype == node.type.dtype;
}

Value as_patches(const ir::Window& window, const ir::Node& node, Value image, Value filter) {
  const Shape& out = node.type.shape;
  const Value covered =
      slice_axis(slice_axis(image, 1, 0, out[1] * window.size[0]), 2, 0, out[2] * window.size[1]);
  const Value patches =
      transpose(reshape(covered, {out[0] * out[1], window.size[0], out[2], window.size[1] * image.extent(3)}),
                {0, 2, 1, 3});
  const std::int64_t depth = filter.size() / out[3];
  return reshape(dot(reshape(patches, {patches.size() / depth, depth}), reshape(filter, {depth, out[3]})),
                 out);
}

/// One block reduces a row, so a few very long rows are cut into many that are combined afterwards.
bool takes_two_steps(const Target& target, const ir::Reduce& reduction, const ir::Type& x,
                     std::int64_t rows) {
  if (rows == 0 || rows > 16 * target.multiprocessors || x.size() < (1 << 18) || x.size() / rows < 2048 ||
      x.dtype != widened(x.dtype))
    return false;
  const bool runs_along_rows = reduction.axes.back() == x.rank() - 1;
  return runs_along_rows ? rows <= target.multiprocessors / 2 : x.size() / rows >= 16384;
}

Value in_two_steps(const ir::Reduce& reduction, const ir::Node& node, Value x) {
  const std::int64_t rows = node.type.size();
  const auto axis = static_cast<int>(
      *std::ranges::max_element(reduction.axes, {}, [&](std::int64_t at) { return x.extent(at); }));
  std::int64_t parts =
      std::min<std::int64_t>(x.extent(axis), std::min<std::int64_t>(256, x.size() / rows / 256));
  while (x.extent(axis) % parts != 0) --parts;
  if (parts == 1) return {};
  Shape cut = x.shape();
  cut[axis] /= parts;
  cut.insert(cut.begin() + axis, parts);
  ir::Axes inner = reduction.axes;
  for (std::int64_t& at : inner) at += at >= axis ? 1 : 0;
  return reshape(reduce(reduce(reshape(x, cut), reduction.combine, inner), reduction.combine, {axis}),
                 node.type.shape);
}

bool needs_rewriting(const Target& target, const ir::Graph& graph, const ir::Node& node) {
  if (const auto* conv = node.as<ir::Conv>()) return takes_patches(graph, *conv, node);
  if (const auto* reduction = node.as<ir::Reduce>())
    return takes_two_steps(target, *reduction, graph[node.operands[0]].type, node.type.size());
  return node.is<ir::Attention>() && !has_attention_kernel(target, graph, node);
}

Value rewritten(const ir::Node& node, std::span<const Value> operands) {
  if (const auto* conv = node.as<ir::Conv>()) return as_patches(conv->window, node, operands[0], operands[1]);
  if (const auto* reduction = node.as<ir::Reduce>()) return in_two_steps(*reduction, node, operands[0]);
  return spell_out(*node.as<ir::Attention>(), operands);
}

}  // namespace

ir::Graph rewrite_for(const Target& target, ir::Graph graph) {
  const auto is_rewritten = [&](const ir::Node& node) { return needs_rewriting(target, graph, node); };
  if (std::ranges::none_of(graph.nodes, is_rewritten)) return graph;
  ir::Builder builder;
  std::vector<Value> values;
  const auto values_of = [&](const std::vector<ir::NodeId>& ids) {
    std::vector<Value> found;
    found.reserve(ids.size());
    for (const ir::NodeId id : ids) found.push_back(values[id]);
    return found;
  };
  for (const ir::Node& node : graph.nodes) {
    const std::vector<Value> operands = values_of(node.operands);
    builder.set_origin(node.origin);
    const Value value = is_rewritten(node) ? rewritten(node, operands) : Value();
    values.push_back(value ? value : builder.emit(node, operands));
  }
  return builder.finish(values_of(graph.outputs));
}

}  // namespace tfkiln::cuda
