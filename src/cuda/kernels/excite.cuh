#pragma once

#include "warp_mma.cuh"

// The gate of a squeeze-and-excite: finishes each image's channel sums and runs two small dense layers,
// whose weights wait in registers. A block takes a slice of the second layer's outputs for some images.
//
// Weights are pairs of halves along the depth: [hidden][channels / 2], then [hidden / 2][outputs].

template <class T>
INLINE float dot_pair(u32 weights, const float* values, float sum) {
  const auto w = bit_cast<Vec<T, 2>>(weights);
  const auto v = load<float, 2>(values, 0);
  return fmaf(widen(w[1]), v[1], fmaf(widen(w[0]), v[0], sum));
}

template <class C>
INLINE void excite(const Params& p) {
  using T = typename C::Operand;
  constexpr int warps = C::threads / 32, per_warp = ceil_div(C::hidden, warps), pairs = C::channels / 2;
  constexpr int per_lane = ceil_div(pairs, 32), hidden_pairs = ceil_div(C::hidden, 2);
  constexpr int slices = ceil_div(C::outputs, C::threads), vectors = C::channels / 4;
  /// Threads that share the partial sums of the same four channels.
  constexpr int sharers = least(least(C::threads / vectors, C::parts), 16);
  begin_kernel(p);

  const u32 output = blockIdx.x % slices * C::threads + threadIdx.x, my_output = min(output, C::outputs - 1);
  u32 first[per_warp][per_lane], second[hidden_pairs];
  typename C::Hidden hiddens[per_warp];
  UNROLL for (int i = 0; i < per_warp; ++i) {
    const u32 unit = min(i * warps + warp(), C::hidden - 1);
    hiddens[i].load(p, 0, unit);
    UNROLL for (int j = 0; j < per_lane; ++j) {
      first[i][j] =
          32 * j + lane() < pairs ? load<u32, 1>(p.pointers[C::first], unit * pairs + 32 * j + lane())[0] : 0;
    }
  }
  UNROLL for (int j = 0; j < hidden_pairs; ++j) second[j] =
      load<u32, 1>(p.pointers[C::second], j * C::outputs + my_output)[0];
  typename C::Gate gate;
  gate.load(p, 0, my_output);
  float* squeezed = reinterpret_cast<float*>(shared_memory);
  float* hidden = squeezed + C::channels * sharers;
  if (threadIdx.x == 0) hidden[2 * hidden_pairs - 1] = 0;
  await_inputs();

  for (Index image = blockIdx.x / slices; image < C::images; image += gridDim.x / slices) {
    const u32 sharer = threadIdx.x / vectors, channel = threadIdx.x % vectors * 4;
    Vec<float, 4> total = {};
    if (sharer < sharers) {
#pragma unroll 16
      for (int i = 0; i < ceil_div(C::parts, sharers); ++i) {
        const u32 part = i * sharers + sharer;
        const auto more = load<float, 4>(
            p.pointers[C::sums], (image * C::parts + min(part, C::parts - 1)) * C::channels + channel);
        UNROLL for (int j = 0; j < 4; ++j) total[j] += part < C::parts ? more[j] : 0;
      }
      if (sharer > 0) store(squeezed, 4 * threadIdx.x, total);
    }
    if constexpr (sharers > 1) __syncthreads();
    if (sharer == 0) {
      UNROLL for (int other = 1; other < sharers; ++other) {
        const auto more = load<float, 4>(squeezed, other * C::channels + channel);
        UNROLL for (int j = 0; j < 4; ++j) total[j] += more[j];
      }
      typename C::Squeeze squeeze;
      squeeze.load(p, 0, channel);
      store(squeezed, channel, squeeze(p, total));
    }
    __syncthreads();

    UNROLL for (int i = 0; i < per_warp; ++i) {
      float sum = 0;
      UNROLL for (int j = 0; j < per_lane; ++j) sum =
          dot_pair<T>(first[i][j], squeezed + 2 * min(32 * j + lane(), pairs - 1), sum);
      UNROLL for (int gap = 16; gap > 0; gap /= 2) sum += shuffle_xor(sum, gap);
      const u32 unit = i * warps + threadIdx.x / 32;
      if (lane() == 0 && unit < C::hidden) hidden[unit] = hiddens[i](p, Vec<float, 1>{sum})[0];
    }
    __syncthreads();

    float sums[2] = {};
    UNROLL for (int j = 0; j < hidden_pairs; ++j) sums[j % 2] =
        dot_pair<T>(second[j], hidden + 2 * j, sums[j % 2]);
    if (output < C::outputs)
      store(p.pointers[C::output], image * C::outputs + output, gate(p, Vec<float, 1>{sums[0] + sums[1]}));
  }
}
