#pragma once

#include <set>
#include <span>
#include <string>

#include "ir/builder.h"

// Rewrites that leave a graph with only such nodes as ONNX has, in dtypes for which its runtimes have
// kernels.

namespace tfkiln::onnx {

/// Afterwards each node is one ONNX operator, except a bitcast to or from a float, which has none.
ir::Graph legalize(const ir::Graph& graph);

/// Moves the float32 products of a legal graph to `half`, with the steps after them that cannot overflow.
/// Everything else, such as sums and norms, stays in float32, as do the nodes with these origins.
ir::Graph narrow(const ir::Graph& graph, DType half, const std::set<std::string>& fp32_layers);

/// Moves each `quantize` down to the products and casts that read its result, and each scale up to its
/// product, since a runtime looks for Q/DQ nodes only right before a layer.
ir::Graph sink_quantization(const ir::Graph& graph);

/// Whether the node's result is some of its operands' elements, in another arrangement.
bool only_moves(const ir::Node& node);

/// A Map in terms of simpler ones; null if ONNX has it as it is.
ir::Value expand_map(ir::ScalarOp op, std::span<const ir::Value> operands, DType result);

}  // namespace tfkiln::onnx
