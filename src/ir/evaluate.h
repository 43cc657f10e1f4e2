#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"

// The reference evaluator: plain loops that fold constants and are the oracle for every pass and kernel.

namespace tfkiln::ir {

/// Computes one node, other than an Input, from the values of its operands.
Tensor evaluate(const Node& node, std::span<const Tensor> operands);

std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs);

/// `tensor` cast to `dtype`; the tensor itself if it already has it.
Tensor cast(const Tensor& tensor, DType dtype);

}  // namespace tfkiln::ir
