#pragma once

#include <optional>
#include <string>
#include <vector>

#include "onnx/assembler.h"

// From a legal graph to ONNX's operators.

namespace tfkiln::onnx {

/// The origins of a legal graph's nodes for which ONNX has no operator.
std::vector<std::string> float_bitcasts(const ir::Graph& graph);

/// The graph must have no float_bitcasts. The names are those of its inputs and outputs.
Model translate(const ir::Graph& graph, const std::vector<std::string>& inputs,
                const std::vector<std::string>& outputs);

// The parts of `translate`. An operator that stands for several nodes is written at the last of them, and
// what was written for the others is pruned.

Held translate_map(Assembler& out, const ir::Node& node);
/// A Dot or Conv, also with its bias and, in 8 bits, its scales. Nothing for any other node.
std::optional<Held> translate_product(Assembler& out, ir::NodeId id);
/// A `quantize`, or the reading back of its result. Nothing for any other node.
std::optional<Held> translate_quantization(Assembler& out, ir::NodeId id);

Attributes window_attributes(const ir::Window& window);
/// The order of axes that ONNX's convolutions and pools take.
ir::Axes channels_first(int rank);

/// A Map of one value and one Constant.
struct WithConstant {
  ir::NodeId other;
  Tensor constant;
};
/// Nothing unless the node is the commutative `op`, and gives a result of the other operand's shape.
std::optional<WithConstant> match_with_constant(const ir::Graph& graph, const ir::Node& node,
                                                ir::ScalarOp op);

}  // namespace tfkiln::onnx
