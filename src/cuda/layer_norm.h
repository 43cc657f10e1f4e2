#pragma once

#include <optional>
#include <vector>

#include "passes/group.h"

namespace tfkiln::cuda {

/// (x - mean) / sqrt(variance + epsilon) * gain + shift, along each row of the buffer `source`.
struct LayerNorm {
  ir::NodeId source = -1;
  float epsilon = 0;
  /// One for each column.
  std::vector<double> gain, shift;
};

/// Recognises a layer norm by multiplying out the group's program, so that its spelling does not matter.
std::optional<LayerNorm> as_layer_norm(const ir::Graph& graph, const passes::Group& group);

/// The values, by column, of a float32 constant or of a load of one that is the same in every row.
std::optional<std::vector<double>> column_constants(const ir::Graph& graph, const passes::Instruction& step,
                                                    std::int64_t columns);

}  // namespace tfkiln::cuda
