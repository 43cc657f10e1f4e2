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

using Line = Vector[6];

/// Evaluates at 0, 1, -1, 2, -2 and infinity.
HWY_INLINE void input_transform(const Line& d, Line& out) {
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

/// Fills the first four of `out`.
HWY_INLINE void output_transform(const Line& m, Line& out) {
  const Vector even_one = hn::Add(m[1], m[2]);
  const Vector odd_one = hn::Sub(m[1], m[2]);
  const Vector even_two = hn::Add(m[3], m[4]);
  const Vector odd_two = hn::Sub(m[3], m[4]);
  out[0] = hn::Add(hn::Add(m[0], even_one), even_two);
  out[1] = hn::MulAdd(splat(2), odd_two, odd_one);
  out[2] = hn::MulAdd(splat(4), even_two, even_one);
  out[3] = hn::Add(hn::MulAdd(splat(8), odd_two, odd_one), m[5]);
}

}  // namespace

void run_depthwise(const Windows& windows, const float* weights) {
  combine_windows<Mode::weighted>(windows, weights);
}
void run_max_pool(const Windows& windows) { combine_windows<Mode::greatest>(windows, nullptr); }
void run_average_pool(const Windows& windows) { combine_windows<Mode::mean>(windows, nullptr); }

void run_winograd_input(const float* const* taps, Index channels, float* points, Index point_pitch) {
  for (Index channel = 0; channel < channels; channel += lanes) {
    Line across[6];
    Line line;
    for (int y = 0; y < 6; ++y) {
#pragma GCC unroll 6
      for (int x = 0; x < 6; ++x) line[x] = load(taps[y * 6 + x] + channel);
      input_transform(line, across[y]);
    }
    for (int x = 0; x < 6; ++x) {
      Line down;
#pragma GCC unroll 6
      for (int y = 0; y < 6; ++y) line[y] = across[y][x];
      input_transform(line, down);
#pragma GCC unroll 6
      for (int y = 0; y < 6; ++y) store(down[y], points + (y * 6 + x) * point_pitch + channel);
    }
  }
}

void run_winograd_output(const float* points, Index point_pitch, const OutputTile& shared) {
  const OutputTile tile = shared;
  for (Index channel = 0; channel < tile.channels; channel += lanes) {
    Line down[6];
    Line line;
    for (int x = 0; x < 6; ++x) {
#pragma GCC unroll 6
      for (int y = 0; y < 6; ++y) line[y] = load(points + (y * 6 + x) * point_pitch + channel);
      output_transform(line, down[x]);
    }
    for (Index y = 0; y < tile.rows; ++y) {
      Line across;
#pragma GCC unroll 6
      for (int x = 0; x < 6; ++x) line[x] = down[x][y];
      output_transform(line, across);
#pragma GCC unroll 4
      for (int x = 0; x < 4; ++x) {
        const Index offset = (y * tile.width + x) * tile.channels + channel;
        if (x < tile.columns) finish_and_store(across[x], tile.finish, tile.out, offset, channel);
      }
    }
  }
}

}  // namespace tfkiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfkiln::cpu::simd {

HWY_EXPORT(run_depthwise);
HWY_EXPORT(run_max_pool);
HWY_EXPORT(run_average_pool);
HWY_EXPORT(run_winograd_input);
HWY_EXPORT(run_winograd_output);

void depthwise(const Windows& windows, const float* weights) {
  HWY_DYNAMIC_DISPATCH(run_depthwise)(windows, weights);
}
void max_pool(const Windows& windows) { HWY_DYNAMIC_DISPATCH(run_max_pool)(windows); }
void average_pool(const Windows& windows) { HWY_DYNAMIC_DISPATCH(run_average_pool)(windows); }

void winograd_input(const float* const* taps, Index channels, float* points, Index point_pitch) {
  HWY_DYNAMIC_DISPATCH(run_winograd_input)(taps, channels, points, point_pitch);
}

void winograd_output(const float* points, Index point_pitch, const OutputTile& tile) {
  HWY_DYNAMIC_DISPATCH(run_winograd_output)(points, point_pitch, tile);
}

}  // namespace tfkiln::cpu::simd
#endif
