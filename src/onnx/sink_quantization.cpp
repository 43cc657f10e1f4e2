#include <algorithm>

#include "ir/eight_bit.h"
#include "onnx/legalize.h"
#include "passes/rewriter.h"

namespace tfkiln::onnx {
namespace {

using ir::ScalarOp;
using ir::Value;
using passes::is_map;

/// `value * factor`.
struct Scaled {
  Value value;
  double factor = 1;
};

Scaled split_factor(Value x) {
  for (const int side : {1, 0}) {
    const auto factor = is_map(x.node(), ScalarOp::mul) ? x.operand(side).splat() : std::nullopt;
    if (factor > 0 && x.operand(1 - side).type() == x.type()) return {x.operand(1 - side), *factor};
  }
  return {x};
}

/// move(quantize(x * c)) as quantize(move(x) * c). Null for any other node.
Value moved_as_floats(const ir::Node& node, std::vector<Value> operands) {
  const auto* pool = node.as<ir::Pool>();
  const bool moves = only_moves(node) || node.is<ir::Broadcast>() || node.is<ir::Pad>() ||
                     (pool != nullptr && !pool->average);
  const auto is_quantized = [](Value x) { return is_map(x.node(), ScalarOp::quantize); };
  const std::span data = std::span(operands).first(node.is<ir::Gather>() ? 1 : operands.size());
  const auto first = std::ranges::find_if(data, is_quantized);
  if (!moves || first == data.end()) return {};
  const double factor = split_factor(first->operand(0)).factor;
  for (Value& operand : data) {
    const Scaled levels =
        is_quantized(operand) ? split_factor(operand.operand(0)) : Scaled{cast(operand, DType::float32)};
    operand = levels.value * (levels.factor / factor);
  }
  return ir::quantize(operands[0].builder().make(node.operation, operands, node.type) * factor,
                      node.type.dtype);
}

bool is_eight_bit_product(Value x) {
  return (x.node().is<ir::Dot>() || x.node().is<ir::Conv>()) && ir::is_eight_bit(x.operand(0).dtype());
}

/// `x * scales` with the scales right after the 8-bit products that `x` reshapes or sums. Null if it is
/// anything else.
Value scaled_at_source(Value x, Value scales) {
  if (is_eight_bit_product(x)) return x * reshape(scales, {scales.size()});
  if (x.node().is<ir::Reshape>() && is_eight_bit_product(x.operand(0)) &&
      x.operand(0).extent(-1) == x.extent(-1)) {
    return reshape(scaled_at_source(x.operand(0), scales), x.shape());
  }
  if (!is_map(x.node(), ScalarOp::add) || !is_eight_bit_product(x.operand(0)) ||
      !is_eight_bit_product(x.operand(1))) {
    return {};
  }
  const Value first = scaled_at_source(x.operand(0), scales);
  return first + scaled_at_source(x.operand(1), scales);
}

bool scales_features(const ir::Node& node, std::span<const Value> operands) {
  return is_map(node, ScalarOp::mul) && node.type.rank() > 0 && operands[0].type() == node.type &&
         operands[1].node().is<ir::Constant>() && operands[1].size() == operands[1].extent(-1);
}

}  // namespace

ir::Graph sink_quantization(const ir::Graph& graph) {
  passes::Rewriter rewriter(graph);
  return rewriter.run([&](ir::NodeId id) {
    const std::vector<Value> operands = rewriter.operands(id);
    return scales_features(graph[id], operands) ? scaled_at_source(operands[0], operands[1])
                                                : moved_as_floats(graph[id], operands);
  });
}

}  // namespace tfkiln::onnx
