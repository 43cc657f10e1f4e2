#pragma once

#include <map>
#include <string>
#include <vector>

#include "quantize/recipe.h"
#include "tf/graph.h"

// What a recipe needs to know of the frozen graph.

namespace tfkiln::quantize {

/// Every float tensor that the graph holds, once.
std::vector<const Tensor*> float_constants(const tf::FrozenGraph& graph);

/// Stands for the model's weights and arithmetic, but not for its names or for how its calls are laid out.
std::string model_fingerprint(const tf::FrozenGraph& graph);

/// Whether the model has QuantizeAndDequantize or FakeQuant nodes.
bool has_quantization_nodes(const tf::FrozenGraph& graph);

/// Enters ranges that others have named. One for a copy, reshaping or padding of a tensor is also that
/// tensor's, unless it has its own among them. Returns the names that are not in the model.
std::vector<std::string> enter_ranges(const tf::FrozenGraph& graph,
                                      const std::map<std::string, TensorRange>& ranges, Recipe& recipe);

}  // namespace tfkiln::quantize
