#pragma once

#include "ir/graph.h"

namespace tfkiln::cpu {

/// Respells the nodes that no kernel runs well as they are. Arithmetic on halves is done in float32, and
/// integer products in int64.
ir::Graph legalize(ir::Graph graph);

}  // namespace tfkiln::cpu
