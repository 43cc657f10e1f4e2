#pragma once

#include "warp_mma.cuh"

// What the attention kernels share: the softmax of a warp's 16 queries, folded in some keys at a time, with
// scores and sums in the tensor cores' layout.

template <class C>
class RunningSoftmax {
  using T = typename C::Operand;
  static constexpr int value_steps = ceil_div(C::value_depth, 16);
  static constexpr float log2e = 1.44269504F;

 public:
  /// Which of the attention's `entries * heads` problems, and which of its queries, these are.
  u32 problem, first_query;
  float sums[2 * value_steps][4] = {};

  /// The bias of some strips of 8 keys, read apart from its use so that the wait can be hidden.
  template <int strips>
  struct Biases {
    typename C::Bias parts[strips][2][2 / C::Bias::width];
  };

  template <int strips>
  INLINE Biases<strips> load_biases(const Params& p, u32 first_key) const {
    Biases<strips> biases;
    if constexpr (C::biased) {
      constexpr int width = C::Bias::width;
      UNROLL for (int i = 0; i < 4 * strips; i += width) {
        const u32 query = min(first_query + i / 2 % 2 * 8 + quad(), C::queries - 1);
        const u32 key = first_key + i / 4 * 8 + 2 * in_quad() + i % 2;
        biases.parts[i / 4][i / 2 % 2][i % 2].load(
            p, Index{problem} * C::queries + query,
            is_multiple(C::keys, C::span) ? key : min(key, C::keys - width));
      }
    }
    return biases;
  }

  /// Turns scores into unnormalised weights, and rescales what was summed before.
  template <int strips>
  INLINE void soften(const Params& p, float (&scores)[strips][4], const Biases<strips>& biases,
                     u32 first_key) {
    if constexpr (C::biased) {
      constexpr int width = C::Bias::width;
      UNROLL for (int i = 0; i < 4 * strips; ++i) {
        float& score = scores[i / 4][i % 4];
        score = fmaf(score, C::scale, biases.parts[i / 4][i / 2 % 2][i % 2 / width](p)[i % width]);
      }
    }
    if (!is_multiple(C::keys, C::span) && first_key + 8 * strips > C::keys) {
      UNROLL for (int i = 0; i < 4 * strips; ++i) {
        const u32 strip = first_key + i / 4 * 8;
        if (strip + 8 > C::keys && strip + 2 * in_quad() + i % 2 >= C::keys)
          scores[i / 4][i % 4] = __uint_as_float(0xff800000);
      }
    }
    UNROLL for (int row = 0; row < 2; ++row) {
      // Two chains, as one would be bound by its latency.
      float peaks[2] = {peaks_[row], peaks_[row]};
      UNROLL for (int i = 0; i < 2 * strips; ++i) peaks[i % 2] =
          fmaxf(peaks[i % 2], scores[i / 2][2 * row + i % 2]);
      float peak = fmaxf(peaks[0], peaks[1]);
      peak = fmaxf(peak, shuffle_xor(peak, 1));
      peak = fmaxf(peak, shuffle_xor(peak, 2));

      if (first_key > 0) scale_row(row, weight(peaks_[row], peak));
      peaks_[row] = peak;
      UNROLL for (int i = 0; i < 2 * strips; ++i) {
        float& score = scores[i / 2][2 * row + i % 2];
        masses_[row][i % 2] += score = weight(score, peak);
      }
    }
  }

  INLINE static Vec<u32, 4> to_fragment(const float (&left)[4], const float (&right)[4]) {
    return {pack<T>(left[0], left[1]), pack<T>(left[2], left[3]), pack<T>(right[0], right[1]),
            pack<T>(right[2], right[3])};
  }

  /// Normalises, and stores whole vectors by way of 16 rows of shared memory that are the warp's own.
  template <int pitch>
  INLINE void write(const Params& p, char* rows) {
    UNROLL for (int row = 0; row < 2; ++row) {
      float mass = masses_[row][0] + masses_[row][1];
      mass += shuffle_xor(mass, 1);
      scale_row(row, __fdividef(1.0F, mass + shuffle_xor(mass, 2)));
    }
    UNROLL for (int e = 0; e < value_steps; ++e)
        store_fragment<pitch>(rows + 32 * e, to_fragment(sums[2 * e], sums[2 * e + 1]));
    __syncwarp();
    constexpr int vectors = C::value_depth / 8;
    UNROLL for (int i = 0; i < ceil_div(16 * vectors, 32); ++i) {
      const u32 at = 32 * i + lane(), row = at / vectors, column = at % vectors * 8,
                query = first_query + row;
      if (row >= 16 || query >= C::queries) continue;
      const Index token = Index{problem / C::heads} * C::queries + query,
                  feature = problem % C::heads * C::value_depth + column;
      const Index offset = token * (C::heads * C::value_depth) + feature;
      const auto result = load<T, 8>(rows + row * pitch, column);
      if constexpr (C::stores_as_is) {
        store(p.pointers[C::output], offset, result);
      } else {
        typename C::Epilogue epilogue;
        epilogue.load(p, token, feature);
        store(p.pointers[C::output], offset, epilogue(p, widen(result)));
      }
    }
    __syncwarp();
  }

 private:
  /// A bias can be as low as the lowest float, so with one the subtraction has to come first.
  INLINE static float weight(float score, float peak) {
    return fast_exp2(C::biased ? (score - peak) * log2e
                               : fmaf(score, C::scale * log2e, -peak * (C::scale * log2e)));
  }

  INLINE void scale_row(int row, float factor) {
    masses_[row][0] *= factor, masses_[row][1] *= factor;
    UNROLL for (int j = 0; j < 2 * value_steps; ++j) sums[j][2 * row] *= factor,
        sums[j][2 * row + 1] *= factor;
  }

  float peaks_[2] = {-3.4028235e38F, -3.4028235e38F}, masses_[2][2] = {};
};
