#pragma once

#include "cuda/target.h"
#include "ir/graph.h"

namespace tfkiln::cuda {

/// Whether a float Dot or Conv of a simplified graph would be faster in the target's 8 bits than in FP16.
bool gains_from_8_bits(const Target& target, const ir::Graph& graph, ir::NodeId product);

}  // namespace tfkiln::cuda
