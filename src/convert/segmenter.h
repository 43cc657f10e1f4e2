#pragma once

#include <vector>

#include "convert/flat_graph.h"
#include "convert/marking.h"

namespace tfkiln::convert {

/// The nodes that one engine node replaces.
struct Region {
  /// In order: its own, and the constants that they read.
  std::vector<int> nodes;
  /// Everything that it waits for, through data or control edges, has an earlier phase.
  int phase = 0;
};

struct Segmentation {
  /// By phase.
  std::vector<Region> regions;
  /// For each node, the region that owns it; -1 for a constant, and for what stays in TensorFlow.
  std::vector<int> owners;
  /// For each node. No edge leads to an earlier phase.
  std::vector<int> phases;
  /// As given, but for the nodes that had to stay in TensorFlow after all.
  std::vector<Mark> marks;
};

/// Gathers the nodes that engines may take into regions, as large as they can be while the graph with each
/// region as one node has no cycle. No resource or list crosses a region's edge, and a TF1 condition or loop
/// lies wholly inside or outside. A region has at least `minimum_size` ops, and none if that is negative.
/// Takes linear time.
Segmentation segment(const FlatGraph& graph, std::vector<Mark> marks, int minimum_size);

}  // namespace tfkiln::convert
