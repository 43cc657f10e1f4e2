#pragma once

#include <functional>
#include <map>
#include <vector>

#include "quantize/coding.h"
#include "quantize/layers.h"

// Which layers of one graph run in 8 bits, and which tensors are stored so.

namespace tfkiln::quantize {

/// Whether a layer would be faster in 8 bits. An empty function says that all would.
using Gains = std::function<bool(const ir::Graph&, ir::NodeId)>;

struct CodedTensor {
  Coding coding;
  /// The mean of each channel; empty if unknown.
  std::vector<float> means;
  /// The model has put it on these very levels.
  bool is_explicit = false;
  /// Nothing reads it as floats, but perhaps residual additions.
  bool replaces_floats = false;
};

struct Placement {
  Placement(const ir::Graph& graph, const Recipe& recipe, const Gains& gains = {});

  /// One for each of layers_of(graph).
  std::vector<LayerPrecision> layers;
  /// From each 8-bit layer to the tensor that it reads, which is the node behind any Reshapes.
  std::map<ir::NodeId, ir::NodeId> inputs;
  std::map<ir::NodeId, CodedTensor> tensors;
};

}  // namespace tfkiln::quantize
