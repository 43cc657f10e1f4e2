#include <algorithm>

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/windows.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h.
#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfkiln::cpu::simd::HWY_NAMESPACE {
namespace {

enum class Mode { weighted, greatest, mean };

/// `vectors` vectors of channels, the last of `count` lanes, for `pixels` pixels.
template <Mode mode, int pixels, int vectors>
HWY_INLINE void combine_taps(const Windows& windows, const float* weights, Index pixel, Index channel,
                             Index count) {
  constexpr float start = mode == Mode::greatest ? -std::numeric_limits<float>::infinity() : 0;
  Vector results[pixels * vectors];
#pragma GCC unroll 12
  for (Vector& result : results) result = splat(start);
  const float* const* taps = windows.taps + pixel * windows.tap_count;
  for (Index tap = 0; tap < windows.tap_count; ++tap) {
#pragma GCC unroll 12
    for (int i = 0; i < pixels * vectors; ++i) {
      const Index column = channel + i / pixels * lanes;
      const Vector x = load(taps[i % pixels * windows.tap_count + tap] + column, count);
      if constexpr (mode == Mode::weighted) {
        results[i] = hn::MulAdd(x, load(weights + tap * windows.channels + column, count), results[i]);
      } else {
        results[i] = mode == Mode::greatest ? maximum(results[i], x) : hn::Add(results[i], x);
      }
    }
  }
#pragma GCC unroll 12
  for (int i = 0; i < pixels * vectors; ++i) {
    const Index column = channel + i / pixels * lanes;
    if constexpr (mode == Mode::mean)
      results[i] = hn::Div(results[i], splat(static_cast<float>(windows.tap_count)));
    finish_and_store(results[i], windows.finish, windows.out,
                     (pixel + i % pixels) * windows.channels + column, column, count);
  }
}

template <Mode mode, int pixels>
HWY_INLINE void combine_channels(const Windows& windows, const float* weights, Index pixel) {
  Index channel = 0;
  for (; channel + 2 * lanes <= windows.channels; channel += 2 * lanes) {
    combine_taps<mode, pixels, 2>(windows, weights, pixel, channel, lanes);
  }
  for (; channel < windows.channels; channel += lanes) {
    combine_taps<mode, pixels, 1>(windows, weights, pixel, channel, windows.channels - channel);
  }
}

/// Takes its own copy, which the stores cannot alias.
template <Mode mode>
void combine_windows(const Windows windows, const float* weights) {
  constexpr int together = 4;
  Index pixel = 0;
  for (; pixel + together <= windows.pixels; pixel += together)
    combine_channels<mode, together>(windows, weights, pixel);
  for (; pixel < windows.pixels; ++pixel) combine_channels<mode, 1>(windows, weights, pixel);
}

template <int length, int columns, int stride>
void convolve_strip(const Strip& shared) {
  constexpr int span = (length - 1) * stride + columns;
  const Strip strip = shared;
  for (Index next = 0; next < strip.channels; next += lanes) {
    // A last vector that would not be full overlaps the one before it.
    const Index channel = std::min(next, strip.channels - lanes);
    Vector sums[length];
#pragma GCC unroll 8
    for (Vector& sum : sums)
      sum = strip.finish.bias == nullptr ? splat(0) : load(strip.finish.bias + channel);
    for (Index row = 0; row < strip.window_rows; ++row) {
      Vector weights[columns];
#pragma GCC unroll 7
      for (int tap = 0; tap < columns; ++tap)
        weights[tap] = load(strip.weights + (row * columns + tap) * strip.channels + channel);
#pragma GCC unroll 21
      for (int x = 0; x < span; ++x) {
        const Vector input = load(strip.taps[row * span + x] + channel);
#pragma GCC unroll 8
        for (int pixel = 0; pixel < length; ++pixel) {
          const int tap = x - pixel * stride;
          if (tap >= 0 && tap < columns) sums[pixel] = hn::MulAdd(input, weights[tap], sums[pixel]);
        }
      }
    }
    const Finish rest{nullptr, strip.finish.residual, strip.finish.low, strip.finish.high};
#pragma GCC unroll 8
    for (int pixel = 0; pixel < length; ++pixel) {
      if (pixel < strip.pixels)
        finish_and_store(sums[pixel], rest, strip.out, pixel * strip.channels + channel, channel);
    }
  }
}

template <int length, int columns>
StripLoop strip_by_stride(Index stride) {
  return stride == 1   ? convolve_strip<length, columns, 1>
         : stride == 2 ? convolve_strip<length, columns, 2>
                       : nullptr;
}

template <int length>
StripLoop strip_by_window(Index columns, Index stride) {
  if (columns == 3) return strip_by_stride<length, 3>(stride);
  if (columns == 5) return strip_by_stride<length, 5>(stride);
  return columns == 7 ? strip_by_stride<length, 7>(stride) : nullptr;
}

/// Evaluates at 0, 1, -1 and infinity.
HWY_INLINE void input_transform(const Vector (&d)[4], Vector (&out)[4]) {
  out[0] = hn::Sub(d[0], d[2]);
  out[1] = hn::Add(d[1], d[2]);
  out[2] = hn::Sub(d[2], d[1]);
  out[3] = hn::Sub(d[3], d[1]);
}

HWY_INLINE void output_transform(const Vector (&m)[4], Vector (&out)[2]) {
  out[0] = hn::Add(hn::Add(m[0], m[1]), m[2]);
  out[1] = hn::Add(hn::Sub(m[1], m[2]), m[3]);
}

/// Evaluates at 0, 1, -1, 2, -2 and infinity.
HWY_INLINE void input_transform(const Vector (&d)[6], Vector (&out)[6]) {
  const Vector four = splat(4);
  const Vector even_one = hn::NegMulAdd(four, d[2], d[4]);
  const Vector odd_one = hn::NegMulAdd(four, d[1], d[3]);
  const Vector even_two = hn::Sub(d[4], d[2]);
  const Vector odd_two = hn::Sub(d[3], d[1]);
  out[0] = hn::MulAdd(four, hn::Sub(d[0], d[2]), even_two);
  out[1] = hn::Add(even_one, odd_one);
  out[2] = hn::Sub(even_one, odd_one);
  out[3] = hn::MulAdd(splat(2), odd_two, even_two);
  out[4] = hn::NegMulAdd(splat(2), odd_two, even_two);
  out[5] = hn::NegMulAdd(four, odd_two, hn::Sub(d[5], d[3]));
}

HWY_INLINE void output_transform(const Vector (&m)[6], Vector (&out)[4]) {
  const Vector even_one = hn::Add(m[1], m[2]);
  const Vector odd_one = hn::Sub(m[1], m[2]);
  const Vector even_two = hn::Add(m[3], m[4]);
  const Vector odd_two = hn::Sub(m[3], m[4]);
  out[0] = hn::Add(hn::Add(m[0], even_one), even_two);
  out[1] = hn::MulAdd(splat(2), odd_two, odd_one);
  out[2] = hn::MulAdd(splat(4), even_two, even_one);
  out[3] = hn::Add(hn::MulAdd(splat(8), odd_two, odd_one), m[5]);
}

template <int n>
void transform_patch(const float* const* taps, Index channels, float* points, Index point_pitch) {
  for (Index channel = 0; channel < channels; channel += lanes) {
    Vector across[n][n];
    Vector line[n];
    for (int y = 0; y < n; ++y) {
#pragma GCC unroll 6
      for (int x = 0; x < n; ++x) line[x] = load(taps[y * n + x] + channel);
      input_transform(line, across[y]);
    }
    for (int x = 0; x < n; ++x) {
      Vector down[n];
#pragma GCC unroll 6
      for (int y = 0; y < n; ++y) line[y] = across[y][x];
      input_transform(line, down);
#pragma GCC unroll 6
      for (int y = 0; y < n; ++y) store(down[y], points + (y * n + x) * point_pitch + channel);
    }
  }
}

template <int n>
void restore_tile(const float* points, Index point_pitch, const OutputTile& shared) {
  const OutputTile tile = shared;
  for (Index channel = 0; channel < tile.channels; channel += lanes) {
    Vector down[n][n - 2];
    Vector line[n];
    for (int x = 0; x < n; ++x) {
#pragma GCC unroll 6
      for (int y = 0; y < n; ++y) line[y] = load(points + (y * n + x) * point_pitch + channel);
      output_transform(line, down[x]);
    }
    for (Index y = 0; y < tile.rows; ++y) {
      Vector across[n - 2];
#pragma GCC unroll 6
      for (int x = 0; x < n; ++x) line[x] = down[x][y];
      output_transform(line, across);
#pragma GCC unroll 4
      for (int x = 0; x < n - 2; ++x) {
        const Index offset = (y * tile.width + x) * tile.channels + channel;
        if (x < tile.columns) finish_and_store(across[x], tile.finish, tile.out, offset, channel);
      }
    }
  }
}

}  // namespace

void run_depthwise(const Windows& windows, const float* weights) {
  combine_windows<Mode::weighted>(windows, weights);
}
void run_max_pool(const Windows& windows) { combine_windows<Mode::greatest>(windows, nullptr); }
void run_average_pool(const Windows& windows) { combine_windows<Mode::mean>(windows, nullptr); }

StripLoop find_strip(Index length, Index columns, Index stride) {
  return (length == 7 ? strip_by_window<7> : strip_by_window<8>)(columns, stride);
}

void run_winograd_input(Index side, const float* const* taps, Index channels, float* points,
                        Index point_pitch) {
  (side == 4 ? transform_patch<6> : transform_patch<4>)(taps, channels, points, point_pitch);
}

void run_winograd_output(Index side, const float* points, Index point_pitch, const OutputTile& tile) {
  (side == 4 ? restore_tile<6> : restore_tile<4>)(points, point_pitch, tile);
}

}  // namespace tfkiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfkiln::cpu::simd {

HWY_EXPORT(run_depthwise);
HWY_EXPORT(run_max_pool);
HWY_EXPORT(run_average_pool);
HWY_EXPORT(find_strip);
HWY_EXPORT(run_winograd_input);
HWY_EXPORT(run_winograd_output);

void depthwise(const Windows& windows, const float* weights) {
  HWY_DYNAMIC_DISPATCH(run_depthwise)(windows, weights);
}
void max_pool(const Windows& windows) { HWY_DYNAMIC_DISPATCH(run_max_pool)(windows); }
void average_pool(const Windows& windows) { HWY_DYNAMIC_DISPATCH(run_average_pool)(windows); }

StripLoop depthwise_strip(Index length, Index window_columns, Index stride) {
  return HWY_DYNAMIC_DISPATCH(find_strip)(length, window_columns, stride);
}

void winograd_input(Index side, const float* const* taps, Index channels, float* points, Index point_pitch) {
  HWY_DYNAMIC_DISPATCH(run_winograd_input)(side, taps, channels, points, point_pitch);
}

void winograd_output(Index side, const float* points, Index point_pitch, const OutputTile& tile) {
  HWY_DYNAMIC_DISPATCH(run_winograd_output)(side, points, point_pitch, tile);
}

}  // namespace tfkiln::cpu::simd
#endif
