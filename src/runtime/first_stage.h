#pragma once

#include <optional>

#include "lower/walk.h"

namespace tfkiln::runtime {

struct Stage {
  lower::Step step;
  /// Not yet simplified.
  ir::Graph graph;
};

/// Lowers up to the first step, and performs nothing. Gives nothing if the model rejects the inputs, or if
/// that step has no graph.
std::optional<Stage> first_stage(lower::Model& model, const lower::Walk& walk);

}  // namespace tfkiln::runtime
