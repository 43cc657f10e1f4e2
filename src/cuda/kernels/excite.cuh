#pragma once

#include "warp_mma.cuh"

// The gate of a squeeze-and-excite: finishes each image's channel sums and runs two small dense layers on
// tensor cores. A block takes up to 8 images, as a fragment's columns, and a slice of the outputs. Its
// weights are the fragments' rows, and wait in registers: [16 features][16 of depth][lane].

template <class C>
class Excite {
  using T = typename C::Operand;
  static constexpr int warps = C::threads / 32, steps = ceil_div(C::channels, 16),
                       own_steps = ceil_div(steps, warps);
  static constexpr int hidden_steps = ceil_div(C::hidden, 16),
                       slices = ceil_div(C::outputs, 16 * C::own_outputs * warps);
  static constexpr int vectors = C::channels / 4, items = C::block_images * vectors;
  /// Threads that share out the partial sums of the same four channels. With more than one, there is one
  /// round.
  static constexpr int sharers = C::sharers, rounds = ceil_div(items * sharers, C::threads);
  static constexpr int squeezed_pitch = 16 * steps + 8, hidden_pitch = 16 * hidden_steps + 8;
  static constexpr int hidden_at = 16 * squeezed_pitch, parts_at = hidden_at + 16 * hidden_pitch;
  static constexpr int hidden_items = 16 * hidden_steps * C::block_images,
                       hidden_rounds = ceil_div(hidden_items, C::threads);
  static_assert(parts_at + 512 * hidden_steps * warps <= C::shared_bytes);

 public:
  INLINE explicit Excite(const Params& p) : p_(p) {
    UNROLL for (int h = 0; h < hidden_steps; ++h) {
      UNROLL for (int i = 0; i < own_steps; ++i) first_[h][i] =
          fragment(C::first, h * steps + min(i * warps + warp_, steps - 1));
      UNROLL for (int i = 0; i < C::own_outputs; ++i) {
        second_[i][h] = fragment(C::second, min(first_output(i), C::outputs - 1) / 16 * hidden_steps + h);
      }
    }
    UNROLL for (int i = 0; i < hidden_rounds; ++i) {
      hiddens_[i].load(p, 0, min((i * C::threads + threadIdx.x) / C::block_images, C::hidden - 1));
    }
    UNROLL for (int i = 0; i < 2 * C::own_outputs; ++i) {
      gates_[i].load(p, 0, min(first_output(i / 2) + i % 2 * 8 + quad(), C::outputs - 1));
    }
    for (u32 at = threadIdx.x; at < parts_at / 16; at += C::threads)
      store(shared_memory, 4 * at, Vec<u32, 4>{});
    __syncthreads();
  }

  INLINE void run() {
    await_inputs();
    squeeze();
    __syncthreads();
    multiply_first();
    __syncthreads();
    finish_hidden();
    __syncthreads();
    write_gates();
  }

 private:
  INLINE u32 first_output(int i) const {
    return ((blockIdx.x % slices * C::own_outputs + i) * warps + warp_) * 16;
  }
  INLINE static Index image(u32 column) { return blockIdx.x / slices * C::block_images + column; }
  INLINE Vec<u32, 4> fragment(int pointer, u32 index) const {
    return load<u32, 4>(p_.pointers[pointer], (index * 32 + lane()) * 4);
  }

  /// Multiplies by 16 of the depth of `rows`, which holds one row for each image.
  template <int pitch>
  INLINE static void multiply(float (&sums)[4], const Vec<u32, 4>& weights, const char* rows, u32 step) {
    const u32* pairs = reinterpret_cast<const u32*>(rows) + quad() * (pitch / 2) + 8 * step + in_quad();
    mma<T>(sums, weights, pairs[0], pairs[4]);
  }

  INLINE void squeeze() const {
    Vec<float, 4> totals[rounds] = {};
    UNROLL for (int round = 0; round < rounds; ++round) {
      const u32 item = (round * C::threads + threadIdx.x) % items;
      const Index first =
          min(image(item / vectors), Index(C::images - 1)) * C::parts * C::channels + item % vectors * 4;
#pragma unroll 16
      for (int i = 0; i < ceil_div(C::parts, sharers); ++i) {
        const u32 part = i * sharers + (sharers > 1 ? threadIdx.x / items : 0);
        const auto more = load<float, 4>(p_.pointers[C::sums], first + min(part, C::parts - 1) * C::channels);
        UNROLL for (int j = 0; j < 4; ++j) totals[round][j] += part < C::parts ? more[j] : 0;
      }
    }
    if constexpr (sharers > 1) {
      store(shared_memory + parts_at, 4 * threadIdx.x, totals[0]);
      __syncthreads();
      if (threadIdx.x >= items) return;
      UNROLL for (int other = 1; other < sharers; ++other) {
        const auto more = load<float, 4>(shared_memory + parts_at, 4 * (other * items + threadIdx.x));
        UNROLL for (int j = 0; j < 4; ++j) totals[0][j] += more[j];
      }
    }
    UNROLL for (int round = 0; round < rounds; ++round) {
      const u32 item = round * C::threads + threadIdx.x;
      typename C::Squeeze mean;
      mean.load(p_, 0, 0);
      if (item < items)
        store(shared_memory, item / vectors * squeezed_pitch + item % vectors * 4, mean(p_, totals[round]));
    }
  }

  /// Each warp takes a share of the depth, and leaves its sums as [warp][hidden][image].
  INLINE void multiply_first() const {
    UNROLL for (int h = 0; h < hidden_steps; ++h) {
      float sums[4] = {};
      UNROLL for (int i = 0; i < own_steps; ++i) {
        if (i * warps + warp_ < steps)
          multiply<squeezed_pitch>(sums, first_[h][i], shared_memory, i * warps + warp_);
      }
      const u32 at = (warp_ * hidden_steps + h) * 128 + 2 * lane();
      store(shared_memory + parts_at, at, Vec<float, 2>{sums[0], sums[1]});
      store(shared_memory + parts_at, at + 64, Vec<float, 2>{sums[2], sums[3]});
    }
  }

  INLINE void finish_hidden() const {
    UNROLL for (int i = 0; i < hidden_rounds; ++i) {
      const u32 at = i * C::threads + threadIdx.x, unit = at / C::block_images, column = at % C::block_images;
      if (unit >= C::hidden) continue;
      Vec<float, 1> sum = {};
      UNROLL for (int w = 0; w < warps; ++w) sum[0] +=
          load<float, 1>(shared_memory + parts_at, w * hidden_steps * 128 + 8 * unit + column)[0];
      store(shared_memory + hidden_at, column * hidden_pitch + unit, hiddens_[i](p_, sum));
    }
  }

  INLINE void write_gates() const {
    UNROLL for (int i = 0; i < C::own_outputs; ++i) {
      float sums[4] = {};
      UNROLL for (int h = 0; h < hidden_steps; ++h)
          multiply<hidden_pitch>(sums, second_[i][h], shared_memory + hidden_at, h);
      UNROLL for (int j = 0; j < 4; ++j) {
        const u32 output = first_output(i) + j / 2 * 8 + quad(), column = 2 * in_quad() + j % 2;
        if (j % 2 < C::block_images && column < C::block_images && image(column) < C::images &&
            output < C::outputs) {
          store(p_.pointers[C::output], image(column) * C::outputs + output,
                gates_[2 * i + j / 2](p_, Vec<float, 1>{sums[j]}));
        }
      }
    }
  }

  const Params& p_;
  const u32 warp_ = warp();
  Vec<u32, 4> first_[hidden_steps][own_steps], second_[C::own_outputs][hidden_steps];
  typename C::Hidden hiddens_[hidden_rounds];
  typename C::Gate gates_[2 * C::own_outputs];
};

template <class C>
INLINE void excite(const Params& p) {
  Excite<C>(p).run();
}
