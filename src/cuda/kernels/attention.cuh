#pragma once

#include "warp_mma.cuh"

// Attention in half precision. A block takes a run of queries of one head, and keys and values pass through
// shared memory `span` at a time. Each warp keeps its queries, scores and running softmax in registers.

template <class C>
class Attention {
  using T = typename C::Operand;
  static constexpr int depth_steps = ceil_div(C::depth, 16), value_steps = ceil_div(C::value_depth, 16);
  static constexpr int pitch = 32 * greatest(depth_steps, value_steps) + 16;
  static constexpr int warp_queries = 16 * C::fragments, block_queries = warp_queries * C::threads / 32;
  static constexpr float log2e = 1.44269504F;
  static_assert((block_queries + 2 * C::span) * pitch <= C::shared_bytes);

 public:
  INLINE explicit Attention(const Params& p) : p_(p) {
    constexpr u32 runs = ceil_div(C::queries, block_queries);
    const u32 block = in_cache_order(p, blockIdx.x, gridDim.x);
    first_query_ = block % runs * block_queries;
    head_ = block / runs % C::heads;
    entry_ = block / runs / C::heads;
  }

  INLINE void run() {
    fetch<typename C::Queries, block_queries, C::queries, C::depth>(query_tile(), first_query_);
    UNROLL for (int r = 0; r < 2 * C::fragments; ++r) peaks_[r] = -3.4028235e38F;
#pragma unroll 1
    for (u32 first = 0; first < C::keys; first += C::span) {
      if (first > 0) __syncthreads();
      fetch<typename C::Keys, C::span, C::keys, C::depth>(key_tile(), first);
      fetch<typename C::Values, C::span, C::keys, C::value_depth>(value_tile(), first);
      await_copies();
      if (first_query_ + warp_ * warp_queries >= C::queries) continue;
      UNROLL for (int f = 0; f < C::fragments; ++f) {
        UNROLL for (int d = 0; d < depth_steps; ++d) {
          queries_[f][d] = load_matrices(shared_address(own_rows()) + (16 * f + lane() % 16) * pitch +
                                         32 * d + lane() / 16 * 16);
        }
      }
      constexpr int whole = C::span / C::stride * C::stride;
      UNROLL for (u32 at = 0; at < whole; at += C::stride) attend<C::stride / 16>(first, at);
      if constexpr (whole < C::span) attend<(C::span - whole) / 16>(first, whole);
    }
    write();
  }

 private:
  INLINE static char* query_tile() { return shared_memory; }
  INLINE static char* key_tile() { return shared_memory + block_queries * pitch; }
  INLINE static char* value_tile() { return key_tile() + C::span * pitch; }
  INLINE char* own_rows() const { return query_tile() + warp_ * warp_queries * pitch; }

  template <class Layout, int rows, int limit, int depth>
  INLINE void fetch(char* tile, u32 first) const {
    constexpr int vectors = ceil_div(depth, 16) * 2;
    const T* source = static_cast<const T*>(p_.pointers[Layout::pointer]) + Layout::offset +
                      i64{entry_} * Layout::per_entry + i64{head_} * Layout::per_head;
    UNROLL for (int i = 0; i < ceil_div(rows * vectors, C::threads); ++i) {
      const u32 at = i * C::threads + threadIdx.x, row = at / vectors, column = at % vectors * 8;
      const bool real = first + row < limit && column < depth;
      if (row < rows) {
        copy_async(tile + row * pitch + 2 * column,
                   real ? source + i64{first + row} * Layout::per_row + column : source, real);
      }
    }
  }

  /// Folds 16 * `steps` keys, from row `at` of the tiles, into the running softmax.
  template <int steps>
  INLINE void attend(u32 first, u32 at) {
    float scores[C::fragments][2 * steps][4] = {};
    const u32 keys =
        shared_address(key_tile()) + (at + lane() / 16 * 8 + lane() % 8) * pitch + lane() / 8 % 2 * 16;
    UNROLL for (int d = 0; d < depth_steps; ++d) {
      UNROLL for (int s = 0; s < steps; ++s) {
        const auto b = load_matrices(keys + 16 * s * pitch + 32 * d);
        UNROLL for (int f = 0; f < C::fragments; ++f) {
          mma<T>(scores[f][2 * s], queries_[f][d], b[0], b[1]);
          mma<T>(scores[f][2 * s + 1], queries_[f][d], b[2], b[3]);
        }
      }
    }
    UNROLL for (int r = 0; r < 2 * C::fragments; ++r) soften(scores[r / 2], r, first + at);

    const u32 values = shared_address(value_tile()) + (at + lane() % 16) * pitch + lane() / 16 * 16;
    UNROLL for (int s = 0; s < steps; ++s) {
      Vec<u32, 4> weights[C::fragments];
      UNROLL for (int f = 0; f < C::fragments; ++f) weights[f] =
          to_fragment(scores[f][2 * s], scores[f][2 * s + 1]);
      UNROLL for (int e = 0; e < value_steps; ++e) {
        const auto b = load_matrices<true>(values + 16 * s * pitch + 32 * e);
        UNROLL for (int f = 0; f < C::fragments; ++f) {
          mma<T>(sums_[f][2 * e], weights[f], b[0], b[1]);
          mma<T>(sums_[f][2 * e + 1], weights[f], b[2], b[3]);
        }
      }
    }
  }

  INLINE static Vec<u32, 4> to_fragment(const float (&left)[4], const float (&right)[4]) {
    return {pack<T>(left[0], left[1]), pack<T>(left[2], left[3]), pack<T>(right[0], right[1]),
            pack<T>(right[2], right[3])};
  }

  /// Turns the thread's row `r` of scores into unnormalised weights, and rescales what was summed before.
  template <int strips>
  INLINE void soften(float (&scores)[strips][4], int r, u32 first_key) {
    const int half = r % 2 * 2;
    float peak = peaks_[r];
    UNROLL for (int j = 0; j < strips; ++j) {
      const u32 key = first_key + 8 * j + 2 * in_quad();
      if constexpr (C::biased) {
        constexpr int width = C::Bias::width;
        const u32 query = min(first_query_ + warp_ * warp_queries + 8 * r + quad(), C::queries - 1);
        UNROLL for (int i = 0; i < 2; i += width) {
          typename C::Bias bias;
          bias.load(p_, (Index{entry_} * C::heads + head_) * C::queries + query,
                    min(key + i, C::keys - width));
          const auto added = bias(p_);
          UNROLL for (int w = 0; w < width; ++w) scores[j][half + i + w] =
              fmaf(scores[j][half + i + w], C::scale, added[w]);
        }
      }
      UNROLL for (int i = 0; i < 2; ++i) {
        if (C::keys % C::span != 0 && first_key + 8 * j + 8 > C::keys && key + i >= C::keys) {
          scores[j][half + i] = __uint_as_float(0xff800000);
        }
        peak = fmaxf(peak, scores[j][half + i]);
      }
    }
    peak = fmaxf(peak, shuffle_xor(peak, 1));
    peak = fmaxf(peak, shuffle_xor(peak, 2));

    // A bias can be as low as the lowest float, so there the subtraction has to come first.
    const auto weight = [&](float score) {
      return fast_exp2(C::biased ? (score - peak) * log2e
                                 : fmaf(score, C::scale * log2e, -peak * (C::scale * log2e)));
    };
    if (first_key > 0) {
      const float decay = weight(peaks_[r]);
      masses_[r] *= decay;
      UNROLL for (int j = 0; j < 2 * value_steps; ++j) sums_[r / 2][j][half] *= decay,
          sums_[r / 2][j][half + 1] *= decay;
    }
    peaks_[r] = peak;
    UNROLL for (int j = 0; j < strips; ++j) {
      UNROLL for (int i = half; i < half + 2; ++i) masses_[r] += scores[j][i] = weight(scores[j][i]);
    }
  }

  /// Normalises, and stores whole vectors by way of the warp's own rows of the query tile.
  INLINE void write() {
    UNROLL for (int r = 0; r < 2 * C::fragments; ++r) {
      float mass = masses_[r] + shuffle_xor(masses_[r], 1);
      mass += shuffle_xor(mass, 2);
      const float share = __fdividef(1.0F, mass);
      UNROLL for (int j = 0; j < 2 * value_steps; ++j) sums_[r / 2][j][r % 2 * 2] *= share,
          sums_[r / 2][j][r % 2 * 2 + 1] *= share;
    }
    UNROLL for (int f = 0; f < C::fragments; ++f) {
      UNROLL for (int e = 0; e < value_steps; ++e) {
        store_fragment<pitch>(own_rows() + 16 * f * pitch + 32 * e,
                              to_fragment(sums_[f][2 * e], sums_[f][2 * e + 1]));
      }
    }
    __syncwarp();
    constexpr int vectors = C::value_depth / 8;
    UNROLL for (int i = 0; i < ceil_div(warp_queries * vectors, 32); ++i) {
      const u32 at = 32 * i + lane(), row = at / vectors, column = at % vectors * 8;
      const u32 query = first_query_ + warp_ * warp_queries + row;
      const Index offset =
          ((Index{entry_} * C::queries + query) * C::heads + head_) * C::value_depth + column;
      if (row >= warp_queries || query >= C::queries) continue;
      const auto result = load<T, 8>(own_rows() + row * pitch, column);
      if constexpr (same<typename C::Result, T>) {
        store(p_.pointers[C::output], offset, result);
      } else {
        Vec<float, 8> wide;
        UNROLL for (int j = 0; j < 8; ++j) wide[j] = widen(result[j]);
        store(p_.pointers[C::output], offset, wide);
      }
    }
  }

  const Params& p_;
  const u32 warp_ = warp();
  u32 entry_, head_, first_query_;
  Vec<u32, 4> queries_[C::fragments][depth_steps];
  float sums_[C::fragments][2 * value_steps][4] = {};
  float peaks_[2 * C::fragments], masses_[2 * C::fragments] = {};
};

template <class C>
INLINE void attention(const Params& p) {
  begin_kernel(p);
  await_inputs();
  Attention<C>(p).run();
}
