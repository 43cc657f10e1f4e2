#pragma once

#include "ir/graph.h"

namespace tfkiln::passes {

/// A graph with the same inputs and outputs that is cheaper to run. Float results may differ by rounding.
ir::Graph simplify(const ir::Graph& graph);

}  // namespace tfkiln::passes
