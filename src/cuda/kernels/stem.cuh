#pragma once

#include "geometry.cuh"
#include "hopper.cuh"

// A convolution of an image with at most four channels, together with the program that prepares the image
// and, if `pools`, the max pooling that follows.
//
// A block walks tiles. A tile's input goes to shared memory with four halves to a pixel, so one instruction
// covers four taps: a lane reads one pixel. Features come in *bands* of 32, permuted so that each thread's 8
// are neighbours. A warp takes one band, whose weights wait in its registers as [band][step][lane][strip];
// or, with `uses_wgmma`, all bands, whose weights lie at the start of shared memory as wgmma's swizzled
// tiles.

template <class C>
class Stem {
  using T = typename C::Operand;
  using G = typename C::Geometry;
  using P = typename C::Pool;
  static constexpr int steps = ceil_div(G::taps, 4), bands = ceil_div(C::features, 32);
  static constexpr int own_bands = C::uses_wgmma ? bands : 1, teams = bands / own_bands,
                       team = C::threads / 32 / teams;
  static constexpr int weight_tile_bytes = 4096 * bands,
                       patch_at = C::uses_wgmma ? ceil_div(steps, 4) * weight_tile_bytes : 0;
  static constexpr int conv_h = (C::tile_h - 1) * P::stride_h + P::size_h,
                       conv_w = (C::tile_w - 1) * P::stride_w + P::size_w;
  static constexpr int patch_h = (conv_h - 1) * G::stride_h + (G::size_h - 1) * G::dilation_h + 1;
  static constexpr int patch_w = (conv_w - 1) * G::stride_w + (G::size_w - 1) * G::dilation_w + 1;
  static constexpr int fetches = ceil_div(patch_h * patch_w, C::threads),
                       slabs =
                           C::uses_wgmma ? 4 * ceil_div(conv_h * conv_w, 64) : ceil_div(conv_h * conv_w, 16);
  static constexpr int conv_at = patch_at + ceil_div(patch_h * patch_w, 2) * 16,
                       conv_pitch = 64 * (bands | 1);

  static_assert(conv_at + (C::pools ? conv_h * conv_w * conv_pitch : 0) <= C::shared_bytes);

 public:
  INLINE explicit Stem(const Params& p) : p_(p) {
    UNROLL for (int step = 0; step < steps; ++step) {
      if constexpr (!C::uses_wgmma)
        weights_[step] = load<u32, 8>(p.pointers[C::weights], ((band_ * steps + step) * 32 + lane()) * 8);
      const u32 tap = min(4 * step + in_quad(), G::taps - 1);
      tap_offsets_[step] = (tap / G::size_w * G::dilation_h * patch_w + tap % G::size_w * G::dilation_w) * 8;
    }
    UNROLL for (int band = 0; band < own_bands; ++band) epilogues_[band].load(
        p, 0, min(feature(band), C::features - 8));
    if constexpr (C::uses_wgmma) {
      for (u32 at = 16 * threadIdx.x; at < patch_at; at += 16 * C::threads)
        copy_async(shared_memory + at, static_cast<const char*>(p.pointers[C::weights]) + at);
      await_own_copies();
      publish_to_wgmma();
    }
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

  INLINE u32 feature(int own_band) const { return 32 * (band_ + own_band) + 8 * in_quad(); }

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
        store(shared_memory + patch_at, 2 * at, inside ? words(narrow<T>(pixel)) : Vec<u32, 2>{});
    }
  }

  INLINE void multiply(float (&sums)[4 * own_bands][4], u32 slab) const {
    const char* corners[2];
    UNROLL for (int half = 0; half < 2; ++half) {
      const u32 at = min(16 * slab + 8 * half + quad(), conv_h * conv_w - 1);
      corners[half] =
          shared_memory + patch_at + (at / conv_w * G::stride_h * patch_w + at % conv_w * G::stride_w) * 8;
    }
    u32 pixels[steps][4];
    UNROLL for (int step = 0; step < steps; ++step) {
      u32(&a)[4] = pixels[step];
      UNROLL for (int half = 0; half < 2; ++half) {
        const auto pixel = load<u32, 2>(corners[half] + tap_offsets_[step], 0);
        a[half] = pixel[0], a[2 + half] = pixel[1];
      }
      if constexpr (!C::uses_wgmma) {
        UNROLL for (int j = 0; j < 4; ++j)
            mma<T>(sums[j], {a[0], a[1], a[2], a[3]}, weights_[step][2 * j], weights_[step][2 * j + 1]);
      }
    }
    if constexpr (C::uses_wgmma) {
      const u64 weights = tile_descriptor(shared_address(shared_memory));
      pin(pixels);
      begin_products();
      UNROLL for (int step = 0; step < steps; ++step) C::multiply(
          &sums[0][0], pixels[step], weights + step / 4 * (weight_tile_bytes / 16) + step % 4 * 2, step > 0);
      commit_products();
      await_products<0>();
      pin(sums);
    }
  }

  INLINE void convolve(Tile tile, u32 slab) const {
    float sums[4 * own_bands][4] = {};
    multiply(sums, slab);
    UNROLL for (int part = 0; part < 2 * own_bands; ++part) {
      const int half = part % 2, band = part / 2;
      Vec<float, 8> values;
      UNROLL for (int i = 0; i < 8; ++i) values[i] = sums[4 * band + i / 2][2 * half + i % 2];
      const auto result = epilogues_[band](p_, values);
      const u32 at = 16 * slab + 8 * half + quad(), y = tile.conv_top + at / conv_w,
                x = tile.conv_left + at % conv_w;
      const bool inside = y < G::out_h && x < G::out_w;
      if (at >= conv_h * conv_w || (C::features % 32 != 0 && feature(band) >= C::features)) continue;
      if constexpr (C::pools) {
        const u32 lowest = same<T, f16> ? 0xfc00fc00 : 0xff80ff80;
        store(shared_memory + conv_at + at * conv_pitch, feature(band) / 2,
              inside ? words(result) : Vec<u32, 4>{lowest, lowest, lowest, lowest});
      } else if (inside) {
        store(p_.pointers[C::output],
              ((Index{tile.image} * G::out_h + y) * G::out_w + x) * C::features + feature(band), result);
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
  const u32 band_ = warp() % teams, member_ = warp() / teams;
  Vec<u32, 8> weights_[steps];
  u32 tap_offsets_[steps];
  typename C::Source sources_[fetches][C::channels];
  /// One bit for each fetched pixel.
  u32 inside_ = 0;
  typename C::Epilogue epilogues_[own_bands];
};

template <class C>
INLINE void stem(const Params& p) {
  Stem<C>(p).run();
}
