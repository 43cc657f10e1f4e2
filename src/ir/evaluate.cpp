#include "ir/evaluate.h"

#include "base/text.h"
#include "ir/evaluate_kinds.h"
#include "ir/text.h"
#include "tfkiln/cancel.h"

namespace tfkiln::ir {
namespace reference {

Tensor compute(const Input& /*kind*/, Operands /*operands*/, const Type& /*type*/) {
  fail("an input has no value to compute");
}

Tensor compute(const Constant& constant, Operands /*operands*/, const Type& /*type*/) {
  return constant.value();
}

Tensor compute(const Reshape& /*kind*/, Operands operands, const Type& type) {
  return operands[0].reshaped(type.shape);
}

}  // namespace reference

Tensor evaluate(const Node& node, std::span<const Tensor> operands) {
  check_cancelled();
  if (node.type.size() == 0) return {node.type.dtype, node.type.shape};
  return std::visit([&](const auto& kind) { return reference::compute(kind, operands, node.type); },
                    node.operation);
}

std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs) {
  if (inputs.size() != graph.inputs.size()) {
    fail<InputError>("the graph takes {} inputs, not {}", graph.inputs.size(), inputs.size());
  }
  std::vector<int> uses(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    for (const NodeId operand : node.operands) ++uses[operand];
  }
  for (const NodeId output : graph.outputs) ++uses[output];

  std::vector<Tensor> values;
  const auto consume = [&](const std::vector<NodeId>& ids) {
    std::vector<Tensor> taken;
    taken.reserve(ids.size());
    for (const NodeId id : ids) taken.push_back(--uses[id] == 0 ? std::move(values[id]) : values[id]);
    return taken;
  };
  for (const Node& node : graph.nodes) {
    const auto* input = node.as<Input>();
    values.push_back(input != nullptr ? inputs[input->position] : evaluate(node, consume(node.operands)));
    if (const Type given{values.back().dtype(), values.back().shape()}; given != node.type) {
      fail<InputError>("%{} is {}, expected {}", values.size() - 1, to_string(given), to_string(node.type));
    }
  }
  return consume(graph.outputs);
}

}  // namespace tfkiln::ir
