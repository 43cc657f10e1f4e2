#pragma once

#include <span>

#include "ir/graph.h"

namespace tfkiln::ir {

/// The type of `operation`'s result, or InputError if it cannot take such operands. `declared` supplies only
/// what operands do not determine: the type of an Input or Iota, the shape of a Reshape, Broadcast, Slice or
/// TopK, and the dtype of a cast, bitcast or quantize, and whether a product of 8-bit operands gives float32.
Type infer(const Operation& operation, std::span<const Type* const> operands, const Type& declared);

/// Throws an Error that names the first node to break a rule of graph.h.
void verify(const Graph& graph);

}  // namespace tfkiln::ir
