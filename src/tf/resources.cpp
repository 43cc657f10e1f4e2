#include <algorithm>
#include <utility>

#include "tf/rewrite.h"

// Which variables and tables a graph sees, and which it writes.

namespace tfkiln::tf {
namespace {

using Names = std::set<std::string, std::less<>>;

/// Variables and tables come from nodes with no inputs, except the table that is given its reserved keys.
bool may_make_resource(const Node& node) {
  if (node.op.starts_with("MutableDenseHashTable")) return true;
  return node.inputs.empty() && node.op != "Const" && node.op != "NoOp" && node.op != argument_op;
}

struct Writes {
  Names variables;
  std::set<std::int64_t> arguments;
};

class WriteFinder {
 public:
  WriteFinder(const Functions& functions, WritesInput writes)
      : functions_(&functions), writes_input_(std::move(writes)) {}

  Writes of(const Function& function) {
    Writes writes;
    std::vector<Edge> handles;
    for (const Node& node : function.nodes) {
      for (std::size_t i = 0; i < node.inputs.size(); ++i) {
        if (writes_input_(node, i)) handles.push_back(node.inputs[i]);
      }
      // A branch's arguments follow the predicate.
      const int first = node.op.ends_with("If") || node.op.ends_with("Case") ? 1 : 0;
      for (const std::string& name : callees(node)) {
        const Writes& inner = of(name);
        writes.variables.insert(inner.variables.begin(), inner.variables.end());
        for (const std::int64_t index : inner.arguments) {
          if (first + index < std::ssize(node.inputs)) handles.push_back(node.inputs[first + index]);
        }
      }
    }
    trace(function, std::move(handles), writes);
    return writes;
  }

 private:
  const Writes& of(const std::string& name) {
    if (!known_.contains(name)) {
      const auto found = functions_->find(name);
      known_[name] = found == functions_->end() ? Writes{} : of(found->second);
    }
    return known_[name];
  }

  /// Follows handles back to where they come from. An op that is not known to pass on one of its inputs may
  /// pass on any.
  static void trace(const Function& function, std::vector<Edge> pending, Writes& writes) {
    std::set<Edge> seen;
    while (!pending.empty()) {
      const Edge edge = pending.back();
      pending.pop_back();
      if (!seen.insert(edge).second) continue;
      const Node& node = function.nodes[edge.node];
      if (node.op == argument_op) {
        writes.arguments.insert(node.get<std::int64_t>("index"));
      } else if (node.inputs.empty()) {
        if (may_make_resource(node)) writes.variables.insert(resource_name(node));
      } else if (node.op.ends_with("Switch") || writes_variable(node.op)) {
        pending.push_back(node.inputs[0]);
      } else if ((node.op == "IdentityN" || node.op == "While") && edge.output < std::ssize(node.inputs)) {
        pending.push_back(node.inputs[edge.output]);
      } else {
        pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
      }
    }
  }

  const Functions* functions_;
  WritesInput writes_input_;
  std::map<std::string, Writes> known_;
};

void add_resources(const Function& function, Names& names) {
  for (const Node& node : function.nodes) {
    if (may_make_resource(node)) names.insert(resource_name(node));
  }
}

/// The initializer without the nodes that only fill a resource other than the `needed` ones.
Function restricted(Function function, const Names& needed) {
  std::vector<bool> is_read(function.nodes.size());
  // For each node that makes a resource or passes one on, the node that makes it.
  std::vector<int> maker(function.nodes.size(), -1);
  for (int id = 0; const Node& node : function.nodes) {
    for (const Edge& input : node.inputs) is_read[input.node] = true;
    if (may_make_resource(node)) maker[id] = id;
    if (node.op == "Identity" && !node.inputs.empty()) maker[id] = maker[node.inputs[0].node];
    ++id;
  }
  for (int id = 0; Node& node : function.nodes) {
    const int resource = is_read[id++] || node.inputs.empty() ? -1 : maker[node.inputs[0].node];
    if (resource >= 0 && node.op != "Identity" && !needed.contains(resource_name(function.nodes[resource]))) {
      node = {.name = node.name, .op = "NoOp", .controls = node.controls};
    }
  }
  prune(function);
  return function;
}

}  // namespace

bool writes_variable(std::string_view op) {
  return op.starts_with("Assign") || op.ends_with("SliceAssign") || op.ends_with("CountUpTo") ||
         op.starts_with("ResourceScatter") ||
         (op.starts_with("Scatter") && op != "ScatterNd" && op != "ScatterNdNonAliasingAdd");
}

std::set<std::string, std::less<>> find_written_variables(const Function& main, const Functions& functions,
                                                          const WritesInput& writes) {
  const WritesInput first = [](const Node& node, std::size_t i) {
    return i == 0 && writes_variable(node.op);
  };
  return WriteFinder(functions, writes ? writes : first).of(main).variables;
}

void trim_initializers(FrozenGraph& graph) {
  Names needed;
  add_resources(graph.main, needed);
  for (const auto& [name, function] : graph.functions) add_resources(function, needed);
  // Filling one resource may read another, as a table reads the variable that names its asset.
  std::vector<Function> trimmed;
  for (std::size_t before = 0; before != needed.size();) {
    before = needed.size();
    trimmed.clear();
    for (const Function& initializer : graph.initializers) {
      add_resources(trimmed.emplace_back(restricted(initializer, needed)), needed);
    }
  }
  graph.initializers = std::move(trimmed);
}

}  // namespace tfkiln::tf
