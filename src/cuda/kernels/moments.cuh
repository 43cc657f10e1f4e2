#pragma once

#include "warp_mma.cuh"

// A layer norm that has no kernel of its own. The product before it leaves the sum and the sum of squares of
// each *granule* of a row's columns, and those after it turn these into the row's mean and scale.
// A quad works together on one row.

struct NoMoments {
  INLINE void load(const Params&, Index) {}
  INLINE void settle() {}
  template <class Epilogue>
  INLINE auto apply(const Epilogue& epilogue, const Params& p,
                    const Vec<float, Epilogue::width>& values) const {
    return epilogue(p, values);
  }
  template <class Values>
  INLINE void add(const Params&, const Values&, int, Index, u32, bool) {}
};

INLINE float quad_sum(float value) {
  value += shuffle_xor(value, 1);
  return value + shuffle_xor(value, 2);
}

template <class Norm>
class MomentWriter {
 public:
  /// Takes the thread's part of a row's `stretch`-th 32 columns, counted from the start of a granule.
  template <class T>
  INLINE void add(const Params& p, const Vec<T, 8>& values, int stretch, Index row, u32 column, bool real) {
    constexpr int stretches = Norm::granule / 32;
    if (stretch % stretches == 0) sum_ = squares_ = 0;
    UNROLL for (int i = 0; i < 8; ++i) {
      const float value = widen(values[i]);
      sum_ += value;
      squares_ = fmaf(value, value, squares_);
    }
    if (stretch % stretches != stretches - 1) return;
    // Even lanes collect the sum and odd ones the squares.
    const bool odd = in_quad() % 2 != 0;
    float total = (odd ? squares_ : sum_) + shuffle_xor(odd ? sum_ : squares_, 1);
    total += shuffle_xor(total, 2);
    const Index part = row * (Norm::columns / Norm::granule) + column / Norm::granule;
    if (real && in_quad() < 2) static_cast<float*>(p.pointers[Norm::pointer])[2 * part + in_quad()] = total;
  }

 private:
  float sum_, squares_;
};

template <class Norm>
class MomentReader {
  static constexpr int parts = Norm::columns / Norm::granule, own_parts = ceil_div(parts, 4);

 public:
  INLINE void load(const Params& p, Index row) {
    const float* sums = static_cast<const float*>(p.pointers[Norm::pointer]) + 2 * (row * parts + in_quad());
    UNROLL for (int i = 0; i < own_parts; ++i) {
      parts_[i] =
          4 * i + 4 <= parts || 4 * i + in_quad() < parts ? ::load<float, 2>(sums, 8 * i) : Vec<float, 2>{};
    }
  }

  INLINE void settle() {
    UNROLL for (int i = 1; i < own_parts; ++i) parts_[0][0] += parts_[i][0], parts_[0][1] += parts_[i][1];
    constexpr float share = 1.0F / Norm::columns;
    const float mean = quad_sum(parts_[0][0]) * share;
    parts_[0] = {mean,
                 rsqrtf(op_max(fmaf(quad_sum(parts_[0][1]), share, -mean * mean), 0.0F) + Norm::epsilon)};
  }

  template <class Epilogue>
  INLINE auto apply(const Epilogue& epilogue, const Params& p,
                    const Vec<float, Epilogue::width>& values) const {
    return epilogue(p, values, parts_[0]);
  }

 private:
  Vec<float, 2> parts_[own_parts];
};
