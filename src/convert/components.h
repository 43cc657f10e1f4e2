#pragma once

#include <numeric>
#include <vector>

// Parts of a graph whose vertices are numbered from 0.

namespace tfkiln::convert {

class DisjointSets {
 public:
  explicit DisjointSets(std::size_t count) : parents_(count) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  /// The member that stands for the set.
  int find(int member) {
    for (; parents_[member] != member; member = parents_[member])
      parents_[member] = parents_[parents_[member]];
    return member;
  }

  /// The member that stood for the set of `b` stands for both.
  void unite(int a, int b) { parents_[find(a)] = find(b); }

 private:
  std::vector<int> parents_;
};

/// The sets of vertices that all reach each other. Each comes after those that its vertices have edges to.
std::vector<std::vector<int>> strong_components(const std::vector<std::vector<int>>& edges);

/// Unites the sets at the two ends of an edge between `joinable` vertices, until each such edge that is left
/// has a longer path beside it. `sources` lists the edges into each vertex. The searches stop after a number
/// of steps that is linear in the size of the graph, which only a very large and tangled one uses up.
void contract_edges(const std::vector<std::vector<int>>& sources, const std::vector<bool>& joinable,
                    DisjointSets& sets);

}  // namespace tfkiln::convert
