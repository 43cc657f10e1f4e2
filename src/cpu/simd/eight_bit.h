#pragma once

#include <cstdint>

#include "cpu/block.h"
#include "tfkiln/tensor.h"

// Vectorised loops over 8-bit values.

namespace tfkiln::cpu::simd {

/// ScalarOp::quantize.
MapLoop quantize_loop(DType to);
/// From int8 or float8 to float32; null for other dtypes.
MapLoop widen_loop(DType from, DType to);

/// Copies rows of int8 or uint8 to the target's rows of int16.
void widen_rows(const Span& rows, bool is_signed, const Target& target);

/// Columns that `multiply_pairs` computes at once.
Index pair_panel_width();

/// sums = a b, exactly, by the multiplication of 16-bit pairs that every processor has. `b` is a sequence of
/// panels, each [pairs, pair_panel_width(), 2].
struct PairProduct {
  const std::int16_t* a;
  const std::int16_t* b;
  /// Has room for whole panels.
  float* sums;
  Index a_pitch, sums_pitch;
  Index rows, columns, pairs;
  /// Leaves the bits of the int32 sums, unconverted.
  bool keeps_integers = false;
};

void multiply_pairs(const PairProduct& product);

// Winograd's F(2x2, 3x3) in integers. A tile's 16 points lie `point_pitch` apart, each a run of `count`
// channels, which is a multiple of 32.

/// `taps` are the tile's 4x4 pixels.
void transform_bytes(const std::byte* const* taps, bool is_signed, Index count, std::int16_t* points,
                     Index point_pitch);
/// From the int32 products with a filter that was transformed at four times its size, to the 2x2 pixels.
void untransform_sums(const float* points, Index point_pitch, Index count, float* const* pixels);

}  // namespace tfkiln::cpu::simd
