#include <algorithm>

#include "passes/access.h"
#include "passes/rewriter.h"

namespace tfkiln::passes {
namespace {

using ir::Axes;
using ir::Value;
using Op = ir::ScalarOp;

Axes permuted(const Axes& values, const Axes& order) {
  Axes result;
  for (const std::int64_t axis : order) result.push_back(values[axis]);
  return result;
}

Axes inverse(const Axes& order) {
  Axes result(order.size());
  for (std::int64_t axis = 0; axis < std::ssize(order); ++axis) result[order[axis]] = axis;
  return result;
}

bool works_in_any_layout(const ir::Node& node) {
  return node.is<ir::Map>() || node.is<ir::Pad>() || node.is<ir::Concat>() || node.is<ir::Slice>() ||
         node.is<ir::Reduce>();
}

/// For each node, whether a Transpose lies ahead with only nodes that work in any layout before it.
std::vector<bool> leads_to_transpose(const ir::Graph& graph) {
  std::vector<bool> leads(graph.nodes.size());
  for (std::size_t id = graph.nodes.size(); id-- > 0;) {
    const ir::Node& node = graph.nodes[id];
    if (!node.is<ir::Transpose>() && !(leads[id] && works_in_any_layout(node))) continue;
    for (const ir::NodeId operand : node.operands) leads[operand] = true;
  }
  return leads;
}

/// The node computed on its operands as they were before a Transpose by `order`, and then transposed.
Value sink_transpose(ir::Node node, std::vector<Value> operands, const Axes& order) {
  const Axes back = inverse(order);
  for (Value& operand : operands) {
    if (operand.rank() > 0) operand = ir::transpose(operand, back);
  }
  node.type.shape = permuted(node.type.shape, back);
  if (const auto* pad = node.as<ir::Pad>()) {
    node.operation = ir::Pad{permuted(pad->low, back), permuted(pad->high, back)};
  } else if (const auto* slice = node.as<ir::Slice>()) {
    node.operation = ir::Slice{permuted(slice->start, back), permuted(slice->step, back)};
  } else if (const auto* concat = node.as<ir::Concat>()) {
    node.operation = ir::Concat{static_cast<int>(order[concat->axis])};
  } else if (const auto* reduce = node.as<ir::Reduce>()) {
    Axes axes = permuted(order, reduce->axes);
    std::ranges::sort(axes);
    node.operation = ir::Reduce{reduce->combine, axes};
  }
  return ir::transpose(operands[0].builder().emit(node, operands), order);
}

/// Sinks where that lets Transposes cancel, or brings a Map with constants next to what computes its operand.
Value sink_transposes(const ir::Node& node, const std::vector<Value>& operands, bool leads_to_another) {
  const auto transposed = std::ranges::find_if(operands, [&](Value operand) {
    return operand.node().is<ir::Transpose>() && (!node.is<ir::Map>() || operand.shape() == node.type.shape);
  });
  if (transposed == operands.end()) return {};
  const auto is_incidental = [&](Value operand) { return operand == *transposed || operand.is_known(); };
  if (!leads_to_another && !(node.is<ir::Map>() && std::ranges::all_of(operands, is_incidental))) return {};
  return sink_transpose(node, operands, transposed->node().as<ir::Transpose>()->order);
}

/// A Transpose that undoes the Transposes before it, across Reshapes.
Value cancel_transposes(const ir::Node& node, Value x) {
  std::optional<View> view = transposed_view(x.shape(), node.as<ir::Transpose>()->order);
  for (int depth = 0; depth < 8 && view && (x.node().is<ir::Reshape>() || x.node().is<ir::Transpose>());
       ++depth) {
    const auto* transpose = x.node().as<ir::Transpose>();
    x = x.operand(0);
    if (transpose != nullptr) view = compose(*view, transposed_view(x.shape(), transpose->order));
    if (view && view->is_identity()) return ir::reshape(x, node.type.shape);
  }
  return {};
}

/// NaN counts, since a maximum keeps it whatever the padding is.
bool is_never_negative(Value x, int depth = 4) {
  if (const std::optional<double> number = x.splat()) return *number >= 0;
  if (depth == 0) return false;
  const auto holds = [&](int operand) { return is_never_negative(x.operand(operand), depth - 1); };
  if (is_map(x.node(), Op::max)) return holds(0) || holds(1);
  if (is_map(x.node(), Op::min)) return holds(0) && holds(1);
  return is_map(x.node(), Op::sigmoid) || is_map(x.node(), Op::exp);
}

/// Whether a maximum that ignores the padding still sees an element in every window.
bool always_overlaps(const ir::Window& window) {
  for (std::size_t axis = 0; axis < window.size.size(); ++axis) {
    if (window.dilation[axis] != 1 || std::max(window.low[axis], window.high[axis]) >= window.size[axis])
      return false;
  }
  return true;
}

Value fold_padding(ir::Node node, std::vector<Value> operands) {
  const Value padded = operands[0];
  const auto* pad = padded.node().as<ir::Pad>();
  if (pad == nullptr || padded.operand(1).splat() != 0) return {};
  operands[0] = padded.operand(0);
  if (operands[0].extent(0) != padded.extent(0) || operands[0].extent(-1) != padded.extent(-1)) return {};
  auto* pool = std::get_if<ir::Pool>(&node.operation);
  ir::Window& window = pool != nullptr ? pool->window : std::get<ir::Conv>(node.operation).window;
  for (std::size_t axis = 0; axis < window.size.size(); ++axis) {
    window.low[axis] += pad->low[axis + 1];
    window.high[axis] += pad->high[axis + 1];
  }
  if (pool != nullptr && !pool->average && !(is_never_negative(operands[0]) && always_overlaps(window)))
    return {};
  return padded.builder().emit(node, operands);
}

/// (attention * r) . w as (attention . w) * r, where r is the same along each row. An Attention has no
/// epilogue, and the Dot has.
Value sink_row_scale(const ir::Node& node, Value a, Value weights) {
  const Value product = a.node().is<ir::Reshape>() ? a.operand(0) : a;
  if (!is_map(product.node(), Op::mul) || !product.operand(0).node().is<ir::Attention>()) return {};
  const Value attention = product.operand(0);
  const Value factors = product.operand(1);
  const Shape rows{attention.extent(0), attention.extent(1), node.type.shape.back()};
  const Shape row_factors{factors.extent(0), factors.extent(1), 1};
  if (attention.size() != a.size() || a.extent(-1) != attention.extent(2) * attention.extent(3) ||
      element_count(rows) != node.type.size() || element_count(row_factors) != factors.size()) {
    return {};
  }
  const Value unscaled = ir::dot(ir::reshape(attention, a.shape()), weights);
  return ir::reshape(ir::reshape(unscaled, rows) * ir::reshape(factors, row_factors), node.type.shape);
}

}  // namespace

ir::Graph simplify_layouts(const ir::Graph& graph) {
  const std::vector<bool> leads = leads_to_transpose(graph);
  Rewriter rewriter(graph);
  return rewriter.run([&](ir::NodeId id) {
    const ir::Node& node = graph[id];
    const std::vector<Value> operands = rewriter.operands(id);
    if (works_in_any_layout(node)) return sink_transposes(node, operands, leads[id]);
    if (node.is<ir::Transpose>()) return cancel_transposes(node, operands[0]);
    if (node.is<ir::Conv>() || node.is<ir::Pool>()) return fold_padding(node, operands);
    return node.is<ir::Dot>() ? sink_row_scale(node, operands[0], operands[1]) : Value{};
  });
}

}  // namespace tfkiln::passes
