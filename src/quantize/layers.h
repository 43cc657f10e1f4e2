#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/graph.h"

// The nodes that have a precision of their own, and their names.

namespace tfkiln::quantize {

/// A Dot, Conv or Attention of float32. The passes of a loop share their names.
struct Layer {
  ir::NodeId id = -1;
  std::string name;
  /// The name of its first operand, which is that of the node behind any reshaping, transposing or slicing.
  std::string input;
  double multiply_adds = 0;
};

std::vector<Layer> layers_of(const ir::Graph& graph);

/// Why no device could run the layer in 8 bits; empty if one could.
std::string_view obstacle_to_8_bits(const ir::Graph& graph, ir::NodeId layer);

/// A graph with its layers, and for each the node that its epilogue ends in.
struct LayeredGraph {
  explicit LayeredGraph(const ir::Graph& simplified);

  ir::Graph graph;
  std::vector<Layer> layers;
  std::vector<ir::NodeId> results;
};

/// The name without a final ":0".
std::string tensor_name(std::string_view name);

}  // namespace tfkiln::quantize
