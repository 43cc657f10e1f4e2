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

/// Also applies the factors that the filter's transform leaves out.
HWY_INLINE void output_transform(const Vector (&m)[6], Vector (&out)[4]) {
  const Vector even_one = hn::Mul(hn::Add(m[1], m[2]), splat(-1 / 6.F));
  const Vector odd_one = hn::Mul(hn::Sub(m[1], m[2]), splat(-1 / 6.F));
  const Vector even_two = hn::Add(m[3], m[4]);
  const Vector odd_two = hn::Sub(m[3], m[4]);
  out[0] = hn::MulAdd(m[0], splat(1 / 4.F), hn::MulAdd(even_two, splat(1 / 24.F), even_one));
  out[1] = hn::MulAdd(odd_two, splat(1 / 12.F), odd_one);
  out[2] = hn::MulAdd(even_two, splat(1 / 6.F), even_one);
  out[3] = hn::Add(hn::MulAdd(odd_two, splat(1 / 3.F), odd_one), m[5]);
}

constexpr int patch = winograd_side + 2;

HWY_INLINE void transform_patch(const float* const* taps, Index channel, Index count, float* points,
                                Index point_pitch) {
  Vector across[patch][patch];
  Vector line[patch];
  for (int y = 0; y < patch; ++y) {
#pragma GCC unroll 6
    for (int x = 0; x < patch; ++x) line[x] = load(taps[y * patch + x] + channel, count);
    input_transform(line, across[y]);
  }
  for (int x = 0; x < patch; ++x) {
    Vector down[patch];
#pragma GCC unroll 6
    for (int y = 0; y < patch; ++y) line[y] = across[y][x];
    input_transform(line, down);
#pragma GCC unroll 6
    for (int y = 0; y < patch; ++y) store(down[y], points + (y * patch + x) * point_pitch);
  }
}

/// Returns the total of the sums, which is finite only if they all are.
HWY_INLINE Vector restore_tile(const float* points, Index point_pitch, const OutputTile& tile, Index channel,
                               Index count) {
  Vector down[patch][winograd_side];
  Vector line[patch];
  for (int x = 0; x < patch; ++x) {
#pragma GCC unroll 6
    for (int y = 0; y < patch; ++y) line[y] = load(points + (y * patch + x) * point_pitch + channel);
    output_transform(line, down[x]);
  }
  Vector total = splat(0);
  for (Index y = 0; y < tile.rows; ++y) {
    Vector across[winograd_side];
#pragma GCC unroll 6
    for (int x = 0; x < patch; ++x) line[x] = down[x][y];
    output_transform(line, across);
    total = hn::Add(total, hn::Add(hn::Add(across[0], across[1]), hn::Add(across[2], across[3])));
#pragma GCC unroll 4
    for (int x = 0; x < winograd_side; ++x) {
      const Index offset = (y * tile.width + x) * tile.channels + channel;
      if (x < tile.columns) finish_and_store(across[x], tile.finish, tile.out, offset, channel, count);
    }
  }
  return total;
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

void run_winograd_input(const float* const* taps, Index first, Index count, float* points,
                        Index point_pitch) {
  Index done = 0;
  for (; done + lanes <= count; done += lanes)
    transform_patch(taps, first + done, lanes, points + done, point_pitch);
  if (done < count) transform_patch(taps, first + done, count - done, points + done, point_pitch);
}

bool run_winograd_output(const float* points, Index point_pitch, const OutputTile& shared) {
  const OutputTile tile = shared;
  Vector total = splat(0);
  Index channel = 0;
  for (; channel + lanes <= tile.count; channel += lanes)
    total = hn::Add(total, restore_tile(points, point_pitch, tile, channel, lanes));
  if (channel < tile.count)
    total = hn::Add(total, restore_tile(points, point_pitch, tile, channel, tile.count - channel));
  return hn::AllTrue(floats, hn::IsFinite(total));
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

void winograd_input(const float* const* taps, Index first, Index count, float* points, Index point_pitch) {
  HWY_DYNAMIC_DISPATCH(run_winograd_input)(taps, first, count, points, point_pitch);
}

bool winograd_output(const float* points, Index point_pitch, const OutputTile& tile) {
  return HWY_DYNAMIC_DISPATCH(run_winograd_output)(points, point_pitch, tile);
}

}  // namespace tfkiln::cpu::simd
#endif
