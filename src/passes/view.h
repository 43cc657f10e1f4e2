#pragma once

#include <cstdint>
#include <optional>

#include "tfkiln/tensor.h"

namespace tfkiln::passes {

/// An affine map from a flat index to an element offset: unravel the index over `extents`, row-major, and
/// take its dot product with `strides`. A stride of zero broadcasts; one may be negative.
///
/// Each view factors the index in its own way, so a reshape costs nothing.
struct View {
  Shape extents;
  Shape strides;
  std::int64_t offset = 0;

  /// Merged.
  static View identity(std::int64_t size);
  /// The identity with `shape` as its extents.
  static View dense(const Shape& shape);

  /// The number of indices.
  std::int64_t size() const { return element_count(extents); }
  std::int64_t operator()(std::int64_t index) const;
  /// The canonical form: no extent of 1, and no two neighbouring axes that one axis could stand for.
  View merged() const;
  /// The same map with exactly these extents, if it has such a form. A last extent of 1 gets stride 1.
  std::optional<View> split(const Shape& shape) const;
  bool is_identity() const;
  bool operator==(const View&) const = default;
};

/// The merged view of `index -> second(first(index))`, if there is one.
std::optional<View> compose(const View& first, const View& second);

}  // namespace tfkiln::passes
