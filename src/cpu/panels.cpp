#include "cpu/panels.h"

#include <algorithm>

#include "cpu/simd/routines.h"

namespace tfkiln::cpu {

Index panels_size(Index rows, Index columns) { return rows * round_up(columns, simd::panel_width()); }

void pack_panels(const Matrix& matrix, float* panels) {
  const Index width = simd::panel_width();
  // A band of rows at a time, so that each cache line of the source is fetched once.
  constexpr Index band = 16;
  for (Index first = 0; first < matrix.rows; first += band) {
    for (Index column = 0; column < matrix.columns; column += width) {
      const Index count = std::min(width, matrix.columns - column);
      for (Index row = first; row < std::min(first + band, matrix.rows); ++row) {
        const float* from = matrix.data + row * matrix.row_stride + column * matrix.column_stride;
        float* to = panels + column * matrix.rows + row * width;
        if (matrix.column_stride == 1) {
          std::copy_n(from, count, to);
        } else {
#pragma GCC unroll 4
          for (Index i = 0; i < count; ++i) to[i] = from[i * matrix.column_stride];
        }
        std::fill(to + count, to + width, 0.0F);
      }
    }
  }
}

}  // namespace tfkiln::cpu
