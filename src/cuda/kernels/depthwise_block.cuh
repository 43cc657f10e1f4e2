#pragma once

#include "warp_mma.cuh"

// A depthwise convolution with, optionally, the pointwise one that feeds it (`expands`), the pointwise one
// that it feeds (`projects`), or the sums that a squeeze-and-excite needs (`pools`). The wide tensors between
// them never leave the chip.
//
// A block takes one tile of one image and walks the wide channels in *units*. A team of warps takes a unit:
// it expands the tile's input window into shared memory, and filters that on tensor cores, each tap as a
// diagonal matrix, which leaves the result in the very layout that the projection reads. A fragment's 16
// rows are 16 columns of the tile, and a warp holds `reach` fragments one below the other, so that a row
// of input serves several of them.
//
// Within a unit, channels are permuted so that each thread's are neighbours in memory. A unit's weights are
// the expansion's fragments, then the taps, then the projection's fragments.

template <class C>
class DepthwiseBlock {
  using T = typename C::Operand;
  using G = typename C::Geometry;
  static constexpr int strips = C::unit / 8, width = C::unit / 4;
  // The window is slid into the image, so that as little padding as possible is expanded.
  static constexpr int window_w = C::window_w, window_h = C::window_h;
  // Its columns are grouped by their remainder modulo the stride, so that a tap reads neighbouring slots.
  static constexpr int phase_w = ceil_div(window_w, G::stride_w), row_slots = phase_w * G::stride_w;
  static constexpr int slabs = ceil_div(window_h * row_slots, 16), own_slabs = ceil_div(slabs, C::team);
  static constexpr int depth_steps = C::expands ? ceil_div(C::in_channels, 16) : 0;
  static constexpr int out_strips = C::projects ? ceil_div(C::out_channels, 8) : 0;
  static constexpr int input_pitch = C::expands ? 32 * depth_steps + 16 : 0, wide_pitch = 2 * C::unit + 16;
  static constexpr int taps_at = depth_steps * strips * 256, projection_at = taps_at + G::taps * C::unit * 2;
  static constexpr int unit_bytes = projection_at + strips * out_strips * 128;
  /// A team's wide tile ends in a slot of zeros, which stands for all padding.
  static constexpr int zeros_at = 16 * slabs * wide_pitch, wide_bytes = zeros_at + wide_pitch;
  static constexpr int wide_at = 16 * slabs * input_pitch, weights_at = wide_at + C::teams * wide_bytes;
  static constexpr int in_rows = (C::reach - 1) * G::stride_h + G::size_h;

  static_assert(weights_at + least(C::rounds, 2) * C::teams * unit_bytes <= C::shared_bytes);

 public:
  INLINE explicit DepthwiseBlock(const Params& p) : p_(p) {
    const u32 block = in_cache_order(p, blockIdx.x, gridDim.x);
    first_round_ = block % C::splits * C::rounds;
    tile_ = block / C::splits;
    image_ = tile_ / C::tiles_x / C::tiles_y;
    top_ = tile_ / C::tiles_x % C::tiles_y * C::tile_h;
    left_ = tile_ % C::tiles_x * C::tile_w;
    window_top_ = max(min(top_ * G::stride_h - G::low_h, G::in_h - window_h), 0);
    window_left_ = max(min(left_ * G::stride_w - G::low_w, G::in_w - window_w), 0);
  }

  INLINE void run() {
    fetch_weights(0);
    if (member_ == 0 && lane() < wide_pitch / 4) reinterpret_cast<u32*>(wide_tile() + zeros_at)[lane()] = 0;
    locate_taps();
    prepare(0);
    await_inputs();
    if constexpr (C::expands) fetch_input();
#pragma unroll 1
    for (u32 round = 0; round < C::rounds; ++round) {
      if (round > 0) prepare(round);
      await_copies();
      if (round + 1 < C::rounds) fetch_weights(round + 1);
      const char* weights = shared_memory + weights_at + (round % 2 * C::teams + team_) * unit_bytes;
      if constexpr (C::expands) {
        expand(weights);
      } else {
        fetch_wide(round);
      }
      C::team > 1 ? __syncthreads() : __syncwarp();
      filter(weights, round);
    }
    if constexpr (C::projects) write_projection();
  }

 private:
  struct Spot {
    int y, x;
  };

  INLINE char* wide_tile() const { return shared_memory + wide_at + team_ * wide_bytes; }
  INLINE u32 channel(u32 round) const {
    return ((first_round_ + round) * C::teams + team_) * C::unit + in_quad() * width;
  }
  /// Units beyond the end have weights of zero, and borrow the last channels' other constants.
  INLINE u32 clamped_channel(u32 round) const { return min(channel(round), C::channels - width); }

  /// The part of the window that lies in the image.
  INLINE static int real_h() { return least(window_h, G::in_h); }
  INLINE static int real_w() { return least(window_w, G::in_w); }

  INLINE Index window_pixel(u32 slot) const {
    const u32 y = min(slot / row_slots, real_h() - 1), within = slot % row_slots;
    const u32 x = min(within % phase_w * G::stride_w + within / phase_w, real_w() - 1);
    return (Index{image_} * G::in_h + window_top_ + y) * G::in_w + window_left_ + x;
  }

  /// The output pixel at the top of a team's `column`-th column.
  INLINE Spot column_top(u32 column) const {
    return {top_ + int(column / C::tile_w) * C::reach, left_ + int(column % C::tile_w)};
  }

  /// `out_pixels` where there is no such pixel.
  INLINE Index output_pixel(u32 column, int down) const {
    const Spot top = column_top(column);
    const bool real =
        column < C::tile_h / C::reach * C::tile_w && top.y + down < G::out_h && top.x < G::out_w;
    return real ? (Index{image_} * G::out_h + top.y + down) * G::out_w + top.x : C::out_pixels;
  }

  INLINE void locate_taps() {
    const Spot top = column_top(member_ * 16 + lane() % 16);
    UNROLL for (int i = 0; i < in_rows; ++i) {
      const u32 y = top.y * G::stride_h - G::low_h + i - window_top_;
      row_offsets_[i] = y < real_h() ? y * row_slots * wide_pitch : zeros_at;
    }
    UNROLL for (int i = 0; i < G::size_w; ++i) {
      const u32 x = top.x * G::stride_w - G::low_w + i - window_left_;
      column_offsets_[i] =
          x < real_w() ? (x % G::stride_w * phase_w + x / G::stride_w) * wide_pitch : zeros_at;
    }
  }

  INLINE void prepare(u32 round) {
    if constexpr (C::expands) expanded_.load(p_, 0, clamped_channel(round));
    filtered_.load(p_, 0, clamped_channel(round));
  }

  INLINE void fetch_weights(u32 round) const {
    constexpr int bytes = C::teams * unit_bytes;
    const char* source = static_cast<const char*>(p_.pointers[C::weights]) + (first_round_ + round) * bytes;
    UNROLL for (int i = 0; i < ceil_div(bytes, 16 * C::threads); ++i) {
      const u32 at = (i * C::threads + threadIdx.x) * 16;
      if (at < bytes) copy_async(shared_memory + weights_at + round % 2 * bytes + at, source + at);
    }
  }

  INLINE void fetch_input() const {
    constexpr int vectors = 2 * depth_steps;
    UNROLL for (int i = 0; i < ceil_div(16 * slabs * vectors, C::threads); ++i) {
      const u32 at = i * C::threads + threadIdx.x, slot = at / vectors, first = at % vectors * 8;
      const bool real = first < C::in_channels;
      const T* source = static_cast<const T*>(p_.pointers[C::input]) +
                        (window_pixel(slot) * C::in_channels + (real ? first : 0));
      if (slot < 16 * slabs) copy_async(shared_memory + slot * input_pitch + 2 * first, source, real);
    }
  }

  INLINE static Vec<float, width> row_of(const float (&sums)[strips][4], int half) {
    Vec<float, width> values;
    UNROLL for (int i = 0; i < width; ++i) values[i] = sums[i / 2][2 * half + i % 2];
    return values;
  }

  INLINE static Vec<u32, 4> fragment_of(const Vec<T, width>& upper, const Vec<T, width>& lower, int step) {
    return {words(upper)[2 * step], words(lower)[2 * step], words(upper)[2 * step + 1],
            words(lower)[2 * step + 1]};
  }

  INLINE void put_wide(u32 slab, const Vec<T, width>& upper, const Vec<T, width>& lower) const {
    UNROLL for (int step = 0; step < strips / 2; ++step) {
      store_fragment<wide_pitch>(wide_tile() + 16 * slab * wide_pitch + 32 * step,
                                 fragment_of(upper, lower, step));
    }
  }

  INLINE void fetch_wide(u32 round) const {
    constexpr int batch = least(own_slabs, 6);
    for (int first = 0; first < own_slabs; first += batch) {
      Vec<T, width> rows[batch][2];
      UNROLL for (int i = 0; i < 2 * batch; ++i) {
        const u32 slot = ((first + i / 2) * C::team + member_) * 16 + i % 2 * 8 + quad();
        rows[i / 2][i % 2] =
            load<T, width>(p_.pointers[C::input], window_pixel(slot) * C::channels + clamped_channel(round));
      }
      UNROLL for (int i = 0; i < batch; ++i) {
        const u32 slab = (first + i) * C::team + member_;
        if (slab < slabs) put_wide(slab, rows[i][0], rows[i][1]);
      }
    }
  }

  INLINE void expand(const char* weights) const {
    // Several slabs at a time, so that each fragment of weights serves them all.
    constexpr int passes = ceil_div(own_slabs, 16 / strips), batch = ceil_div(own_slabs, passes);
    UNROLL for (int first = 0; first < own_slabs; first += batch) {
      float sums[batch][strips][4] = {};
      UNROLL for (int step = 0; step < depth_steps; ++step) {
        Vec<u32, 4> b[strips / 2];
        UNROLL for (int j = 0; j < strips / 2; ++j) b[j] =
            load<u32, 4>(weights, ((step * strips / 2 + j) * 32 + lane()) * 4);
        UNROLL for (int i = 0; i < batch; ++i) {
          if (first + i >= own_slabs) continue;
          const u32 slab = min((first + i) * C::team + member_, slabs - 1);
          const auto a =
              load_matrices(shared_address(shared_memory) + (16 * slab + lane() % 16) * input_pitch +
                            32 * step + lane() / 16 * 16);
          UNROLL for (int j = 0; j < strips; ++j)
              mma<T>(sums[i][j], a, b[j / 2][j % 2 * 2], b[j / 2][j % 2 * 2 + 1]);
        }
      }
      UNROLL for (int i = 0; i < batch; ++i) {
        const u32 slab = (first + i) * C::team + member_;
        if (first + i < own_slabs && slab < slabs)
          put_wide(slab, expanded_(p_, row_of(sums[i], 0)), expanded_(p_, row_of(sums[i], 1)));
      }
    }
  }

  INLINE void filter(const char* weights, u32 round) {
    const u32 diagonal = quad() / 2 != in_quad() ? 0 : quad() % 2 ? 0xffff0000 : 0xffff;
    const u32 base = shared_address(wide_tile()) + lane() / 16 * 16;
    float sums[C::reach][strips][4] = {};
    UNROLL for (int x = 0; x < G::size_w; ++x) {
      Vec<u32, strips> taps[G::size_h];
      UNROLL for (int y = 0; y < G::size_h; ++y) {
        taps[y] = load<u32, strips>(weights + taps_at, ((y * G::size_w + x) * 4 + in_quad()) * strips);
        UNROLL for (int j = 0; j < strips; ++j) taps[y][j] &= diagonal;
      }
      UNROLL for (int row = 0; row < in_rows; ++row) {
        const u32 address = base + min(row_offsets_[row] + column_offsets_[x], u32{zeros_at});
        UNROLL for (int j = 0; j < strips; j += 2) {
          const auto a = load_matrices(address + 16 * j);
          UNROLL for (int down = 0; down < C::reach; ++down) {
            const int y = row - down * G::stride_h;
            if (y < 0 || y >= G::size_h) continue;
            mma<T>(sums[down][j], a[0], a[1], taps[y][j]);
            mma<T>(sums[down][j + 1], a[2], a[3], taps[y][j + 1]);
          }
        }
      }
    }

    Vec<T, width> results[C::reach][2];
    UNROLL for (int i = 0; i < 2 * C::reach; ++i) results[i / 2][i % 2] =
        filtered_(p_, row_of(sums[i / 2], i % 2));
    if constexpr (C::projects) {
      project(weights, results);
    } else {
      write_filtered(results, channel(round));
    }
  }

  INLINE void project(const char* weights, const Vec<T, width> (&results)[C::reach][2]) {
    UNROLL for (int j = 0; j < out_strips; ++j) {
      const auto b = load<u32, strips>(weights + projection_at, (j * 32 + lane()) * strips);
      UNROLL for (int step = 0; step < strips / 2; ++step) {
        UNROLL for (int down = 0; down < C::reach; ++down) {
          mma<T>(projected_[down][j], fragment_of(results[down][0], results[down][1], step), b[2 * step],
                 b[2 * step + 1]);
        }
      }
    }
  }

  /// The sums are [image][tile and warp of the team][channel].
  INLINE void write_filtered(const Vec<T, width> (&results)[C::reach][2], u32 first) const {
    Vec<float, width> total = {};
    UNROLL for (int i = 0; i < 2 * C::reach; ++i) {
      const Index pixel = output_pixel(member_ * 16 + i % 2 * 8 + quad(), i / 2);
      if (pixel == C::out_pixels || first >= C::channels) continue;
      store(p_.pointers[C::output], pixel * C::channels + first, results[i / 2][i % 2]);
      UNROLL for (int j = 0; j < width; ++j) total[j] += widen(results[i / 2][i % 2][j]);
    }
    if constexpr (C::pools) {
      // Each exchange between quads halves the channels that a lane is left with.
      u32 mine = 0;
      UNROLL for (int gap = 4, left = width / 2; gap < 32; gap *= 2, left /= 2) {
        const bool upper = (lane() & gap) != 0;
        UNROLL for (int j = 0; j < left; ++j) {
          total[j] =
              (upper ? total[j + left] : total[j]) + shuffle_xor(upper ? total[j] : total[j + left], gap);
        }
        if (left == 0) total[0] += shuffle_xor(total[0], gap);
        mine += upper ? left : 0;
      }
      const Index part = Index{tile_} * C::team + member_;
      if (first < C::channels)
        static_cast<float*>(p_.pointers[C::sums])[part * C::channels + first + mine] = total[0];
    }
  }

  INLINE void write_projection() const {
    SharedSums<typename C::Epilogue, C::threads, C::teams, 16 * C::team, 8 * out_strips> tiles[C::reach];
    UNROLL for (int down = 0; down < C::reach; ++down) {
      tiles[down].template prepare<C::out_channels>(p_, C::out_pixels, 0,
                                                    [&](u32 column) { return output_pixel(column, down); });
    }
    UNROLL for (int down = 0; down < C::reach; ++down) {
      __syncthreads();
      UNROLL for (int j = 0; j < out_strips; ++j) tiles[down].put(team_, 16 * member_, 8 * j,
                                                                  projected_[down][j]);
      __syncthreads();
      tiles[down].finish(p_, p_.pointers[C::output]);
    }
  }

  const Params& p_;
  const u32 team_ = warp() / C::team, member_ = warp() % C::team;
  u32 first_round_, tile_, image_;
  int top_, left_, window_top_, window_left_;
  u32 row_offsets_[in_rows], column_offsets_[G::size_w];
  typename C::Expanded expanded_;
  typename C::Filtered filtered_;
  float projected_[C::reach][greatest(out_strips, 1)][4] = {};
};

template <class C>
INLINE void depthwise_block(const Params& p) {
  DepthwiseBlock<C>(p).run();
}
