#pragma once

#include <optional>
#include <vector>

#include "ir/graph.h"
#include "quantize/recipe.h"

// How an activation's values map to 8-bit levels.

namespace tfkiln::quantize {

/// value = (level - zero) * step.
struct Coding {
  DType dtype = DType::int8;
  /// One for all, or one for each position of the last axis.
  std::vector<float> steps;
  float zero = 0;

  ValueRange levels() const;
};

/// What a tensor's readers can take.
struct Freedom {
  /// The length of the last axis if each position may have a step of its own; else 0.
  std::int64_t channels = 0;
  bool unsigned_levels = false, zero_point = false;
};

/// Nothing if the range holds only zero.
std::optional<Coding> coding_for(const TensorRange& range, Precision precision, const Freedom& freedom);

/// The values that a model's own quantisation node, or any other clamping and rounding, leaves in a tensor.
struct Grid {
  ValueRange range;
  /// The coding that holds them exactly, if 8 bits can.
  std::optional<Coding> coding;
};

std::optional<Grid> grid_of(const ir::Graph& graph, ir::NodeId tensor);

/// For each node, whether it is never negative whatever the inputs.
std::vector<bool> find_unsigned(const ir::Graph& graph);

/// The number in a float32 Constant of one element.
std::optional<float> literal_of(const ir::Node& node);

}  // namespace tfkiln::quantize
