#include "convert/flat_graph.h"

#include <algorithm>

#include "convert/liveness.h"
#include "tf/rewrite.h"

namespace tfkiln::convert {
namespace {

bool is_one_of(std::string_view op, std::initializer_list<std::string_view> ops) {
  return std::ranges::find(ops, op) != ops.end();
}

void deduplicate(std::vector<int>& ids) {
  std::ranges::sort(ids);
  ids.erase(std::ranges::unique(ids).begin(), ids.end());
}

class ConstantFreer {
 public:
  explicit ConstantFreer(FlatGraph& graph)
      : graph_(&graph), is_constant_(graph.main.nodes.size()), gates_(graph.main.nodes.size(), none) {}

  void run() && {
    tf::Function& main = graph_->main;
    const Liveness liveness(main);
    std::vector<bool> is_result(main.nodes.size());
    for (const tf::Edge& result : main.results) is_result[result.node] = true;
    for (int id = 0; id < std::ssize(gates_); ++id) {
      tf::Node& node = main.nodes[id];
      std::vector<int> waits = without_constants(node.controls);
      bool has_constant_inputs = true;
      for (const tf::Edge& input : node.inputs) {
        has_constant_inputs &= is_constant_[input.node];
        if (gates_[input.node] != none) waits.push_back(gates_[input.node]);
      }
      is_constant_[id] = has_constant_inputs && !liveness.may_be_dead(id) && graph_->is_foldable(node) &&
                         (waits.empty() || !is_result[id]);
      if (is_constant_[id]) {
        node.controls.clear();
        gates_[id] = gate_for(std::move(waits), node.name);
      } else if (waits != node.controls) {
        deduplicate(waits);
        node.controls = std::move(waits);
      }
    }
    main.effects = without_constants(main.effects);
  }

 private:
  static constexpr int none = -1;

  /// The nodes, with each constant replaced by what it waited for.
  std::vector<int> without_constants(const std::vector<int>& ids) const {
    std::vector<int> kept;
    for (const int id : ids) {
      if (const int target = is_constant_[id] ? gates_[id] : id; target != none) kept.push_back(target);
    }
    return kept;
  }

  /// One node that stands for all of `waits`.
  int gate_for(std::vector<int> waits, const std::string& name) {
    deduplicate(waits);
    if (waits.size() <= 1) return waits.empty() ? none : waits[0];
    tf::Node gate{.name = name + "/ready", .op = "NoOp", .controls = std::move(waits)};
    graph_->main.nodes.push_back(std::move(gate));
    return static_cast<int>(graph_->main.nodes.size()) - 1;
  }

  FlatGraph* graph_;
  std::vector<bool> is_constant_;
  /// For a constant, the node that its readers must wait for in its place.
  std::vector<int> gates_;
};

void skip_added_identities(FlatGraph& graph) {
  const auto skip = [&](tf::Edge& edge) {
    const tf::Node& source = graph.main.nodes[edge.node];
    if (source.op == "Identity" && source.controls.empty() && graph.traits_of(source).is_added) {
      edge = source.inputs[0];
    }
  };
  for (tf::Node& node : graph.main.nodes) std::ranges::for_each(node.inputs, skip);
  std::ranges::for_each(graph.main.results, skip);
}

}  // namespace

tf::DataType FlatGraph::type_of(tf::Edge edge) const {
  const Types& outputs = types[edge.node];
  return edge.output < std::ssize(outputs) ? outputs[edge.output] : tf::DataType::invalid;
}

const Tensor* FlatGraph::frozen_value(const tf::Node& node) const {
  const auto found = is_variable(node) ? frozen.find(tf::resource_name(node)) : frozen.end();
  return found == frozen.end() ? nullptr : &found->second;
}

bool FlatGraph::is_foldable(const tf::Node& node) const {
  if (frozen_value(node) != nullptr || reads_variable(node.op)) return true;
  const Traits traits = traits_of(node);
  const bool steers = is_switch(node) || is_flow_op(node, "Merge") || is_flow_op(node, "Enter") ||
                      node.op == "ControlTrigger" || !tf::callees(node).empty();
  return traits.is_declared && !traits.is_stateful && !traits.takes_reference && !steers &&
         node.op != tf::argument_op && !node.op.starts_with("Placeholder");
}

bool is_variable(const tf::Node& node) {
  return is_one_of(node.op, {"VarHandleOp", "VariableV2", "Variable"});
}

bool reads_variable(std::string_view op) {
  return is_one_of(op, {"ReadVariableOp", "ResourceGather", "ResourceGatherNd", "VariableShape",
                        "VarIsInitializedOp", "DisableCopyOnRead"});
}

bool is_flow_op(const tf::Node& node, std::string_view op) {
  return std::string_view(node.op).substr(node.op.starts_with("Ref") ? 3 : 0) == op;
}

bool is_switch(const tf::Node& node) { return is_flow_op(node, "Switch") || node.op == "_SwitchN"; }

bool counts_as_op(const tf::Node& node) {
  return !is_one_of(node.op, {"Identity", "IdentityN", "Snapshot", "StopGradient", "NoOp", "VarHandleOp",
                              "Placeholder", tf::argument_op});
}

void loosen(FlatGraph& graph) {
  ConstantFreer(graph).run();
  skip_added_identities(graph);
  tf::prune(graph.main, tf::Loops::kept);
  graph.types.clear();
}

}  // namespace tfkiln::convert
