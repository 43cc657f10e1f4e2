#pragma once

#include <span>

#include "quantize/placement.h"

namespace tfkiln::quantize {

/// The graph with the placement's layers in 8 bits. The nodes in `probes` become further outputs, as floats,
/// without changing how the rest is computed.
ir::Graph with_eight_bits(const ir::Graph& graph, const Placement& placement,
                          std::span<const ir::NodeId> probes = {});

/// The graph in float32, but rounding as a GPU does at the recipe's half precision or TF32: the operands of
/// each layer that is not lifted, and for halves its result. `probes` is as above.
ir::Graph with_rounding(const LayeredGraph& layered, const Recipe& recipe,
                        std::span<const ir::NodeId> probes = {});

}  // namespace tfkiln::quantize
