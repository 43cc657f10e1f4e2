#pragma once

#include "lower/host/common.h"

namespace tfkiln::lower {

/// A sparse tensor as TensorFlow passes it: the coordinates of each value, the values, and the dense shape.
struct Sparse {
  /// Checks that the three agree in their shapes, but not the coordinates.
  Sparse(const Tensor& indices, Tensor elements, const Tensor& dense_shape);

  std::int64_t rank() const { return std::ssize(shape); }
  std::int64_t count() const { return values.size(); }
  std::span<const std::int64_t> at(std::int64_t value) const {
    return std::span(coordinates).subspan(value * rank(), rank());
  }
  /// Each value's coordinate along one axis.
  Integers column(std::int64_t axis) const;
  /// Each value's position in the dense tensor. Fails if one lies outside.
  Integers flat_positions() const;
  /// The indices, values and shape with only these values.
  Results select(const Integers& chosen) const;
  /// The same with all the values, in row-major order.
  Results sorted() const;

  Integers coordinates;
  Tensor values;
  Shape shape;
};

}  // namespace tfkiln::lower
