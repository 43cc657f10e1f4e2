#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "cpu/block.h"
#include "ir/graph.h"

namespace tfkiln::cpu {

/// Finds the input pixels under a sliding window. Output pixels are numbered through the whole batch.
class WindowWalker {
 public:
  /// The shapes are [batch, spatial..., channels].
  WindowWalker(const ir::Window& window, const Shape& input, const Shape& output);

  Index tap_count() const { return static_cast<Index>(taps_.size()); }

  /// Fills `taps[pixel * tap_count() + tap]` for `count` pixels from `first`, with the address of the tap's
  /// channels in `input`, or with `padding`.
  template <class T>
  void locate(Index first, Index count, const T* input, const T* padding, const T** taps) const {
    for_each_pixel(first, count, [&](const Point& corner, Index offset, bool is_inside) {
      if (is_inside) {
        for (const Tap& tap : taps_) *taps++ = input + (offset + tap.offset);
      } else {
        for (const Tap& tap : taps_) *taps++ = covers(corner, tap) ? input + (offset + tap.offset) : padding;
      }
    });
  }

  /// How many floats `copy` may write past its end.
  static constexpr Index overshoot = 12;
  /// Writes the windows of `count` pixels from `first` one after another, with zeros for padding.
  void copy(Index first, Index count, const float* input, float* windows) const;

 private:
  using Point = std::array<Index, 3>;

  struct Axis {
    Index inputs = 1, outputs = 1, stride = 1, low = 0, span = 1, pitch = 0;

    bool holds(Index start) const { return start >= 0 && start + span <= inputs; }
  };

  struct Tap {
    Point place;
    Index offset;
  };

  /// Calls `visit(corner, offset, is_inside)` with where each window starts, and whether it avoids the
  /// padding.
  template <class Visit>
  void for_each_pixel(Index first, Index count, const Visit& visit) const {
    const Axis across = axes_[2];
    while (count > 0) {
      Point corner;
      Index image = first;
      Index offset = 0;
      bool is_row_inside = true;
      for (int axis = 2; axis >= 0; --axis) {
        corner[axis] = image % axes_[axis].outputs * axes_[axis].stride - axes_[axis].low;
        image /= axes_[axis].outputs;
        offset += corner[axis] * axes_[axis].pitch;
        is_row_inside = is_row_inside && (axis == 2 || axes_[axis].holds(corner[axis]));
      }
      offset += image * image_size_;
      const Index run = std::min(count, across.outputs - first % across.outputs);
      for (Index i = 0; i < run; ++i, corner[2] += across.stride, offset += across.stride * across.pitch) {
        visit(corner, offset, is_row_inside && across.holds(corner[2]));
      }
      first += run;
      count -= run;
    }
  }

  bool covers(const Point& corner, const Tap& tap) const {
    const auto within = [&](int axis) {
      return static_cast<std::uint64_t>(corner[axis] + tap.place[axis]) <
             static_cast<std::uint64_t>(axes_[axis].inputs);
    };
    return within(2) && within(1) && within(0);
  }

  std::array<Axis, 3> axes_;
  Index image_size_, input_size_;
  /// How many taps in a row lie side by side in the input.
  Index adjacent_taps_;
  std::vector<Tap> taps_;
};

/// The window of a Conv or a Pool.
const ir::Window& window_of(const ir::Node& node);

}  // namespace tfkiln::cpu
