#include "convert/components.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>

namespace tfkiln::convert {
namespace {

class Contractor {
 public:
  Contractor(const std::vector<std::vector<int>>& sources, const std::vector<bool>& joinable,
             DisjointSets& sets)
      : sets_(&sets),
        readers_(sources.size()),
        visits_(sources.size()),
        steps_left_(least_steps + steps_per_vertex * std::ssize(sources)) {
    for (int vertex = 0; vertex < std::ssize(sources); ++vertex) {
      for (const int source : sources[vertex]) {
        const int from = sets.find(source), to = sets.find(vertex);
        if (from == to) continue;
        readers_[from].push_back(to);
        if (joinable[source] && joinable[vertex]) candidates_.emplace_back(from, to);
      }
    }
  }

  /// Contracting one edge can free another.
  void run() && {
    for (std::size_t before = 0; before != candidates_.size();) {
      before = candidates_.size();
      std::erase_if(candidates_, [&](std::pair<int, int> edge) { return contract(edge.first, edge.second); });
    }
  }

 private:
  static constexpr std::int64_t least_steps = 1 << 22, steps_per_vertex = 64;

  bool contract(int from, int to) {
    from = sets_->find(from);
    to = sets_->find(to);
    if (from == to) return true;
    if (may_have_detour(from, to)) return false;
    std::erase_if(readers_[from], [&](int reader) { return sets_->find(reader) == to; });
    if (readers_[from].size() > readers_[to].size()) readers_[from].swap(readers_[to]);
    readers_[to].insert(readers_[to].end(), readers_[from].begin(), readers_[from].end());
    sets_->unite(from, to);
    return true;
  }

  /// Breadth first, since a detour is usually short.
  bool may_have_detour(int from, int to) {
    visits_[from] = ++search_;
    std::vector<int> reached{from};
    for (std::size_t i = 0; i < reached.size(); ++i) {
      for (const int reader : readers_[reached[i]]) {
        const int next = sets_->find(reader);
        if (--steps_left_ < 0 || (next == to && i > 0)) return true;
        if (next != to && std::exchange(visits_[next], search_) != search_) reached.push_back(next);
      }
    }
    return false;
  }

  DisjointSets* sets_;
  /// By the member that stands for a set.
  std::vector<std::vector<int>> readers_;
  std::vector<std::pair<int, int>> candidates_;
  /// The latest search that has reached each set.
  std::vector<std::int64_t> visits_;
  std::int64_t search_ = 0, steps_left_;
};

}  // namespace

void contract_edges(const std::vector<std::vector<int>>& sources, const std::vector<bool>& joinable,
                    DisjointSets& sets) {
  Contractor(sources, joinable, sets).run();
}

// Tarjan's algorithm, with a stack of its own since graphs are deep.
std::vector<std::vector<int>> strong_components(const std::vector<std::vector<int>>& edges) {
  constexpr int unseen = -1, placed = std::numeric_limits<int>::max();
  // Each vertex's place among the open ones, and the earliest such place that it reaches.
  std::vector<int> place(edges.size(), unseen), earliest(edges.size());
  std::vector<int> open;
  std::vector<std::pair<int, std::size_t>> path;
  std::vector<std::vector<int>> components;
  const auto enter = [&](int vertex) {
    place[vertex] = earliest[vertex] = static_cast<int>(open.size());
    open.push_back(vertex);
    path.emplace_back(vertex, 0);
  };
  for (int root = 0; root < std::ssize(edges); ++root) {
    if (place[root] == unseen) enter(root);
    while (!path.empty()) {
      const auto [vertex, position] = path.back();
      if (position < edges[vertex].size()) {
        const int next = edges[vertex][position];
        if (place[next] == unseen) {
          enter(next);
        } else {
          earliest[vertex] = std::min(earliest[vertex], earliest[next]);
          ++path.back().second;
        }
        continue;
      }
      path.pop_back();
      if (earliest[vertex] != place[vertex]) continue;
      components.emplace_back(open.begin() + place[vertex], open.end());
      open.resize(place[vertex]);
      for (const int member : components.back()) earliest[member] = placed;
    }
  }
  return components;
}

}  // namespace tfkiln::convert
