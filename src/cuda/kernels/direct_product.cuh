#pragma once

#include "geometry.cuh"
#include "warp_mma.cuh"

// A product with constant weights on tensor cores, built for latency: fragments go straight from global
// memory to registers, the first weights arrive while the kernel before is still running, and warps split
// the depth.
//
// A lane reads 16 contiguous bytes of a row, so a quad covers a *chunk* of 64 bytes of depth, which feeds two
// instructions. That permutes the depth, alike for both operands. Weights are [n / 8][chunk][lane].

/// Zeros otherwise. Chosen word by word, which the compiler would not do for bytes.
template <class T, int n>
INLINE Vec<T, n> keep_if(bool real, const Vec<T, n>& values) {
  if constexpr (sizeof(values) < 4) {
    return real ? values : Vec<T, n>{};
  } else {
    return bit_cast<Vec<T, n>>(real ? words(values) : decltype(words(values)){});
  }
}

template <class C>
INLINE void direct_product(const Params& p) {
  using T = typename C::Operand;
  using Source = typename C::Source;
  constexpr int per_lane = 16 / sizeof(T), pieces = per_lane / Source::width;
  constexpr int chunks = ceil_div(C::k, 4 * per_lane), per_warp = ceil_div(chunks, C::warps_k);
  constexpr int tile_m = 16 * C::fragments_m * C::warps_m, tile_n = 8 * C::fragments_n;
  constexpr Index tiles_n = ceil_div(C::n, tile_n);

  const Index block = in_cache_order(p, blockIdx.x, gridDim.x);
  const Index first_n = block % tiles_n * tile_n, first_m = block / tiles_n * tile_m;
  const u32 warp_k = warp() % C::warps_k, warp_row = warp() / C::warps_k * 16 * C::fragments_m;
  // Beyond the end, any weights do: the other operand is zero there, or the column is dropped.
  Vec<u32, 4> weights[C::batch][C::fragments_n];
  const auto load_weights = [&](u32 first) {
    UNROLL for (int i = 0; i < C::batch; ++i) {
      const u32 chunk = min((first + i) * C::warps_k + warp_k, chunks - 1);
      UNROLL for (int j = 0; j < C::fragments_n; ++j) {
        const Index strip = min(first_n / 8 + j, Index{(C::n - 1) / 8});
        weights[i][j] = load<u32, 4>(p.pointers[C::weights], ((strip * chunks + chunk) * 32 + lane()) * 4);
      }
    }
  };
  load_weights(0);
  await_inputs();

  SharedSums<typename C::Epilogue, C::threads, C::warps_k, tile_m, tile_n> tile;
  const auto prepare = [&] {
    tile.template prepare<C::n>(p, C::m, first_n, [&](u32 row) { return first_m + row; });
  };
  Sum<T> sums[C::fragments_m][C::fragments_n][4] = {};
#pragma unroll 1
  for (u32 first = 0; first < per_warp; first += C::batch) {
    if (first > 0) load_weights(first);
    Source sources[C::batch][2 * C::fragments_m][pieces];
    bool real[C::batch][2 * C::fragments_m][pieces];
    UNROLL for (int i = 0; i < C::batch; ++i) {
      UNROLL for (int r = 0; r < 2 * C::fragments_m; ++r) {
        UNROLL for (int piece = 0; piece < pieces; ++piece) {
          const u32 k =
              (((first + i) * C::warps_k + warp_k) * 4 + in_quad()) * per_lane + piece * Source::width;
          const Index row = min(first_m + warp_row + 8 * r + quad(), Index(C::m - 1));
          const Pixel pixel = input_pixel<typename C::Geometry>(row, k / C::channels);
          constexpr bool even = C::k % (C::batch * C::warps_k * 4 * per_lane) == 0;
          real[i][r][piece] = pixel.inside && (even || k < C::k);
          sources[i][r][piece].load(p, pixel.index, k % C::channels);
        }
      }
    }
    if constexpr (C::batch == per_warp) prepare();
    UNROLL for (int i = 0; i < C::batch; ++i) {
      UNROLL for (int f = 0; f < C::fragments_m; ++f) {
        Vec<u32, 4> a[2];
        UNROLL for (int half = 0; half < 2; ++half) {
          Vec<Vec<T, Source::width>, pieces> row;
          UNROLL for (int piece = 0; piece < pieces; ++piece) {
            const auto values = sources[i][2 * f + half][piece](p);
            row[piece] = keep_if(real[i][2 * f + half][piece], values);
          }
          a[half] = words(row);
          if constexpr (same<T, float>)
            UNROLL for (int w = 0; w < 4; ++w) a[half][w] = round_to_tf32(a[half][w]);
        }
        UNROLL for (int step = 0; step < 4; step += 2) {
          const Vec<u32, 4> fragment = {a[0][step], a[1][step], a[0][step + 1], a[1][step + 1]};
          UNROLL for (int j = 0; j < C::fragments_n; ++j) {
            mma<T>(sums[f][j], fragment, weights[i][j][step], weights[i][j][step + 1]);
          }
        }
      }
    }
  }

  if constexpr (C::batch != per_warp) prepare();
  UNROLL for (int f = 0; f < C::fragments_m; ++f) {
    UNROLL for (int j = 0; j < C::fragments_n; ++j) tile.put(warp_k, warp_row + 16 * f, 8 * j, sums[f][j]);
  }
  __syncthreads();
  tile.finish(p, p.pointers[C::output]);
}
