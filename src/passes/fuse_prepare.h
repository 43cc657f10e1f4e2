#pragma once

#include <cstdint>
#include <vector>

#include "ir/graph.h"

// What fusion does and learns in graph order, before it forms groups in the reverse order.

namespace tfkiln::passes {

/// The same computation, in which only Gathers read empty tensors and no Concat has too many operands.
ir::Graph normalize_for_fusion(ir::Graph graph);

/// A Dot, Conv or Pool.
bool takes_epilogue(const ir::Node& node);

struct FusionHint {
  /// The node is the last of an anchor's epilogue, or the anchor itself where that has none.
  bool ends_epilogue = false;
  /// The node is a few cheap operations away from the inputs, so it may be recomputed under a broadcast.
  bool cheap = false;
  /// If the node is computed element by element from a Reduce: how many elements that one combines.
  std::int64_t row_width = 0;
};

std::vector<FusionHint> fusion_hints(const ir::Graph& graph);

}  // namespace tfkiln::passes
