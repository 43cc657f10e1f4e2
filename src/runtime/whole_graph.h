#pragma once

#include <optional>
#include <span>

#include "ir/graph.h"
#include "lower/walk.h"

namespace tfkiln::runtime {

/// The model as one graph, not yet simplified, with its inputs and outputs in order and without its
/// assertions. Nothing if it needs the host: for an op, for a value that depends on data, for its state, or
/// for an input or output that is not real.
std::optional<ir::Graph> whole_graph(lower::Model& model, std::span<const ir::Type> inputs,
                                     const lower::Observer& observer = {});

}  // namespace tfkiln::runtime
