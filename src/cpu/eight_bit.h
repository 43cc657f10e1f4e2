#pragma once

#include "cpu/byte_multiplier.h"
#include "cpu/planner.h"

namespace tfkiln::cpu {

/// Whether the node is a product of int8 or uint8 by constant weights, which byte_product_kernel runs.
bool is_byte_product(const ir::Graph& graph, const ir::Node& node);

/// Whether a Dot or Conv of float32 would be faster here in INT8.
bool gains_from_bytes(const ir::Graph& graph, const ir::Node& node);

Kernel byte_product_kernel(Planner& planner, const passes::Group& group);

}  // namespace tfkiln::cpu
