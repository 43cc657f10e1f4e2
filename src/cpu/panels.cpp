#include "cpu/panels.h"

#include <algorithm>

#include "cpu/simd/routines.h"

namespace tfkiln::cpu {

Index panels_size(Index rows, Index columns) { return rows * round_up(columns, simd::panel_width()); }

void pack_panels(const Matrix& matrix, float* panels) {
  const Index width = simd::panel_width();
  // A band of rows at a time, so that each cache line of the source is fetched once.
  const Tiling pieces{matrix.rows, matrix.columns, 64, width};
  for (Index number = 0; number < pieces.count(); ++number) {
    const Block piece = pieces[number];
    const float* from = matrix.data + piece.row * matrix.row_stride + piece.column * matrix.column_stride;
    float* to = panels + piece.column * matrix.rows + piece.row * width;
    if (piece.columns < width) std::fill_n(to, piece.rows * width, 0.0F);
    const Target target{to, width, piece.rows, piece.columns};
    if (matrix.column_stride == 1) {
      const Span source{from, matrix.row_stride, 1};
      simd::cast(DType::float32, DType::float32)(&source, target);
    } else if (matrix.row_stride == 1) {
      simd::transpose(from, matrix.column_stride, target);
    } else {
      for (Index row = 0; row < piece.rows; ++row) {
        for (Index i = 0; i < piece.columns; ++i)
          to[row * width + i] = from[row * matrix.row_stride + i * matrix.column_stride];
      }
    }
  }
}

}  // namespace tfkiln::cpu
