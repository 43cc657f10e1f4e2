#pragma once

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "ir/graph.h"

namespace tfkiln::ir {

/// The roots and all that they depend on, ascending, in time that does not depend on the rest of the graph.
/// `operands_of(id)` gives a span of earlier nodes.
template <class OperandsOf>
std::vector<NodeId> cone(std::vector<NodeId> roots, const OperandsOf& operands_of) {
  std::vector<NodeId> found;
  std::vector<NodeId> pending = std::move(roots);
  // The latest first, so that all the ways to a node come up together.
  std::ranges::make_heap(pending);
  while (!pending.empty()) {
    std::ranges::pop_heap(pending);
    const NodeId id = pending.back();
    pending.pop_back();
    if (!found.empty() && found.back() == id) continue;
    found.push_back(id);
    for (const NodeId operand : operands_of(id)) {
      pending.push_back(operand);
      std::ranges::push_heap(pending);
    }
  }
  std::ranges::reverse(found);
  return found;
}

/// A node's number in the graph that is made of a cone.
inline NodeId position_in(std::span<const NodeId> cone, NodeId id) {
  return static_cast<NodeId>(std::ranges::lower_bound(cone, id) - cone.begin());
}

}  // namespace tfkiln::ir
