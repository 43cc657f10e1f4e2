#pragma once

#include "geometry.cuh"
#include "scalar.cuh"

// Pooling and depthwise convolution in any dtype: each thread takes a few channels of one output pixel.

enum class Combine { maximum, average, filter };

template <class C>
INLINE void window(const Params& p) {
  using G = typename C::Geometry;
  using T = typename C::Accumulator;
  constexpr int width = C::Epilogue::width;
  await_inputs();

  const Index i = (in_cache_order(p, blockIdx.x, gridDim.x) * C::threads + threadIdx.x) * width;
  if (i >= C::size) return;
  const Index output = i / C::features, feature = i % C::features;
  typename C::Epilogue epilogue;
  epilogue.load(p, output, feature);

  Vec<T, width> total;
  UNROLL for (int j = 0; j < width; ++j) total[j] = C::identity();
#pragma unroll(G::taps <= 25 ? G::taps : 4)
  for (u32 tap = 0; tap < G::taps; ++tap) {
    const Pixel pixel = input_pixel<G>(output, tap);
    typename C::Source source;
    source.load(p, pixel.index, feature / C::multiplier);
    auto values = source(p);
    if constexpr (C::combine_by == Combine::filter) {
      typename C::Filter filter;
      filter.load(p, tap, feature);
      const auto weights = filter(p);
      UNROLL for (int j = 0; j < width; ++j) values[j] *= weights[j];
    }
    UNROLL for (int j = 0; j < width; ++j) {
      total[j] = C::combine(total[j], pixel.inside ? values[j] : C::identity());
    }
  }
  if constexpr (C::combine_by == Combine::average) {
    UNROLL for (int j = 0; j < width; ++j) total[j] /= T(G::taps);
  }
  store(p.pointers[C::output], i, epilogue(p, total));
}
