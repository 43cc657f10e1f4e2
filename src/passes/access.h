#pragma once

#include "ir/graph.h"
#include "passes/view.h"

// How nodes index their operands.

namespace tfkiln::passes {

/// A Reshape, Transpose, Broadcast or Slice, or a Reduce over axes of extent 1: it only moves elements.
bool is_movement(const ir::Graph& graph, const ir::Node& node);

/// From the flat index of a movement to that of its operand.
View movement_view(const ir::Graph& graph, const ir::Node& node);

/// From the flat index of `result` to that of `operand`, whose extents of 1 are repeated.
View broadcast_view(const Shape& operand, const Shape& result);

/// From the flat index of a tensor with its axes in `order` to that of the tensor itself.
View transposed_view(const Shape& shape, const ir::Axes& order);

/// A node, read through a view.
struct Seen {
  ir::NodeId id = -1;
  View view;
};

/// The same elements in the node behind as many movements as one view can express.
Seen trace_movements(const ir::Graph& graph, Seen seen);

/// How often each node is read, by the graph's outputs and the nodes that those need. Zero for a dead node.
std::vector<int> count_readers(const ir::Graph& graph);

}  // namespace tfkiln::passes
