#pragma once

#include <array>
#include <functional>
#include <span>

#include "ir/graph.h"

// The parts of the reference evaluator. Each function computes a result that is not empty.

namespace tfkiln::ir::reference {

/// Row-major strides in elements, with 0 for each axis of extent 1, so that they also broadcast.
Shape strides_of(const Shape& shape);

/// Two axes of a walk over several arrays at once.
struct Plane {
  static constexpr std::size_t max_arrays = 4;
  using PerArray = std::array<std::int64_t, max_arrays>;

  std::int64_t rows = 1, columns = 1;
  PerArray offset{}, row_stride{}, column_stride{};
};

/// Covers `shape` with planes, given the strides of each array. Where the second array is contiguous along
/// another axis than the last, that axis gives the rows.
void for_each_plane(const Shape& shape, std::span<const Shape> strides,
                    const std::function<void(const Plane&)>& visit);

using Operands = std::span<const Tensor>;

Tensor compute(const Iota& kind, Operands operands, const Type& type);
Tensor compute(const Map& map, Operands operands, const Type& type);
Tensor compute(const Transpose& transpose, Operands operands, const Type& type);
Tensor compute(const Broadcast& kind, Operands operands, const Type& type);
Tensor compute(const Slice& slice, Operands operands, const Type& type);
Tensor compute(const Pad& pad, Operands operands, const Type& type);
Tensor compute(const Concat& concat, Operands operands, const Type& type);
Tensor compute(const Gather& gather, Operands operands, const Type& type);
Tensor compute(const Scatter& scatter, Operands operands, const Type& type);
Tensor compute(const Reduce& reduce, Operands operands, const Type& type);
Tensor compute(const ArgReduce& reduce, Operands operands, const Type& type);
Tensor compute(const Scan& scan, Operands operands, const Type& type);
Tensor compute(const TopK& kind, Operands operands, const Type& type);
Tensor compute(const Pool& pool, Operands operands, const Type& type);
Tensor compute(const Dot& kind, Operands operands, const Type& type);
Tensor compute(const Conv& conv, Operands operands, const Type& type);
Tensor compute(const Attention& attention, Operands operands, const Type& type);

}  // namespace tfkiln::ir::reference
