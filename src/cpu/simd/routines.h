#pragma once

#include <limits>

#include "cpu/block.h"
#include "ir/scalar_op.h"
#include "tfkiln/tensor.h"

// The vectorised inner loops, compiled for several instruction sets. Each call runs the best that the
// processor has.

namespace tfkiln::cpu::simd {

/// These give null where there is no vectorised form.
MapLoop float_map(ir::ScalarOp op);
ReduceLoop float_reduce(ir::ScalarOp op);
MapLoop other_map(ir::ScalarOp op, DType dtype);
ReduceLoop other_reduce(ir::ScalarOp op, DType dtype);
MapLoop cast(DType from, DType to);

// Several ops on float32 in one pass, each rounded as it is alone.

/// second(first(a, b), c), or null.
MapLoop pair(ir::ScalarOp first, ir::ScalarOp second);
/// (a - b) * c + b.
MapLoop lerp();
/// comparison(a, b) ? c : d, or null.
MapLoop compare_and_select(ir::ScalarOp comparison);
/// Sums a * b along each of the target's rows, into target.data[r].
MapLoop sum_of_products();

/// A block of a Scatter's updates, and where they go.
struct RowUpdates {
  const void* positions;
  Span values;
  Index count, columns;
  /// The block's first column in the first of `rows` rows, which are `inner` elements long.
  void* output;
  Index rows, inner;
};

/// For contiguous rows of float32, and positions of int64 or int32.
void scatter_add(const RowUpdates& updates, bool has_long_positions);

/// As ir::ArgReduce defines it.
Index first_extreme(const float* row, Index count, bool is_max);

/// Replaces a row by exp(x - max x), where x = row * scale + bias, and returns its sum. The bias's pitch is
/// not used.
float softmax_terms(float* row, Index count, float scale, const Span& bias);

/// What is done to a matrix of results before they leave the registers, in this order. The pointers are
/// those of the first result.
struct Finish {
  /// One for each column, or null.
  const float* bias = nullptr;
  /// Laid out like the results, or null.
  const float* residual = nullptr;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  bool clamps() const { return low != Finish{}.low || high != Finish{}.high; }

  /// The same for results that start at another row and column.
  Finish at(Index row, Index column, Index pitch) const {
    return {bias == nullptr ? nullptr : bias + column,
            residual == nullptr ? nullptr : residual + row * pitch + column, low, high};
  }
};

/// For results that are in memory already.
void finish_row(float* results, Index count, const Finish& finish);

/// Element (r, c) of `to` becomes from[c * from_pitch + r], for elements of four bytes.
void transpose(const void* from, Index from_pitch, const Target& to);

/// Rows that `multiply` computes at once.
inline constexpr Index product_rows = 6;
/// Columns that `multiply` computes at once.
Index panel_width();

/// c = finish(a b), where `b` is a sequence of panels, each [depth, panel_width()] and padded with zeros.
struct Product {
  const float* a;
  Index a_pitch;
  const float* b;
  float* c;
  Index c_pitch;
  Index rows, columns, depth;
  Finish finish;
};

void multiply(const Product& product);

/// c = a b, where element (k, n) of `b` is b[k * b_pitch + n * b_step].
struct UnpackedProduct {
  const void* a;
  Index a_pitch;
  const void* b;
  Index b_pitch, b_step;
  void* c;
  Index c_pitch;
  Index rows, columns, depth;
};

using UnpackedLoop = void (*)(const UnpackedProduct& product);

/// For float32, float64, int32 or int64.
UnpackedLoop unpacked_product(DType dtype);

/// A convolution with neighbouring pixels in the lanes. Feature f of the pixel at `p = row * pitch + column`
/// goes to output[f * output_size + p], and sums weights[k * features + f] * input[offsets[k] + p].
struct Planes {
  /// How many floats may be read or written past the last pixel.
  static constexpr Index overshoot = 96;

  const float* input;
  const Index* offsets;
  const float* weights;
  /// Or null.
  const float* bias;
  float* output;
  Index output_size, rows, columns, pitch, features, depth;
};

void convolve_planes(const Planes& planes);

/// Sliding windows over channels-last data: `taps[pixel * tap_count + tap]` points at that tap's channels.
struct Windows {
  const float* const* taps;
  Index pixels, tap_count, channels;
  /// [pixels, channels].
  float* out;
  Finish finish;
};

/// `weights` is [tap_count, channels].
void depthwise(const Windows& windows, const float* weights);
void max_pool(const Windows& windows);
void average_pool(const Windows& windows);

/// Neighbouring pixels of one row of a depthwise convolution, whose windows overlap.
struct Strip {
  /// The pixels under all the windows, row by row.
  const float* const* taps;
  /// [window_rows, window_columns, channels].
  const float* weights;
  /// The first `pixels` of the strip are stored. There are at least 16 channels.
  Index window_rows, channels, pixels;
  float* out;
  Finish finish;
};

using StripLoop = void (*)(const Strip& strip);

/// For strips of 7 or 8 pixels. Null unless the window is 3, 5 or 7 columns wide and the stride is 1 or 2.
StripLoop depthwise_strip(Index length, Index window_columns, Index stride);

// Winograd's F(4x4, 3x3). A tile's points lie `point_pitch` apart, each a run of channels.

inline constexpr Index winograd_side = 4, winograd_points = 36;
/// The channels that are multiplied at once, whose transformed filter stays in the L1 cache.
Index winograd_chunk();

/// Transforms `count` channels from `first` of the 6x6 pixels at `taps`.
void winograd_input(const float* const* taps, Index first, Index count, float* points, Index point_pitch);

/// The products of some tiles with one panel of the filter, which is transformed on the way.
struct WinogradProducts {
  /// [chunks, points, tiles, winograd_chunk()].
  const float* inputs;
  Index input_pitch;
  /// [3, 3, channels, panel_width()].
  const float* filter;
  /// [points, tiles, panel_width()].
  float* sums;
  Index sum_pitch, tiles, channels;
};

void winograd_multiply(const WinogradProducts& products);

/// The first `count` channels of the part of a tile that lies inside an image [.., width, channels].
struct OutputTile {
  float* out;
  Index rows, columns, count, width, channels;
  Finish finish;
};

/// False if a sum is not finite. The transforms then spread NaN, so the tile must be computed in another way.
[[nodiscard]] bool winograd_output(const float* points, Index point_pitch, const OutputTile& tile);

}  // namespace tfkiln::cpu::simd
