#pragma once

#include <optional>
#include <span>

#include "ir/graph.h"
#include "lower/walk.h"

namespace tfkiln::runtime {

struct WholeGraph {
  /// Not yet simplified, with the model's inputs and outputs in order and without its assertions. Nothing if
  /// the model needs the host: for an op, for a value that depends on data, for its state, or for an input or
  /// output that is not real.
  std::optional<ir::Graph> graph;
  /// The types of the outputs, if lowering got as far.
  std::vector<ir::Type> results;
};

/// The model as one graph.
WholeGraph whole_graph(lower::Model& model, std::span<const ir::Type> inputs,
                       const lower::Observer& observer = {});

}  // namespace tfkiln::runtime
