#pragma once

#include "common.cuh"

// A sliding window over depth, height and width, described by a struct `G`. A pixel is a flat
// index over the batch and those three axes; a tap is a flat index over the window.

struct Pixel {
  /// Zero where the tap falls on padding, so that it can always be read.
  Index index;
  bool inside;
};

template <class G>
INLINE Pixel input_pixel(Index output, u32 tap) {
  if constexpr (G::pointwise) {
    return {output, true};
  } else {
    const Index line = output / G::out_w, plane = line / G::out_h, image = plane / G::out_d;
    const u32 x = u32(output % G::out_w) * G::stride_w + tap % G::size_w * G::dilation_w - G::low_w;
    const u32 y = u32(line % G::out_h) * G::stride_h + tap / G::size_w % G::size_h * G::dilation_h - G::low_h;
    const u32 z = u32(plane % G::out_d) * G::stride_d +
                  tap / (G::size_w * G::size_h) % G::size_d * G::dilation_d - G::low_d;
    const bool inside = x < G::in_w && y < G::in_h && z < G::in_d;
    return {inside ? ((image * G::in_d + z) * G::in_h + y) * G::in_w + x : 0, inside};
  }
}
