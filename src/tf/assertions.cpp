#include <algorithm>
#include <utility>

#include "tf/rewrite.h"

namespace tfkiln::tf {
namespace {

bool is(const Node& node, std::string_view op, std::size_t inputs) {
  return node.op == op && node.inputs.size() == inputs;
}

/// Where a value comes from, looking past a few Identities. The graph may still have cycles.
Edge origin(const Function& function, Edge edge) {
  for (int hops = 0; hops < 16 && is(function.nodes[edge.node], "Identity", 1); ++hops) {
    edge = function.nodes[edge.node].inputs[0];
  }
  return edge;
}

void keep_constant_data(Function& function, int assertion) {
  std::vector<Edge> inputs = function.nodes[assertion].inputs;
  std::vector<Edge> kept{inputs[0]};
  for (auto input = inputs.begin() + 1; input != inputs.end(); ++input) {
    const Edge edge = origin(function, *input);
    Node source = function.nodes[edge.node];
    if (source.op == argument_op) kept.push_back(*input);
    if (source.op != "Const") continue;
    // A copy, which does not wait for the branch that the constant is in.
    source.controls.clear();
    kept.push_back({static_cast<int>(function.nodes.size()), 0});
    function.nodes.push_back(std::move(source));
  }
  function.nodes[assertion].inputs = std::move(kept);
}

/// Adds the positions of the arguments that serve as more than an Assert's data.
void add_needed_arguments(const Function& branch, std::set<std::int64_t>& needed) {
  const auto need = [&](int id) {
    if (branch.nodes[id].op == argument_op) needed.insert(branch.nodes[id].get<std::int64_t>("index"));
  };
  for (const Edge& result : branch.results) need(result.node);
  for (const Node& node : branch.nodes) {
    for (std::size_t i = 0; i < node.inputs.size() && (i == 0 || node.op != "Assert"); ++i)
      need(node.inputs[i].node);
  }
}

/// Gives an If its condition in place of each computed tensor that could only end up in a message.
void skip_computed_data(const Function& function, Node& node, const Functions& functions) {
  std::set<std::int64_t> needed;
  for (const std::string& name : callees(node)) {
    if (const auto branch = functions.find(name); branch != functions.end())
      add_needed_arguments(branch->second, needed);
  }
  for (std::int64_t i = 1; i < std::ssize(node.inputs); ++i) {
    const std::string& op = function.nodes[origin(function, node.inputs[i]).node].op;
    if (!needed.contains(i - 1) && op != "Const" && op != argument_op) node.inputs[i] = node.inputs[0];
  }
}

/// The node's one control input, if that is a node of `op`; or else -1.
int sole_control(const Function& function, const Node& node, std::string_view op) {
  return node.controls.size() == 1 && function.nodes[node.controls[0]].op == op ? node.controls[0] : -1;
}

/// TF1 writes an assertion of p as a condition on p whose branches both give p: the false one after an
/// Assert, and the true one after a NoOp. If `merge` ends such a condition, makes it p after an Assert of p.
void unguard(Function& function, Node& merge) {
  const Node& failing = function.nodes[merge.inputs[0].node];
  const Node& passing = function.nodes[merge.inputs[1].node];
  const int assertion = sole_control(function, failing, "Assert");
  const int nothing = sole_control(function, passing, "NoOp");
  const int fork = origin(function, merge.inputs[0]).node;
  if (assertion < 0 || nothing < 0 || !is(function.nodes[fork], "Switch", 2) ||
      origin(function, merge.inputs[0]) != Edge{fork, 0} ||
      origin(function, merge.inputs[1]) != Edge{fork, 1}) {
    return;
  }
  const auto waits_only_for_branch = [&](int id) {
    return std::ranges::all_of(function.nodes[id].controls,
                               [&](int control) { return origin(function, {control, 0}).node == fork; });
  };
  Node& check = function.nodes[assertion];
  const Edge predicate = function.nodes[fork].inputs[1];
  const Node& condition = check.inputs.empty() ? check : function.nodes[check.inputs[0].node];
  if (!is(condition, "Switch", 2) || check.inputs[0].output != 0 || !waits_only_for_branch(assertion) ||
      !waits_only_for_branch(nothing) ||
      origin(function, condition.inputs[0]) != origin(function, predicate) ||
      origin(function, condition.inputs[1]) != origin(function, predicate)) {
    return;
  }
  check.inputs[0] = predicate;
  check.controls = function.nodes[fork].controls;
  merge.inputs = {function.nodes[fork].inputs[0]};
  merge.controls.push_back(assertion);
  merge.op = "Identity";
}

}  // namespace

void simplify_assertions(Function& function, const Functions& functions) {
  const int count = static_cast<int>(function.nodes.size());
  // A Merge whose second output is read must still say which branch was taken.
  std::set<Edge> read(function.results.begin(), function.results.end());
  for (int id = 0; id < count; ++id) {
    const Node& node = function.nodes[id];
    std::ranges::copy_if(node.inputs, std::inserter(read, read.end()),
                         [](Edge input) { return input.output > 0; });
    if (node.op == "If" || node.op == "StatelessIf")
      skip_computed_data(function, function.nodes[id], functions);
    if (node.op == "Assert" && !node.inputs.empty()) keep_constant_data(function, id);
  }
  for (int id = 0; id < count; ++id) {
    if (is(function.nodes[id], "Merge", 2) && !read.contains({id, 1})) unguard(function, function.nodes[id]);
  }
}

}  // namespace tfkiln::tf
