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
MapLoop cast(DType from, DType to);

/// a * b + c, rounded after each step as the two ops are.
MapLoop multiply_add();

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

/// Winograd's F(side x side, 3x3), for a side of 2 or 4. A tile's (side + 2)^2 transformed points lie
/// `point_pitch` apart, each a run of channels. `channels` is a multiple of 16 in both directions.
void winograd_input(Index side, const float* const* taps, Index channels, float* points, Index point_pitch);

/// The part of a tile that lies inside an image [.., width, channels].
struct OutputTile {
  float* out;
  Index rows, columns, width, channels;
  Finish finish;
};

void winograd_output(Index side, const float* points, Index point_pitch, const OutputTile& tile);

}  // namespace tfkiln::cpu::simd
