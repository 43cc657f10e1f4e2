#include "cpu/widen.h"

#include <algorithm>

#include "base/dtype.h"
#include "ir/builder.h"
#include "ir/evaluate.h"

namespace tfkiln::cpu {
namespace {

bool only_copies(const ir::Node& node) {
  if (const auto* map = node.as<ir::Map>()) return map->op >= ir::ScalarOp::select;
  if (const auto* scatter = node.as<ir::Scatter>()) return scatter->combine == ir::ScalarOp::select;
  return node.is<ir::Reshape>() || node.is<ir::Transpose>() || node.is<ir::Broadcast>() ||
         node.is<ir::Slice>() || node.is<ir::Pad>() || node.is<ir::Concat>() || node.is<ir::Gather>();
}

/// The dtype in which the node takes an operand, or gives a result, of `dtype`.
DType working_dtype(const ir::Node& node, DType dtype) {
  if (node.operands.empty() || only_copies(node)) return dtype;
  if (is_half(dtype)) return DType::float32;
  return !is_float(dtype) && (node.is<ir::Dot>() || node.is<ir::Conv>()) ? DType::int64 : dtype;
}

}  // namespace

ir::Graph widen_arithmetic(ir::Graph graph) {
  const auto needs_casts = [&](const ir::Node& node) {
    if (node.operands.empty()) return false;
    const DType dtype = graph[node.operands[0]].type.dtype;
    return working_dtype(node, dtype) != dtype;
  };
  if (std::ranges::none_of(graph.nodes, needs_casts)) return graph;

  ir::Builder builder;
  std::vector<ir::Value> values;
  for (ir::Node& node : graph.nodes) {
    std::vector<ir::Value> operands;
    for (const ir::NodeId id : node.operands) {
      const ir::Value operand = values[id];
      const DType dtype = working_dtype(node, operand.dtype());
      const Tensor* constant = operand.constant();
      operands.push_back(constant != nullptr && dtype != operand.dtype()
                             ? builder.constant(ir::cast(*constant, dtype))
                             : ir::cast(operand, dtype));
    }
    const DType declared = node.type.dtype;
    node.type.dtype = working_dtype(node, declared);
    values.push_back(ir::cast(builder.emit(node, operands), declared));
  }
  std::vector<ir::Value> outputs;
  outputs.reserve(graph.outputs.size());
  for (const ir::NodeId output : graph.outputs) outputs.push_back(values[output]);
  return builder.finish(outputs);
}

}  // namespace tfkiln::cpu
