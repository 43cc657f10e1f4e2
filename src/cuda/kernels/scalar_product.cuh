#pragma once

#include "geometry.cuh"
#include "scalar.cuh"

// Every Dot and Conv, in any dtype, without tensor cores: a tiled implicit GEMM.
//
// A layer is one batch entry of a Dot or one group of a Conv. A block has `slices` teams that split the
// depth of each tile; a thread of a team holds `reach` x `reach` sums.

template <class C>
INLINE void scalar_product(const Params& p) {
  using T = typename C::Accumulator;
  constexpr int tile_m = C::threads_m * C::reach, tile_n = C::threads_n * C::reach;
  constexpr int tile_k = 16 * C::slices, pitch_a = tile_m + 4;
  constexpr int loads_a = ceil_div(tile_m * tile_k, C::threads),
                loads_b = ceil_div(tile_n * tile_k, C::threads);

  await_inputs();

  const Index first_n = blockIdx.x % C::tiles_n * tile_n,
              first_m = blockIdx.x / C::tiles_n % C::tiles_m * tile_m;
  const Index layer = blockIdx.x / C::tiles_n / C::tiles_m;
  const Index group = C::grouped ? layer : 0, entry = C::grouped ? 0 : layer;
  T next_a[loads_a], next_b[loads_b];
  const auto fetch = [&](Index first_k) {
    UNROLL for (int i = 0; i < loads_a; ++i) {
      const u32 at = i * C::threads + threadIdx.x;
      const Index k = first_k + at % tile_k, row = min(first_m + at / tile_k, Index(C::m - 1));
      const Pixel pixel = input_pixel<typename C::Geometry>(entry * C::m + row, k / C::channels);
      typename C::Source source;
      source.load(p, pixel.index, group * C::channels + k % C::channels);
      next_a[i] = pixel.inside && k < C::k ? source(p)[0] : T(0);
    }
    UNROLL for (int i = 0; i < loads_b; ++i) {
      const u32 at = i * C::threads + threadIdx.x;
      const Index k = first_k + at / tile_n, column = min(first_n + at % tile_n, Index(C::n - 1));
      typename C::Filter filter;
      filter.load(p, entry * C::k + min(k, Index(C::k - 1)), group * C::n + column);
      next_b[i] = k < C::k ? filter(p)[0] : T(0);
    }
  };

  T* a = reinterpret_cast<T*>(shared_memory);
  T* b = a + tile_k * pitch_a;
  const u32 my_n = threadIdx.x % C::threads_n * C::reach,
            my_m = threadIdx.x / C::threads_n % C::threads_m * C::reach;
  const u32 slice = threadIdx.x / (C::threads_n * C::threads_m);
  T sums[C::reach][C::reach] = {};
  fetch(0);
  for (Index first_k = 0; first_k < C::k; first_k += tile_k) {
    UNROLL for (int i = 0; i < loads_a; ++i) {
      const u32 at = i * C::threads + threadIdx.x;
      if (at < tile_m * tile_k) a[at % tile_k * pitch_a + at / tile_k] = next_a[i];
    }
    UNROLL for (int i = 0; i < loads_b; ++i) {
      const u32 at = i * C::threads + threadIdx.x;
      if (at < tile_n * tile_k) b[at] = next_b[i];
    }
    __syncthreads();
    if (first_k + tile_k < C::k) fetch(first_k + tile_k);
    UNROLL for (int k = 0; k < 16; ++k) {
      const auto left = load<T, C::reach>(a, (slice * 16 + k) * pitch_a + my_m);
      const auto right = load<T, C::reach>(b, (slice * 16 + k) * tile_n + my_n);
      UNROLL for (int i = 0; i < C::reach; ++i) {
        UNROLL for (int j = 0; j < C::reach; ++j) sums[i][j] += left[i] * right[j];
      }
    }
    __syncthreads();
  }

  UNROLL for (int i = 0; i < C::reach; ++i) {
    UNROLL for (int j = 0; j < C::reach; ++j) a[(slice * tile_m + my_m + i) * tile_n + my_n + j] = sums[i][j];
  }
  __syncthreads();
  for (u32 at = threadIdx.x; at < tile_m * tile_n; at += C::threads) {
    if (first_m + at / tile_n >= C::m || first_n + at % tile_n >= C::n) continue;
    const Index row = entry * C::m + first_m + at / tile_n, column = group * C::n + first_n + at % tile_n;
    typename C::Epilogue epilogue;
    epilogue.load(p, row, column);
    Vec<T, 1> total = {a[at]};
    UNROLL for (int other = 1; other < C::slices; ++other) total[0] += a[other * tile_m * tile_n + at];
    store(p.pointers[C::output], row * C::features + column, epilogue(p, total));
  }
}
