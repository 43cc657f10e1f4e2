#include "convert/segmenter.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/text.h"
#include "convert/components.h"
#include "convert/liveness.h"

namespace tfkiln::convert {
namespace {

using Lists = std::vector<std::vector<int>>;

// Work is laid out in phases, TensorFlow's even and the engines' odd. Since no edge leads to an earlier
// phase, a path between two nodes of one phase never leaves it, and any connected part of a phase can become
// one node.
bool is_engine_phase(int phase) { return phase % 2 == 1; }

class Segmenter {
 public:
  Segmenter(const FlatGraph& graph, std::vector<Mark> marks)
      : graph_(&graph), nodes_(&graph.main.nodes), count_(static_cast<int>(marks.size())), parts_(count_) {
    result_.marks = std::move(marks);
    result_.owners.assign(count_, -1);
    result_.phases.assign(count_, 0);
    find_edges();
  }

  Segmentation run(int minimum_size) && {
    cut_bonded();
    cut_entangled();
    assign_phases(find_units(), false);
    join_neighbours();
    join_siblings();
    join_across_phases();
    make_regions(minimum_size);
    return std::move(result_);
  }

 private:
  Role role(int id) const { return result_.marks[id].role; }
  int& phase(int id) { return result_.phases[id]; }

  void cut(int id, std::string reason) {
    if (role(id) == Role::tensorflow) return;
    result_.marks[id].role = Role::tensorflow;
    result_.marks[id].reason = std::move(reason);
  }

  /// A bond is an edge that cannot enter or leave an engine node.
  void find_edges() {
    const Liveness liveness(graph_->main);
    const auto is_bond = [&](tf::Edge edge) {
      return liveness.may_be_dead(edge) || !tf::to_dtype(graph_->type_of(edge));
    };
    sources_.resize(count_);
    bonds_.resize(count_);
    const auto add = [&](int from, int to, bool bonded) {
      if (role(from) == Role::constant) return;
      sources_[to].push_back(from);
      if (!bonded) return;
      bonds_[from].push_back(to);
      bonds_[to].push_back(from);
    };
    for (int id = 0; id < count_; ++id) {
      for (const tf::Edge& input : (*nodes_)[id].inputs) add(input.node, id, is_bond(input));
      for (const int control : (*nodes_)[id].controls) add(control, id, liveness.may_be_dead(control));
    }
    for (const tf::Edge& result : graph_->main.results) {
      if (role(result.node) == Role::engine && is_bond(result)) {
        cut(result.node, "it is fetched, and its output is no plain tensor that every run computes");
      }
    }
  }

  /// Leaves in TensorFlow all that is bonded to a node there.
  void cut_bonded() {
    std::vector<std::pair<int, int>> pending;
    for (int id = 0; id < count_; ++id) {
      if (role(id) == Role::tensorflow) pending.emplace_back(id, id);
    }
    while (!pending.empty()) {
      const auto [id, culprit] = pending.back();
      pending.pop_back();
      for (const int other : bonds_[id]) {
        if (role(other) != Role::engine) continue;
        cut(other, text("it shares a TF1 condition or loop, a resource or a list with the {}",
                        tf::describe((*nodes_)[culprit])));
        pending.emplace_back(other, culprit);
      }
    }
  }

  /// The sets of nodes that must be placed together: loops, bonded nodes, and what lies between those.
  Lists find_units() const {
    Lists edges = sources_;
    for (int id = 0; id < count_; ++id) {
      if (role(id) == Role::engine) edges[id].insert(edges[id].end(), bonds_[id].begin(), bonds_[id].end());
    }
    return strong_components(edges);
  }

  /// Leaves in TensorFlow the bonded nodes that have a node of TensorFlow's between them.
  void cut_entangled() {
    for (const std::vector<int>& unit : find_units()) {
      const auto culprit = std::ranges::find(unit, Role::tensorflow, [&](int id) { return role(id); });
      if (culprit == unit.end() || unit.size() == 1) continue;
      const std::string reason = text("it is part of a TF1 condition or loop, or uses a list, around the {}",
                                      tf::describe((*nodes_)[*culprit]));
      for (const int id : unit) {
        if (!bonds_[id].empty()) cut(id, reason);
      }
    }
  }

  /// Gives each unit the earliest phase that it can have. If `separates`, no edge joins two engine units of a
  /// phase.
  void assign_phases(const Lists& units, bool separates) {
    std::ranges::fill(result_.phases, 0);
    for (const std::vector<int>& unit : units) {
      if (role(unit[0]) == Role::constant) continue;
      int earliest = 0;
      for (const int id : unit) {
        for (const int source : sources_[id]) {
          earliest = std::max(earliest, phase(source) + (separates && role(source) == Role::engine ? 1 : 0));
        }
      }
      if (is_engine_phase(earliest) != (role(unit[0]) == Role::engine)) ++earliest;
      for (const int id : unit) phase(id) = earliest;
    }
  }

  /// Joins parts of different phases, where that makes no cycle.
  void join_across_phases() {
    std::vector<bool> is_engine(count_);
    for (int id = 0; id < count_; ++id) is_engine[id] = role(id) == Role::engine;
    contract_edges(sources_, is_engine, parts_);
    for (int id = 0; id < count_; ++id) {
      if (!is_engine[id]) continue;
      bonds_[id].push_back(parts_.find(id));
      bonds_[parts_.find(id)].push_back(id);
    }
    assign_phases(find_units(), true);
  }

  void join_neighbours() {
    for (int id = 0; id < count_; ++id) {
      for (const int source : sources_[id]) {
        if (role(id) == Role::engine && phase(source) == phase(id)) parts_.unite(source, id);
      }
    }
  }

  /// The engine nodes of each part, in order of phase.
  Lists list_parts() {
    Lists parts(count_);
    for (int id = 0; id < count_; ++id) {
      if (role(id) == Role::engine) parts[parts_.find(id)].push_back(id);
    }
    std::erase_if(parts, [](const std::vector<int>& part) { return part.empty(); });
    std::ranges::sort(parts, {},
                      [&](const std::vector<int>& part) { return std::pair(phase(part[0]), part[0]); });
    return parts;
  }

  /// Joins the parts of one phase that read the same tensor.
  void join_siblings() {
    std::map<std::pair<tf::Edge, int>, int> first_readers;
    for (int id = 0; id < count_; ++id) {
      for (const tf::Edge& input : (*nodes_)[id].inputs) {
        if (role(id) != Role::engine || role(input.node) == Role::constant || phase(input.node) == phase(id))
          continue;
        parts_.unite(id, first_readers.try_emplace({input, phase(id)}, id).first->second);
      }
    }
  }

  /// `stamps` tells the constants that this part has met already.
  std::vector<int> with_constants(std::vector<int> nodes, std::vector<int>& stamps) const {
    const int stamp = nodes[0];
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      for (const tf::Edge& input : (*nodes_)[nodes[i]].inputs) {
        if (role(input.node) == Role::constant && std::exchange(stamps[input.node], stamp) != stamp) {
          nodes.push_back(input.node);
        }
      }
    }
    std::ranges::sort(nodes);
    return nodes;
  }

  /// For each engine node, whether a tensor of it is read outside its part.
  std::vector<bool> find_exporters() {
    std::vector<bool> exports(count_);
    for (const tf::Edge& result : graph_->main.results) exports[result.node] = true;
    for (int id = 0; id < count_; ++id) {
      for (const tf::Edge& input : (*nodes_)[id].inputs) {
        if (parts_.find(input.node) != parts_.find(id)) exports[input.node] = true;
      }
    }
    return exports;
  }

  void make_regions(int minimum_size) {
    const auto counts = [&](int id) { return counts_as_op((*nodes_)[id]); };
    const std::vector<bool> exports = find_exporters();
    std::vector<int> stamps(count_, -1);
    for (const std::vector<int>& part : list_parts()) {
      std::vector<int> nodes = with_constants(part, stamps);
      const auto size = std::ranges::count_if(nodes, counts);
      std::string refusal;
      if (minimum_size < 0) {
        refusal = "engine nodes are switched off";
      } else if (size < minimum_size) {
        refusal = text("its segment has fewer than {} ops", minimum_size);
      } else if (std::ranges::none_of(part, counts) ||
                 std::ranges::none_of(part, [&](int id) { return exports[id]; })) {
        refusal = "its segment computes no tensor for the rest";
      }
      for (const int id : part) {
        if (!refusal.empty()) cut(id, refusal);
        if (refusal.empty()) result_.owners[id] = static_cast<int>(result_.regions.size());
      }
      if (refusal.empty()) result_.regions.push_back({std::move(nodes), phase(part[0])});
    }
  }

  const FlatGraph* graph_;
  const std::vector<tf::Node>* nodes_;
  int count_;
  /// For each node, those that it waits for, and those that it is bonded to. Constants are in neither.
  Lists sources_, bonds_;
  DisjointSets parts_;
  Segmentation result_;
};

}  // namespace

Segmentation segment(const FlatGraph& graph, std::vector<Mark> marks, int minimum_size) {
  return Segmenter(graph, std::move(marks)).run(minimum_size);
}

}  // namespace tfkiln::convert
