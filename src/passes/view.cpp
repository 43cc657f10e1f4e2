#include "passes/view.h"

#include <algorithm>
#include <cstdlib>

namespace tfkiln::passes {
namespace {

/// Follows flat indices into a merged view digit by digit. A sum of steps is affine there as long as no digit
/// ever carries.
class DigitTracker {
 public:
  DigitTracker(const View& view, std::int64_t start)
      : view_(view), places_(View::dense(view.extents).strides), lowest_(digits(start)), highest_(lowest_) {}

  /// How many steps of this size fill the digit that they move; 0 if they do not fill one exactly.
  std::int64_t period(std::int64_t step) const {
    for (std::size_t axis = 1; axis < places_.size(); ++axis) {
      const std::int64_t wrap = places_[axis - 1];
      if (step >= places_[axis] && step < wrap) return wrap % step == 0 ? wrap / step : 0;
    }
    return 0;
  }

  /// Records an axis of the flat index, and returns its stride through the view.
  std::int64_t add_axis(std::int64_t extent, std::int64_t step) {
    const Shape moves = digits(std::abs(step));
    const std::int64_t sign = step < 0 ? -1 : 1;
    std::int64_t stride = 0;
    for (std::size_t axis = 0; axis < moves.size(); ++axis) {
      (step < 0 ? lowest_ : highest_)[axis] += sign * moves[axis] * (extent - 1);
      stride += sign * moves[axis] * view_.strides[axis];
    }
    return stride;
  }

  bool carries() const {
    for (std::size_t axis = 0; axis < places_.size(); ++axis) {
      if (lowest_[axis] < 0 || highest_[axis] >= view_.extents[axis]) return true;
    }
    return false;
  }

 private:
  Shape digits(std::int64_t index) const {
    Shape result;
    for (const std::int64_t place : places_) {
      result.push_back(index / place);
      index %= place;
    }
    return result;
  }

  const View& view_;
  Shape places_, lowest_, highest_;
};

}  // namespace

View View::identity(std::int64_t size) { return size == 1 ? View{} : View{{size}, {1}}; }

View View::dense(const Shape& shape) {
  View view{shape, Shape(shape.size(), 1)};
  for (std::size_t axis = shape.size(); axis > 1; --axis) {
    view.strides[axis - 2] = view.strides[axis - 1] * shape[axis - 1];
  }
  return view;
}

std::int64_t View::operator()(std::int64_t index) const {
  std::int64_t result = offset;
  for (std::size_t axis = extents.size(); axis-- > 0;) {
    result += index % extents[axis] * strides[axis];
    index /= extents[axis];
  }
  return result;
}

View View::merged() const {
  View result{.offset = offset};
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (extents[axis] == 1) continue;
    if (!result.extents.empty() && result.strides.back() == strides[axis] * extents[axis]) {
      result.extents.back() *= extents[axis];
      result.strides.back() = strides[axis];
    } else {
      result.extents.push_back(extents[axis]);
      result.strides.push_back(strides[axis]);
    }
  }
  return result;
}

std::optional<View> View::split(const Shape& shape) const {
  if (element_count(shape) != size()) return std::nullopt;
  View rest = merged();
  View result{shape, Shape(shape.size()), offset};
  std::int64_t next_stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    // An axis of extent 1 gets the stride that it would have in a dense tensor.
    result.strides[axis] = next_stride;
    if (shape[axis] <= 1) continue;
    if (rest.extents.back() % shape[axis] != 0) return std::nullopt;
    result.strides[axis] = rest.strides.back();
    next_stride = rest.strides.back() *= shape[axis];
    rest.extents.back() /= shape[axis];
    if (rest.extents.back() == 1) {
      rest.extents.pop_back();
      rest.strides.pop_back();
    }
  }
  return result;
}

bool View::is_identity() const { return merged() == identity(size()); }

std::optional<View> compose(const View& first, const View& second) {
  const View inner = second.merged();
  const View outer = first.merged();
  DigitTracker tracker(inner, outer.offset);
  View result{.offset = inner(outer.offset)};
  for (std::size_t axis = outer.extents.size(); axis-- > 0;) {
    std::int64_t step = outer.strides[axis];
    for (std::int64_t left = outer.extents[axis]; left > 1;) {
      const std::int64_t period = tracker.period(std::abs(step));
      const std::int64_t extent = period > 1 && left % period == 0 ? period : left;
      result.extents.push_back(extent);
      result.strides.push_back(tracker.add_axis(extent, step));
      left /= extent;
      step *= extent;
    }
  }
  if (tracker.carries()) return std::nullopt;
  std::ranges::reverse(result.extents);
  std::ranges::reverse(result.strides);
  return result.merged();
}

}  // namespace tfkiln::passes
