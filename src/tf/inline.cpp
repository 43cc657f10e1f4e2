#include <algorithm>
#include <utility>

#include "base/text.h"
#include "tf/rewrite.h"

namespace tfkiln::tf {
namespace {

class Inliner {
 public:
  explicit Inliner(Function& caller)
      : caller_(&caller), branches_(std::ranges::any_of(caller.nodes, [](const Node& node) {
          return node.op == "Switch" || node.op == "RefSwitch";
        })) {}

  /// Appends the callee's nodes, and leaves in the call's place a NoOp that waits for its effects.
  void expand(int id, const Function& callee) {
    const Node call = std::move(caller_->nodes[id]);
    if (caller_->nodes.size() + callee.nodes.size() > max_nodes) {
      fail<ModelError>("inlining the call \"{}\" makes more than {} nodes", call.name, max_nodes);
    }
    const std::vector<int> gate = make_gate(call);
    const int first = static_cast<int>(caller_->nodes.size());
    for (const Node& node : callee.nodes) add(copy_into_caller(node, call, first, gate));

    Node finished{.name = call.name, .op = "NoOp", .controls = gate};
    for (const int effect : callee.effects) finished.controls.push_back(first + effect);
    std::vector<int>& outputs = outputs_[id];
    for (const Edge& result : callee.results) {
      outputs.push_back(add({.name = text("{}/output_{}", call.name, outputs.size()),
                             .op = "Identity",
                             .inputs = {{first + result.node, result.output}},
                             .controls = {id}}));
    }
    caller_->nodes[id] = std::move(finished);
  }

  /// Points the readers of the calls' outputs at the inlined results.
  void reconnect() const {
    for (Node& node : caller_->nodes) {
      for (Edge& input : node.inputs) reconnect(input);
    }
    for (Edge& result : caller_->results) reconnect(result);
  }

 private:
  int add(Node node) {
    caller_->nodes.push_back(std::move(node));
    return static_cast<int>(caller_->nodes.size()) - 1;
  }

  /// What the callee's first nodes wait for. Under TF1 control flow that includes the arguments, so that the
  /// whole body lies in their frame and is dead when they are.
  std::vector<int> make_gate(const Node& call) {
    std::vector<int> controls = call.controls;
    if (branches_) {
      for (const Edge& input : call.inputs) {
        controls.push_back(add({.name = call.name + "/input", .op = "Identity", .inputs = {input}}));
      }
    }
    if (controls.size() <= 1) return controls;
    return {add({.name = call.name + "/start", .op = "NoOp", .controls = std::move(controls)})};
  }

  static Node copy_into_caller(Node node, const Node& call, int first, const std::vector<int>& gate) {
    node.name = call.name + "/" + node.name;
    for (Edge& input : node.inputs) input.node += first;
    for (int& control : node.controls) control += first;
    if (node.inputs.empty() && node.controls.empty()) node.controls = gate;
    if (node.op == argument_op) {
      const auto index = node.get<std::int64_t>("index");
      if (std::cmp_greater_equal(index, call.inputs.size())) {
        fail<ModelError>("the call \"{}\" has {} inputs, too few for its function", call.name,
                         call.inputs.size());
      }
      node.op = "Identity";
      node.inputs = {call.inputs[index]};
      node.attributes.erase("index");
    }
    return node;
  }

  void reconnect(Edge& edge) const {
    const auto found = outputs_.find(edge.node);
    if (found == outputs_.end()) return;
    if (std::cmp_greater_equal(edge.output, found->second.size())) {
      fail<ModelError>("the call \"{}\" has no output {}", caller_->nodes[edge.node].name, edge.output);
    }
    edge = {found->second[edge.output], 0};
  }

  Function* caller_;
  bool branches_;
  /// For each call that was inlined, the nodes that give its outputs.
  std::map<int, std::vector<int>> outputs_;
};

}  // namespace

bool is_call(const Node& node) {
  return node.op == "PartitionedCall" || node.op == "StatefulPartitionedCall" || node.op == "BatchFunction";
}

bool stays_a_call(const Node& node) {
  return is_call(node) &&
         (node.has("_tpu_replicate") || node.has("_xla_compile_id") || node.has(kept_call_attribute));
}

void inline_calls(Function& caller, const Functions& functions) {
  Inliner inliner(caller);
  const int count = static_cast<int>(caller.nodes.size());
  for (int id = 0; id < count; ++id) {
    const Node& node = caller.nodes[id];
    if (!is_call(node) || stays_a_call(node)) continue;
    const std::vector<std::string> names = callees(node);
    const auto callee = names.size() == 1 ? functions.find(names[0]) : functions.end();
    if (callee == functions.end()) {
      fail<ModelError>("the node \"{}\" calls the function \"{}\", which the model lacks", node.name,
                       join(names));
    }
    inliner.expand(id, callee->second);
  }
  inliner.reconnect();
}

}  // namespace tfkiln::tf
