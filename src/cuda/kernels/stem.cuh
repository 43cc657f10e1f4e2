#pragma once

#include "geometry.cuh"
#include "warp_mma.cuh"

// A convolution of an image with at most four channels, together with the program that prepares the image
// and, if `pools`, the max pooling that follows.
//
// A block keeps its weights in registers and walks tiles. A tile's input goes to shared memory with four
// halves to a pixel, so one instruction covers four taps: a lane reads one pixel. A warp takes 32 features,
// permuted so that each thread's 8 are neighbours. Weights are [features / 32][step][lane][strip].

template <class C>
class Stem {
  using T = typename C::Operand;
  using G = typename C::Geometry;
  using P = typename C::Pool;
  static constexpr int steps = ceil_div(G::taps, 4), bands = ceil_div(C::features, 32),
                       team = C::threads / 32 / bands;
  static constexpr int conv_h = (C::tile_h - 1) * P::stride_h + P::size_h,
                       conv_w = (C::tile_w - 1) * P::stride_w + P::size_w;
  static constexpr int patch_h = (conv_h - 1) * G::stride_h + (G::size_h - 1) * G::dilation_h + 1;
  static constexpr int patch_w = (conv_w - 1) * G::stride_w + (G::size_w - 1) * G::dilation_w + 1;
  static constexpr int fetches = ceil_div(patch_h * patch_w, C::threads),
                       slabs = ceil_div(conv_h * conv_w, 16);
  static constexpr int conv_at = ceil_div(patch_h * patch_w, 2) * 16, conv_pitch = 64 * (bands | 1);

  static_assert(conv_at + (C::pools ? conv_h * conv_w * conv_pitch : 0) <= C::shared_bytes);

 public:
  INLINE explicit Stem(const Params& p) : p_(p) {
    UNROLL for (int step = 0; step < steps; ++step) {
      weights_[step] = load<u32, 8>(p.pointers[C::weights], ((band_ * steps + step) * 32 + lane()) * 8);
      const u32 tap = min(4 * step + in_quad(), G::taps - 1);
      tap_offsets_[step] = (tap / G::size_w * G::dilation_h * patch_w + tap % G::size_w * G::dilation_w) * 8;
    }
    epilogue_.load(p, 0, min(feature(), C::features - 8));
  }

  INLINE void run() {
    await_inputs();
    fetch(tile_at(blockIdx.x));
    for (u32 index = blockIdx.x; index < C::tiles; index += gridDim.x) {
      const Tile tile = tile_at(index);
      put_patch();
      __syncthreads();
      if (index + gridDim.x < C::tiles) fetch(tile_at(index + gridDim.x));
      for (u32 slab = member_; slab < slabs; slab += team) convolve(tile, slab);
      __syncthreads();
      if constexpr (C::pools) pool(tile);
    }
  }

 private:
  /// The corner in the final output, and in the convolution's.
  struct Tile {
    u32 image;
    int top, left, conv_top, conv_left;
  };

  INLINE u32 feature() const { return 32 * band_ + 8 * in_quad(); }

  INLINE Tile tile_at(u32 position) const {
    const u32 index = in_cache_order(p_, position, C::tiles);
    const int top = index / C::tiles_x % C::tiles_y * C::tile_h, left = index % C::tiles_x * C::tile_w;
    return {index / C::tiles_x / C::tiles_y, top, left, top * P::stride_h - P::low_h,
            left * P::stride_w - P::low_w};
  }

  INLINE Pixel patch_pixel(Tile tile, int i) const {
    const u32 at = i * C::threads + threadIdx.x;
    const u32 y = tile.conv_top * G::stride_h - G::low_h + at / patch_w,
              x = tile.conv_left * G::stride_w - G::low_w + at % patch_w;
    const bool inside = y < G::in_h && x < G::in_w;
    return {inside ? (Index{tile.image} * G::in_h + y) * G::in_w + x : 0, inside};
  }

  INLINE void fetch(Tile tile) {
    UNROLL for (int i = 0; i < fetches; ++i) {
      const Pixel pixel = patch_pixel(tile, i);
      inside_ = inside_ << 1 | pixel.inside;
      UNROLL for (int c = 0; c < C::channels; ++c) sources_[i][c].load(p_, pixel.index, c);
    }
  }

  INLINE void put_patch() const {
    UNROLL for (int i = 0; i < fetches; ++i) {
      Vec<float, 4> pixel = {};
      UNROLL for (int c = 0; c < C::channels; ++c) pixel[c] = sources_[i][c](p_)[0];
      const u32 at = i * C::threads + threadIdx.x;
      const bool inside = (inside_ >> (fetches - 1 - i) & 1) != 0;
      if (at < patch_h * patch_w)
        store(shared_memory, 2 * at, inside ? words(narrow<T>(pixel)) : Vec<u32, 2>{});
    }
  }

  INLINE void convolve(Tile tile, u32 slab) const {
    const char* corners[2];
    UNROLL for (int half = 0; half < 2; ++half) {
      const u32 at = min(16 * slab + 8 * half + quad(), conv_h * conv_w - 1);
      corners[half] = shared_memory + (at / conv_w * G::stride_h * patch_w + at % conv_w * G::stride_w) * 8;
    }
    float sums[4][4] = {};
    UNROLL for (int step = 0; step < steps; ++step) {
      const auto upper = load<u32, 2>(corners[0] + tap_offsets_[step], 0),
                 lower = load<u32, 2>(corners[1] + tap_offsets_[step], 0);
      UNROLL for (int j = 0; j < 4; ++j) {
        mma<T>(sums[j], {upper[0], lower[0], upper[1], lower[1]}, weights_[step][2 * j],
               weights_[step][2 * j + 1]);
      }
    }
    UNROLL for (int half = 0; half < 2; ++half) {
      Vec<float, 8> values;
      UNROLL for (int i = 0; i < 8; ++i) values[i] = sums[i / 2][2 * half + i % 2];
      const auto result = epilogue_(p_, values);
      const u32 at = 16 * slab + 8 * half + quad(), y = tile.conv_top + at / conv_w,
                x = tile.conv_left + at % conv_w;
      const bool inside = y < G::out_h && x < G::out_w;
      if (at >= conv_h * conv_w || feature() >= C::features) continue;
      if constexpr (C::pools) {
        const u32 lowest = same<T, f16> ? 0xfc00fc00 : 0xff80ff80;
        store(shared_memory + conv_at + at * conv_pitch, feature() / 2,
              inside ? words(result) : Vec<u32, 4>{lowest, lowest, lowest, lowest});
      } else if (inside) {
        store(p_.pointers[C::output],
              ((Index{tile.image} * G::out_h + y) * G::out_w + x) * C::features + feature(), result);
      }
    }
  }

  INLINE void pool(Tile tile) const {
    constexpr int vectors = C::features / 8;
    for (u32 at = threadIdx.x; at < C::tile_h * C::tile_w * vectors; at += C::threads) {
      const u32 first = at % vectors * 8, x = at / vectors % C::tile_w, y = at / vectors / C::tile_w;
      if (tile.top + y >= P::out_h || tile.left + x >= P::out_w) continue;
      const char* corner =
          shared_memory + conv_at + (y * P::stride_h * conv_w + x * P::stride_w) * conv_pitch;
      auto peak = load<T, 8>(corner, first);
      UNROLL for (int tap = 1; tap < P::taps; ++tap) {
        peak = extreme<true>(
            peak, load<T, 8>(corner + (tap / P::size_w * conv_w + tap % P::size_w) * conv_pitch, first));
      }

      const Index row = (Index{tile.image} * P::out_h + tile.top + y) * P::out_w + tile.left + x;
      typename C::Pooled pooled;
      pooled.load(p_, row, first);
      store(p_.pointers[C::output], row * C::features + first, pooled(p_, widen(peak)));
    }
  }

  const Params& p_;
  const u32 band_ = warp() % bands, member_ = warp() / bands;
  Vec<u32, 8> weights_[steps];
  u32 tap_offsets_[steps];
  typename C::Source sources_[fetches][C::channels];
  /// One bit for each fetched pixel.
  u32 inside_ = 0;
  typename C::Epilogue epilogue_;
};

template <class C>
INLINE void stem(const Params& p) {
  Stem<C>(p).run();
}
