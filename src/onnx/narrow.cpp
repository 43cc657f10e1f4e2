// ONNX has no flag for precision: a runtime computes in the dtypes that the graph spells out.

#include <algorithm>

#include "onnx/legalize.h"
#include "passes/rewriter.h"

namespace tfkiln::onnx {
namespace {

using ir::ScalarOp;
using ir::Value;

/// Whether the node's results are about as large as its operands at most.
bool keeps_the_range(const ir::Node& node) {
  using enum ScalarOp;
  const auto is_it = [&](ScalarOp op) { return passes::is_map(node, op); };
  return std::ranges::any_of(std::array{add, max, min, silu, gelu, sigmoid, tanh}, is_it) ||
         only_moves(node) || node.is<ir::Pad>() || node.is<ir::Pool>();
}

/// Whether the value is a float32, and no constant beyond the range of `half`.
bool can_narrow(Value x, DType half) {
  constexpr double largest_float16 = 65504;
  const auto* constant = x.node().as<ir::Constant>();
  return x.dtype() == DType::float32 &&
         (constant == nullptr || half == DType::bfloat16 || constant->largest_magnitude() <= largest_float16);
}

}  // namespace

ir::Graph narrow(const ir::Graph& graph, DType half, const std::set<std::string>& fp32_layers) {
  // The value that `x` is a widened copy of, if any.
  const auto original = [&](Value x) {
    return passes::is_map(x.node(), ScalarOp::cast) && x.operand(0).dtype() == half ? x.operand(0) : Value();
  };
  const auto fits = [&](Value x) { return can_narrow(x, half); };
  const auto is_at_hand = [&](Value x) { return x.node().is<ir::Constant>() || original(x); };

  passes::Rewriter rewriter(graph);
  return rewriter.run([&](ir::NodeId id) -> Value {
    const ir::Node& node = graph[id];
    std::vector<Value> operands = rewriter.operands(id);
    if (operands.empty() || node.type.dtype != DType::float32) return {};
    const bool is_product = node.is<ir::Dot>() || node.is<ir::Conv>();
    if (!is_product && !(keeps_the_range(node) && std::ranges::all_of(operands, is_at_hand))) return {};
    if (!std::ranges::all_of(operands, fits) || fp32_layers.contains(node.origin)) return {};
    for (Value& operand : operands) operand = original(operand) ? original(operand) : cast(operand, half);
    return cast(rewriter.builder().make(node.operation, operands, node.type), DType::float32);
  });
}

}  // namespace tfkiln::onnx
