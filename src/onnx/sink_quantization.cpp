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
  if (!moves || !is_map(operands[0].node(), ScalarOp::quantize)) return {};
  const double factor = split_factor(operands[0].operand(0)).factor;
  for (Value& operand : std::span(operands).first(node.is<ir::Gather>() ? 1 : operands.size())) {
    const bool is_quantized = is_map(operand.node(), ScalarOp::quantize);
    const Scaled levels =
        is_quantized ? split_factor(operand.operand(0)) : Scaled{cast(operand, DType::float32)};
    operand = levels.value * (levels.factor / factor);
  }
  return ir::quantize(operands[0].builder().make(node.operation, operands, node.type) * factor,
                      node.type.dtype);
}

bool is_eight_bit_product(Value x) {
  return (x.node().is<ir::Dot>() || x.node().is<ir::Conv>()) && ir::is_eight_bit(x.operand(0).dtype());
}

/// (a + b) * scales as a * scales + b * scales, for two 8-bit products. Null for any other node.
Value scaled_apart(const ir::Node& node, std::span<const Value> operands) {
  if (!is_map(node, ScalarOp::mul) || !operands[1].node().is<ir::Constant>()) return {};
  const Value sum = operands[0];
  if (!is_map(sum.node(), ScalarOp::add) || !is_eight_bit_product(sum.operand(0)) ||
      !is_eight_bit_product(sum.operand(1))) {
    return {};
  }
  const Value first = sum.operand(0) * operands[1];
  return first + sum.operand(1) * operands[1];
}

}  // namespace

ir::Graph sink_quantization(const ir::Graph& graph) {
  passes::Rewriter rewriter(graph);
  return rewriter.run([&](ir::NodeId id) {
    const std::vector<Value> operands = rewriter.operands(id);
    const Value moved = moved_as_floats(graph[id], operands);
    return moved ? moved : scaled_apart(graph[id], operands);
  });
}

}  // namespace tfkiln::onnx
