#pragma once

#include "ir/graph.h"

namespace tfkiln::cpu {

/// Puts casts around each node whose dtype has no kernel: arithmetic on halves is done in float32, and
/// integer products in int64.
ir::Graph widen_arithmetic(ir::Graph graph);

}  // namespace tfkiln::cpu
