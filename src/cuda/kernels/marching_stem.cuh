#pragma once

#include "geometry.cuh"
#include "hopper.cuh"

// On Hopper, a convolution of at most four channels and 64 features with a stride of 2 across, and the max
// pool of 3 by 2 that follows. A block is one warpgroup, which marches down a strip of the image and pools in
// its registers.
//
// With four halves to a pixel, the windows of neighbouring outputs start 16 bytes apart, so a row of the
// image in shared memory is wgmma's right operand as it lies. The weights are the left operand, and wait in
// registers as [step][thread]; a thread's two rows are neighbouring features. Beside each row lies a copy
// with its odd pixels zero, for the last pair of an odd window: a weight of zero would not keep a NaN out.

/// Describes a tile whose rows are 16 bytes apart, and hold their second 16 bytes `second_half` further on.
INLINE u64 plain_descriptor(u32 address, u32 second_half) {
  return u64{128 >> 4} << 32 | (second_half >> 4 << 16 | (address & 0x3ffff) >> 4);
}

template <class C>
class MarchingStem {
  using T = typename C::Operand;
  using G = typename C::Geometry;
  using P = typename C::Pool;
  using Pair = Vec<T, 2>;
  static constexpr int window_pairs = ceil_div(G::size_w, 2), row_steps = ceil_div(window_pairs, 2);
  static constexpr int steps = G::size_h * row_steps, strips = C::columns / 8, tile_w = C::columns / 2 - 1;
  static constexpr int row_pairs = C::columns + window_pairs - 1, row_bytes = 32 * row_pairs;
  // The image arrives in bands of `stride_h` rows, and an output row needs `lead` bands after its first.
  static constexpr int lead = (G::size_h - 1) * G::dilation_h / G::stride_h, ring = (lead + 2) * G::stride_h;
  static constexpr int fetches = ceil_div(G::stride_h * row_pairs, 128);
  static_assert(ring * row_bytes <= C::shared_bytes);

 public:
  INLINE explicit MarchingStem(const Params& p) : p_(p) {
    const u32 block = in_cache_order(p, blockIdx.x, gridDim.x);
    image_ = block / C::tiles_x / C::tiles_y;
    top_ = block / C::tiles_x % C::tiles_y * C::tile_h;
    left_ = block % C::tiles_x * tile_w;
    UNROLL for (int step = 0; step < steps; ++step) {
      const auto fragment = load<u32, 4>(p.pointers[C::weights], (step * 128 + threadIdx.x) * 4);
      UNROLL for (int i = 0; i < 4; ++i) weights_[step][i] = fragment[i];
    }
    epilogue_.load(p, 0, min(feature_, C::features - 2));
  }

  INLINE void run() {
    const int rows = 2 * least(C::tile_h, P::out_h - top_) + 1;
    await_inputs();
    fetch(0);
    Pair peaks[2 * strips];
    UNROLL for (Pair& peak : peaks) peak = lowest();
#pragma unroll 1
    for (int row = -lead; row < rows; ++row) {
      put(row + lead);
      publish_to_wgmma();
      __syncthreads();
      if (row + 1 < rows) fetch(row + lead + 1);
      if (row < 0) continue;
      Pair values[2 * strips];
      convolve(row, values);
      UNROLL for (int i = 0; i < 2 * strips; ++i) peaks[i] = extreme<true>(peaks[i], values[i]);
      // An even row ends one window and starts the next.
      if (row % 2 != 0) continue;
      if (row > 0) write(top_ + row / 2 - 1, peaks);
      UNROLL for (int i = 0; i < 2 * strips; ++i) peaks[i] = values[i];
    }
  }

 private:
  INLINE static Pair lowest() { return bit_cast<Pair>(same<T, f16> ? 0xfc00fc00 : 0xff80ff80); }
  INLINE int conv_top() const { return 2 * top_ - P::low_h; }
  INLINE int conv_left() const { return 2 * left_ - P::low_w; }

  INLINE void fetch(int band) {
    UNROLL for (int i = 0; i < 2 * fetches; ++i) {
      const u32 at = i / 2 * 128 + threadIdx.x;
      const u32 y = (conv_top() + band) * G::stride_h - G::low_h + at / row_pairs;
      const u32 x = 2 * (conv_left() + at % row_pairs) + i % 2 - G::low_w;
      inside_[i] = y < G::in_h && x < G::in_w;
      const Index pixel = inside_[i] ? (Index{image_} * G::in_h + y) * G::in_w + x : 0;
      UNROLL for (int c = 0; c < C::channels; ++c) sources_[i][c].load(p_, pixel, c);
    }
  }

  INLINE void put(u32 band) const {
    UNROLL for (int i = 0; i < fetches; ++i) {
      Vec<u32, 2> pixels[2];
      UNROLL for (int j = 0; j < 2; ++j) {
        Vec<float, 4> pixel = {};
        UNROLL for (int c = 0; c < C::channels; ++c) pixel[c] = sources_[2 * i + j][c](p_)[0];
        pixels[j] = inside_[2 * i + j] ? words(narrow<T>(pixel)) : Vec<u32, 2>{};
      }
      const u32 at = i * 128 + threadIdx.x;
      if (at >= G::stride_h * row_pairs) continue;
      char* row = shared_memory + (band * G::stride_h % ring + at / row_pairs) * row_bytes;
      store(row, at % row_pairs * 4, Vec<u32, 4>{pixels[0][0], pixels[0][1], pixels[1][0], pixels[1][1]});
      if constexpr (G::size_w % 2 != 0)
        store(row + row_bytes / 2, at % row_pairs * 4, Vec<u32, 4>{pixels[0][0], pixels[0][1]});
    }
  }

  /// In units of 16 bytes from the start of a row. Beyond the window, any pair of it does for weights of
  /// zero.
  __device__ static constexpr u32 place_of(int pair) {
    return least(pair, window_pairs - 1) + (2 * pair + 1 >= G::size_w && G::size_w % 2 != 0 ? row_pairs : 0);
  }

  INLINE void convolve(int row, Pair (&values)[2 * strips]) {
    if (u32(conv_top() + row) >= G::out_h) {
      UNROLL for (Pair& value : values) value = lowest();
      return;
    }
    float sums[strips][4];
    begin_products();
    UNROLL for (int step = 0; step < steps; ++step) {
      const u32 slot = u32(row * G::stride_h + step / row_steps * G::dilation_h) % ring;
      const u32 first = place_of(step % row_steps * 2), second = place_of(step % row_steps * 2 + 1);
      C::multiply(&sums[0][0], weights_[step],
                  plain_descriptor(shared_address(shared_memory) + slot * row_bytes + 16 * first,
                                   16 * (second - first)),
                  step > 0);
    }
    commit_products();
    await_products<0>();
    pin(sums);
    UNROLL for (int i = 0; i < 2 * strips; ++i) values[i] =
        epilogue_(p_, Vec<float, 2>{sums[i / 2][i % 2], sums[i / 2][2 + i % 2]});
  }

  /// A lane holds two columns of a window, and its neighbour in the quad the third.
  INLINE void write(u32 y, Pair (&peaks)[2 * strips]) const {
    UNROLL for (int i = 0; i < 2 * strips; ++i) {
      if (u32(conv_left() + i / 2 * 8 + 2 * in_quad() + i % 2) >= G::out_w) peaks[i] = lowest();
    }
    UNROLL for (int strip = 0; strip < strips; ++strip) {
      const Pair offered = in_quad() == 0 ? peaks[least(2 * strip + 2, 2 * strips - 2)] : peaks[2 * strip];
      const auto third = bit_cast<Pair>(__shfl_sync(~0U, bit_cast<u32>(offered), in_quad() + 1, 4));
      const Pair peak = extreme<true>(extreme<true>(peaks[2 * strip], peaks[2 * strip + 1]), third);
      const u32 x = 4 * strip + in_quad();
      if (x >= tile_w || left_ + x >= P::out_w || feature_ >= C::features) continue;
      const Index pixel = (Index{image_} * P::out_h + y) * P::out_w + left_ + x;
      typename C::Pooled pooled;
      pooled.load(p_, pixel, feature_);
      store(p_.pointers[C::output], pixel * C::features + feature_, pooled(p_, widen(peak)));
    }
  }

  const Params& p_;
  const u32 feature_ = 16 * warp() + 2 * quad();
  u32 image_;
  int top_, left_;
  u32 weights_[steps][4];
  typename C::Source sources_[2 * fetches][C::channels];
  bool inside_[2 * fetches];
  typename C::Epilogue epilogue_;
};

template <class C>
INLINE void marching_stem(const Params& p) {
  MarchingStem<C>(p).run();
}
