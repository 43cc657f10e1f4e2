#pragma once

#include "cpu/block.h"

namespace tfkiln::cpu {

/// Element (r, c) is data[r * row_stride + c * column_stride].
struct Matrix {
  const float* data;
  Index rows, columns, row_stride, column_stride;
};

/// Floats that a matrix takes as the panels that simd::multiply reads.
Index panels_size(Index rows, Index columns);

/// Writes those panels.
void pack_panels(const Matrix& matrix, float* panels);

}  // namespace tfkiln::cpu
