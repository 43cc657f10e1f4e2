#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "lower/model.h"

// Proving that a model computes each row of a batch from that row alone, in the same way at every batch size.
//
// The model is lowered for two large prime batch sizes, which no other extent is a multiple of. Two things
// must hold. What is computed from the batch size goes only into shapes, so that no size is a special case.
// And in the graph, every value has the rows along one axis, which no node works across.

namespace tfkiln::runtime {

struct RowProof {
  /// Empty if the proof holds. Otherwise what stands in its way, as: node "x" works across the rows.
  std::string obstacle;
  /// If it holds, the two batch sizes and the whole_graph() of each.
  std::array<std::int64_t, 2> batches{};
  std::array<ir::Graph, 2> graphs;
};

/// The first extent of each input is the batch size, and is ignored. So must that of each output be.
RowProof prove_rows_independent(lower::Model& model, std::span<const ir::Type> inputs);

}  // namespace tfkiln::runtime
