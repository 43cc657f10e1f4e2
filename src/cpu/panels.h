#pragma once

#include "cpu/planner.h"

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

/// From the batch position of a view [batch..., rows, columns] to the offset of its matrix.
passes::View batch_axes(const passes::View& matrices);

/// A right operand as panels: packed once if it is a constant, and otherwise before each product.
class Panels {
 public:
  /// `view` is [batch..., depth, columns], with the batch extents of the result.
  Panels(Planner& planner, ir::NodeId buffer, const passes::View& view);

  const void* prepare(const Frame& frame) const;
  /// In floats, of the panel that starts at `column` in what prepare() returns.
  Index offset(Index batch, Index column) const { return positions_(batch) * size_ + column * matrix_.rows; }
  Index depth() const { return matrix_.rows; }

 private:
  void pack(const Frame& frame, const float* source, float* panels) const;

  Matrix matrix_;
  Index size_;
  /// From the number of a distinct matrix to its offset, and from a batch position to that number.
  passes::View sources_, positions_;
  int threads_ = 1;
  Packed packed_;
  Slot source_ = -1, temporary_ = -1;
};

}  // namespace tfkiln::cpu
