#pragma once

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
    Point position;
    Index image = first;
    for (int axis = 2; axis >= 0; --axis) {
      position[axis] = image % axes_[axis].outputs;
      image /= axes_[axis].outputs;
    }
    for (; count > 0; --count) {
      Point corner;
      Index offset = image * image_size_;
      bool is_inside = true;
      for (int axis = 0; axis < 3; ++axis) {
        corner[axis] = position[axis] * axes_[axis].stride - axes_[axis].low;
        offset += corner[axis] * axes_[axis].pitch;
        is_inside = is_inside && corner[axis] >= 0 && corner[axis] + axes_[axis].span <= axes_[axis].inputs;
      }
      if (is_inside) {
        for (const Tap& tap : taps_) *taps++ = input + (offset + tap.offset);
      } else {
        for (const Tap& tap : taps_) *taps++ = covers(corner, tap) ? input + (offset + tap.offset) : padding;
      }
      int axis = 2;
      while (axis >= 0 && ++position[axis] == axes_[axis].outputs) position[axis--] = 0;
      if (axis < 0) ++image;
    }
  }

 private:
  using Point = std::array<Index, 3>;

  struct Axis {
    Index inputs = 1, outputs = 1, stride = 1, low = 0, span = 1, pitch = 0;
  };

  struct Tap {
    Point place;
    Index offset;
  };

  bool covers(const Point& corner, const Tap& tap) const {
    const auto within = [&](int axis) {
      return static_cast<std::uint64_t>(corner[axis] + tap.place[axis]) <
             static_cast<std::uint64_t>(axes_[axis].inputs);
    };
    return within(2) && within(1) && within(0);
  }

  std::array<Axis, 3> axes_;
  Index image_size_;
  std::vector<Tap> taps_;
};

/// The window of a Conv or a Pool.
const ir::Window& window_of(const ir::Node& node);

}  // namespace tfkiln::cpu
