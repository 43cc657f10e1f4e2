#include <algorithm>
#include <utility>

#include "base/text.h"
#include "tf/rewrite.h"

namespace tfkiln::tf {
namespace {

/// The node's inputs and then its controls, by position; -1 past the end.
int predecessor(const Node& node, std::size_t position) {
  if (position < node.inputs.size()) return node.inputs[position].node;
  position -= node.inputs.size();
  return position < node.controls.size() ? node.controls[position] : -1;
}

/// The roots and all that they depend on, each after its predecessors.
std::vector<int> post_order(const Function& function, std::vector<int> roots, Loops loops) {
  enum class Visit : std::uint8_t { none, open, done };
  std::vector<Visit> visits(function.nodes.size(), Visit::none);
  std::vector<int> order;
  std::vector<std::pair<int, std::size_t>> stack;
  const auto enter = [&](int id) {
    if (visits[id] == Visit::open) {
      fail<ModelError>("the graph has a cycle through the node \"{}\"", function.nodes[id].name);
    }
    if (visits[id] == Visit::done) return;
    visits[id] = Visit::open;
    stack.emplace_back(id, 0);
  };
  for (std::size_t i = 0; i < roots.size(); ++i) {
    enter(roots[i]);
    while (!stack.empty()) {
      const int id = stack.back().first;
      const int next = predecessor(function.nodes[id], stack.back().second++);
      if (next >= 0 && loops == Loops::kept && function.nodes[next].op.ends_with("NextIteration")) {
        roots.push_back(next);
      } else if (next >= 0) {
        enter(next);
      } else {
        visits[id] = Visit::done;
        order.push_back(id);
        stack.pop_back();
      }
    }
  }
  return order;
}

}  // namespace

void prune(Function& function, Loops loops) {
  std::vector<int> roots = function.effects;
  for (const Edge& result : function.results) roots.push_back(result.node);
  std::vector<int> needed = post_order(function, std::move(roots), loops);
  std::ranges::sort(needed);

  std::vector<int> position(function.nodes.size(), -1);
  std::vector<Node> nodes;
  nodes.reserve(needed.size());
  for (const int id : post_order(function, needed, loops)) {
    position[id] = static_cast<int>(nodes.size());
    nodes.push_back(std::move(function.nodes[id]));
  }
  for (Node& node : nodes) {
    for (Edge& input : node.inputs) input.node = position[input.node];
    for (int& control : node.controls) control = position[control];
  }
  function.nodes = std::move(nodes);
  for (Edge& result : function.results) result.node = position[result.node];
  for (int& effect : function.effects) effect = position[effect];
}

Node make_argument(std::string name, std::int64_t index) {
  return {.name = std::move(name), .op = std::string(argument_op), .attributes = {{"index", index}}};
}

void trim_functions(FrozenGraph& graph) {
  Functions kept;
  std::vector<const Function*> pending{&graph.main};
  for (const Function& initializer : graph.initializers) pending.push_back(&initializer);
  while (!pending.empty()) {
    const Function* function = pending.back();
    pending.pop_back();
    for (const Node& node : function->nodes) {
      for (const std::string& name : callees(node)) {
        if (auto entry = graph.functions.extract(name)) {
          pending.push_back(&kept.insert(std::move(entry)).position->second);
        }
      }
    }
  }
  graph.functions = std::move(kept);
}

}  // namespace tfkiln::tf
