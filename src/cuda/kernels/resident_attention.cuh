#pragma once

#include "hopper.cuh"
#include "softmax.cuh"

// Attention on Hopper, for heads 64 deep whose keys and values all fit in shared memory. The copy engine
// fetches them once for a block, which is one warpgroup and takes up to `turns` runs of 64 queries.
//
// The tensor maps are the queries', keys' and values', each [entry][row][head and depth]. Keys come in
// `spans` tiles of `span`, and each tile has a barrier of its own. Shared memory holds the keys, the values,
// one or two tiles in which queries take turns, and the barriers; results leave through `results_at`.

template <class C>
class ResidentAttention {
  static constexpr int span_bytes = 128 * C::span, pitch = 144;

 public:
  INLINE explicit ResidentAttention(const Params& p)
      : p_(p),
        base_(shared_address(shared_memory)),
        problem_(in_cache_order(p, blockIdx.x, gridDim.x) / C::blocks_per_problem),
        first_run_(blockIdx.x % C::blocks_per_problem * C::turns) {}

  INLINE void run() {
    const u32 turns = least(C::turns, C::runs - first_run_);
    if (threadIdx.x == 0) {
      for (const TensorMap& map : p_.maps) prefetch_map(map);
      for (int i = 0; i < 2 * C::spans + 2; ++i) init_barrier(barrier(i), 1);
      publish_barriers();
    }
    __syncthreads();
    await_inputs();
    if (threadIdx.x == 0) {
      fetch_queries(0);
      for (int i = 0; i < 2 * C::spans; ++i) {
        fetch(p_.maps[1 + i % 2], i % 2 * C::values_at + i / 2 * span_bytes, span_bytes, barrier(2 + i),
              i / 2 * C::span);
      }
    }
#pragma unroll 1
    for (u32 turn = 0; turn < turns; ++turn) {
      if (threadIdx.x == 0 && turn + 1 < turns) fetch_queries(turn + 1);
      __syncwarp();
      RunningSoftmax<C> softmax;
      softmax.problem = problem_;
      softmax.first_query = (first_run_ + turn) * 64 + 16 * warp();
#pragma unroll(C::unrolled_spans)
      for (int span = 0; span < C::spans; ++span) attend(softmax, turn, span);
      __syncthreads();
      softmax.template write<pitch>(p_, shared_memory + C::results_at + 16 * warp() * pitch);
    }
  }

 private:
  INLINE u32 barrier(u32 i) const { return base_ + C::barriers + 8 * i; }

  INLINE void fetch(const TensorMap& map, u32 at, u32 bytes, u32 arrived, u32 row) const {
    expect_bytes(arrived, bytes);
    Copy<false>{base_ + at, arrived}.tile(map, problem_ % C::heads * 64, row, problem_ / C::heads);
  }

  INLINE void fetch_queries(u32 turn) const {
    fetch(p_.maps[0], C::queries_at + turn % 2 * 8192, 8192, barrier(turn % 2), (first_run_ + turn) * 64);
  }

  INLINE void attend(RunningSoftmax<C>& softmax, u32 turn, int span) const {
    constexpr int strips = C::span / 8;
    const auto biases = softmax.template load_biases<strips>(p_, span * C::span);
    float scores[strips][4];
    if (span == 0) await_barrier(barrier(turn % 2), turn / 2 % 2);
    await_barrier(barrier(2 + 2 * span), 0);
    const u64 queries = tile_descriptor(base_ + C::queries_at + turn % 2 * 8192),
              keys = tile_descriptor(base_ + span * span_bytes);
    begin_products();
    UNROLL for (int d = 0; d < 4; ++d) C::score(&scores[0][0], queries + 2 * d, keys + 2 * d, d > 0);
    commit_products();
    await_products<0>();
    pin(scores);
    softmax.soften(p_, scores, biases, span * C::span);

    u32 weights[strips / 2][4];
    UNROLL for (int s = 0; s < strips / 2; ++s) {
      const auto fragment = softmax.to_fragment(scores[2 * s], scores[2 * s + 1]);
      UNROLL for (int i = 0; i < 4; ++i) weights[s][i] = fragment[i];
    }
    await_barrier(barrier(3 + 2 * span), 0);
    const u64 values = tile_descriptor(base_ + C::values_at + span * span_bytes);
    pin(weights);
    pin(softmax.sums);
    begin_products();
    UNROLL for (int s = 0; s < strips / 2; ++s)
        C::mix(&softmax.sums[0][0], weights[s], values + 128 * s, true);
    commit_products();
    await_products<0>();
    pin(softmax.sums);
  }

  const Params& p_;
  const u32 base_, problem_, first_run_;
};

template <class C>
INLINE void resident_attention(const Params& p) {
  ResidentAttention<C>(p).run();
}
