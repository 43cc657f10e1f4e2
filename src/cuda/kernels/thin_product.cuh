#pragma once

#include "geometry.cuh"
#include "scalar.cuh"

// A Dot or Conv of few features or little depth, too thin to fill a tile: each thread sums `reach`
// neighbouring features of one row. Entries and groups are as in scalar_product.cuh.

template <class C>
INLINE void thin_product(const Params& p) {
  using T = typename C::Accumulator;
  constexpr int reach = C::Epilogue::width, stretch = C::Source::width;
  await_inputs();
  const Index i = (Index{blockIdx.x} * C::threads + threadIdx.x) * reach;
  if (i >= C::size) return;
  const Index row = i / C::features, feature = i % C::features;
  const Index group = C::grouped ? feature / C::n : 0, entry = C::grouped ? 0 : row / C::m;
  typename C::Epilogue epilogue;
  epilogue.load(p, row, feature);
  Vec<T, reach> sums = {};
#pragma unroll(C::unrolled)
  for (Index k = 0; k < C::k; k += stretch) {
    const Pixel pixel = input_pixel<typename C::Geometry>(row, k / C::channels);
    typename C::Source source;
    source.load(p, pixel.index, group * C::channels + k % C::channels);
    const auto values = source(p);
    UNROLL for (int d = 0; d < stretch; ++d) {
      typename C::Filter filter;
      filter.load(p, entry * C::k + k + d, feature);
      const auto weights = filter(p);
      UNROLL for (int j = 0; j < reach; ++j) sums[j] += (pixel.inside ? values[d] : T(0)) * weights[j];
    }
  }
  store(p.pointers[C::output], i, epilogue(p, sums));
}
