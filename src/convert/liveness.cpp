#include "convert/liveness.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <string>

#include "convert/flat_graph.h"
#include "tf/rewrite.h"

namespace tfkiln::convert {
namespace {

/// One thing that must hold for a tensor to be alive: that `predicate` picks one of `branches`.
struct Condition {
  tf::Edge predicate;
  int branch = 0;
  int branches = 0;

  auto operator<=>(const Condition&) const = default;
};

// Values of Condition::branches for being inside the loop whose first Enter is the predicate, and for the
// unknown condition under which the predicate's node is alive.
constexpr int in_loop = -1, unknown = -2;

/// Sorted.
using Guard = std::vector<Condition>;

Guard joined(const Guard& a, const Guard& b) {
  Guard both;
  std::ranges::set_union(a, b, std::back_inserter(both));
  return both;
}

class Tracer {
 public:
  explicit Tracer(const tf::Function& function) : nodes_(&function.nodes) {
    for (int id = 0; const tf::Node& node : function.nodes) {
      const bool passes_on = node.op == "Identity" && !node.inputs.empty();
      origins_.push_back(passes_on ? origin(node.inputs[0]) : tf::Edge{id, 0});
      Guard guard = is_flow_op(node, "Merge") ? after_merge(id) : after_all_inputs(id);
      if (guard.size() > 2 * tf::max_nesting) guard = {{{id, 0}, 0, unknown}};
      guards_.push_back(std::move(guard));
      ++id;
    }
  }

  const Guard& guard_of(int node) const { return guards_[node]; }

 private:
  /// Where a value comes from, past any Identities.
  tf::Edge origin(tf::Edge edge) const {
    return edge.output == 0 && edge.node < std::ssize(origins_) ? origins_[edge.node] : edge;
  }

  Guard guard_of(tf::Edge edge) const {
    if (edge.node >= std::ssize(guards_)) return {};
    const tf::Node& node = (*nodes_)[edge.node];
    if (!is_switch(node) || node.inputs.size() != 2) return guards_[edge.node];
    const tf::Edge predicate = origin(node.inputs[1]);
    if ((*nodes_)[predicate.node].op == "LoopCond") return guards_[edge.node];
    const auto branches = static_cast<int>(node.get<std::int64_t>("num_outs", 2));
    return joined(guards_[edge.node], {{predicate, edge.output, branches}});
  }

  Guard after_all_inputs(int id) {
    const tf::Node& node = (*nodes_)[id];
    Guard guard;
    for (const tf::Edge& input : node.inputs) guard = joined(guard, guard_of(input));
    for (const int control : node.controls) {
      if (control < id) guard = joined(guard, guards_[control]);
    }
    if (is_flow_op(node, "Enter")) {
      const int first = first_entries_.emplace(node.get<std::string>("frame_name", ""), id).first->second;
      return joined(guard, {{{first, 0}, 0, in_loop}});
    }
    if (is_flow_op(node, "Exit")) {
      // The innermost loop was entered last.
      const auto loop = std::ranges::find(guard.rbegin(), guard.rend(), in_loop, &Condition::branches);
      if (loop != guard.rend()) guard.erase(std::next(loop).base());
    }
    return guard;
  }

  Guard after_merge(int id) const {
    std::vector<Guard> guards;
    for (const tf::Edge& input : (*nodes_)[id].inputs) {
      if (!is_flow_op((*nodes_)[input.node], "NextIteration")) guards.push_back(guard_of(input));
    }
    Guard common = guards.empty() ? Guard() : guards[0];
    for (const Guard& guard : guards) {
      std::erase_if(common, [&](const Condition& one) { return !std::ranges::binary_search(guard, one); });
    }
    return is_exhaustive(guards, common) ? common : joined(common, {{{id, 0}, 0, unknown}});
  }

  /// Whether one of the guards holds whenever what they have in common does.
  static bool is_exhaustive(const std::vector<Guard>& guards, const Guard& common) {
    std::map<tf::Edge, std::set<int>> covered;
    for (const Guard& guard : guards) {
      Guard own;
      std::ranges::set_difference(guard, common, std::back_inserter(own));
      if (own.empty()) return true;
      if (own.size() > 1) continue;
      std::set<int>& branches = covered[own[0].predicate];
      branches.insert(own[0].branch);
      if (std::ssize(branches) == own[0].branches) return true;
    }
    return false;
  }

  const std::vector<tf::Node>* nodes_;
  std::vector<tf::Edge> origins_;
  std::vector<Guard> guards_;
  std::map<std::string, int> first_entries_;
};

}  // namespace

Liveness::Liveness(const tf::Function& function) {
  const Tracer tracer(function);
  for (int id = 0; const tf::Node& node : function.nodes) {
    is_inside_.push_back(!tracer.guard_of(id++).empty());
    is_switch_.push_back(is_switch(node));
  }
}

}  // namespace tfkiln::convert
