#pragma once

#include "softmax.cuh"

// Attention in half precision. A block takes a run of queries of one head, and keys and values pass through
// shared memory `span` at a time. Each warp keeps its 16 queries, scores and softmax in registers.

template <class C>
class Attention {
  using T = typename C::Operand;
  static constexpr int depth_steps = ceil_div(C::depth, 16), value_steps = ceil_div(C::value_depth, 16);
  static constexpr int pitch = 32 * greatest(depth_steps, value_steps) + 16, block_queries = C::threads / 2;
  static_assert((block_queries + 2 * C::span) * pitch <= C::shared_bytes);

 public:
  INLINE explicit Attention(const Params& p) : p_(p) {}

  INLINE void run() {
    const u32 block = in_cache_order(p_, blockIdx.x, gridDim.x);
    softmax_.problem = block / C::runs;
    softmax_.first_query = block % C::runs * block_queries + 16 * warp();
    char* own_rows = shared_memory + 16 * warp() * pitch;
    fetch<typename C::Queries, block_queries, C::depth>(shared_memory, C::queries,
                                                        block % C::runs * block_queries);
#pragma unroll 1
    for (u32 first = 0; first < C::keys; first += C::span) {
      if (first > 0) __syncthreads();
      fetch<typename C::Keys, C::span, C::depth>(key_tile(), C::keys, first);
      fetch<typename C::Values, C::span, C::value_depth>(value_tile(), C::keys, first);
      await_copies();
      if (softmax_.first_query >= C::queries) continue;
      UNROLL for (int d = 0; d < depth_steps; ++d) {
        queries_[d] =
            load_matrices(shared_address(own_rows) + lane() % 16 * pitch + 32 * d + lane() / 16 * 16);
      }
      constexpr int whole = C::span / C::stride * C::stride;
      UNROLL for (u32 at = 0; at < whole; at += C::stride) attend<C::stride / 16>(first, at);
      if constexpr (whole < C::span) attend<(C::span - whole) / 16>(first, whole);
    }
    softmax_.template write<pitch>(p_, own_rows);
  }

 private:
  INLINE static char* key_tile() { return shared_memory + block_queries * pitch; }
  INLINE static char* value_tile() { return key_tile() + C::span * pitch; }

  template <class Layout, int rows, int depth>
  INLINE void fetch(char* tile, u32 limit, u32 first) const {
    constexpr int vectors = ceil_div(depth, 16) * 2;
    const T* source = static_cast<const T*>(p_.pointers[Layout::pointer]) +
                      i64{softmax_.problem / C::heads} * Layout::per_entry +
                      i64{softmax_.problem % C::heads} * Layout::per_head;
    UNROLL for (int i = 0; i < ceil_div(rows * vectors, C::threads); ++i) {
      const u32 at = i * C::threads + threadIdx.x, row = at / vectors, column = at % vectors * 8;
      const bool real = first + row < limit && column < depth;
      if (row < rows) {
        copy_async(tile + row * pitch + 2 * column,
                   real ? source + i64{first + row} * Layout::per_row + column : source, real);
      }
    }
  }

  /// Folds in 16 * `steps` keys, from row `at` of the tiles.
  template <int steps>
  INLINE void attend(u32 first, u32 at) {
    const auto biases = softmax_.template load_biases<2 * steps>(p_, first + at);
    float scores[2 * steps][4] = {};
    const u32 keys =
        shared_address(key_tile()) + (at + lane() / 16 * 8 + lane() % 8) * pitch + lane() / 8 % 2 * 16;
    UNROLL for (int d = 0; d < depth_steps; ++d) {
      UNROLL for (int s = 0; s < steps; ++s) {
        const auto b = load_matrices(keys + 16 * s * pitch + 32 * d);
        mma<T>(scores[2 * s], queries_[d], b[0], b[1]);
        mma<T>(scores[2 * s + 1], queries_[d], b[2], b[3]);
      }
    }
    softmax_.soften(p_, scores, biases, first + at);

    const u32 values = shared_address(value_tile()) + (at + lane() % 16) * pitch + lane() / 16 * 16;
    UNROLL for (int s = 0; s < steps; ++s) {
      const Vec<u32, 4> weights = softmax_.to_fragment(scores[2 * s], scores[2 * s + 1]);
      UNROLL for (int e = 0; e < value_steps; ++e) {
        const auto b = load_matrices<true>(values + 16 * s * pitch + 32 * e);
        mma<T>(softmax_.sums[2 * e], weights, b[0], b[1]);
        mma<T>(softmax_.sums[2 * e + 1], weights, b[2], b[3]);
      }
    }
  }

  const Params& p_;
  Vec<u32, 4> queries_[depth_steps];
  RunningSoftmax<C> softmax_;
};

template <class C>
INLINE void attention(const Params& p) {
  await_inputs();
  Attention<C>(p).run();
}
