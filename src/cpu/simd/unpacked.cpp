// Products whose right operand is not packed into panels beforehand.

#include <algorithm>

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/unpacked.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h.
#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfkiln::cpu::simd::HWY_NAMESPACE {
namespace {

/// Some rows of `a` times a stretch of at most two vectors of columns of `b`.
template <class T>
struct Patch {
  const T* a;
  const T* b;
  T* c;
  Index a_pitch, b_pitch, c_pitch, depth;
  bool adds_to_c;
};

/// With two vectors both are whole, and a single one has `columns` lanes.
template <class T, int rows, int vectors>
HWY_INLINE void multiply_patch(const Patch<T>& patch, Index row, Index columns) {
  const Tag<T> tag;
  const Index count = vectors == 1 ? columns : lanes_of<T>;
  T* c = patch.c + row * patch.c_pitch;
  const auto place = [&](int i) { return c + i / vectors * patch.c_pitch + i % vectors * lanes_of<T>; };
  Vec<T> sums[rows * vectors];
#pragma GCC unroll 12
  for (int i = 0; i < rows * vectors; ++i)
    sums[i] = patch.adds_to_c ? load_as(tag, place(i), count) : hn::Zero(tag);
  const T* a = patch.a + row * patch.a_pitch;
  const T* b = patch.b;
#pragma GCC unroll 2
  for (const T* const end = a + patch.depth; a < end; ++a, b += patch.b_pitch) {
    Vec<T> terms[vectors];
#pragma GCC unroll 2
    for (int v = 0; v < vectors; ++v) terms[v] = load_as(tag, b + v * lanes_of<T>, count);
#pragma GCC unroll 12
    for (int i = 0; i < rows * vectors; ++i)
      sums[i] = hn::MulAdd(hn::Set(tag, a[i / vectors * patch.a_pitch]), terms[i % vectors], sums[i]);
  }
#pragma GCC unroll 12
  for (int i = 0; i < rows * vectors; ++i) store_as(tag, sums[i], place(i), count);
}

/// `strips` side by side, which are whole unless there is just one.
template <class T, int vectors>
HWY_NOINLINE void multiply_strips(const Patch<T>& shared, Index rows, Index strips, Index columns) {
  for (Patch<T> patch = shared; strips > 0; --strips, patch.b += columns, patch.c += columns) {
    Index row = 0;
    // Eight rows are two fours, since a tile of two wastes time.
    for (; row + 6 <= rows && row + 8 != rows; row += 6) multiply_patch<T, 6, vectors>(patch, row, columns);
    for (; row + 4 <= rows; row += 4) multiply_patch<T, 4, vectors>(patch, row, columns);
    for (; row < rows; ++row) multiply_patch<T, 1, vectors>(patch, row, columns);
  }
}

template <class T>
void copy_stretch(const UnpackedProduct& product, const T* from, Index depth, Index columns, T* to) {
  constexpr Index width = 2 * lanes_of<T>;
  for (Index k = 0; k < depth; ++k, from += product.b_pitch, to += width) {
    if (product.b_step == 1 && columns == width) {
      hwy::CopyBytes<width * sizeof(T)>(from, to);
    } else {
      for (Index i = 0; i < columns; ++i) to[i] = from[i * product.b_step];
    }
  }
}

template <class T>
void multiply_unpacked(const UnpackedProduct& product) {
  constexpr Index width = 2 * lanes_of<T>;
  constexpr Index copied_depth = 256;
  constexpr Index resident_elements = 4096;
  // A large `b` is copied a stretch at a time if many rows read it, and otherwise streamed along a few rows.
  const bool is_small = product.depth * product.b_pitch <= resident_elements;
  const bool copies = product.b_step != 1 || (!is_small && product.rows > 18);
  const Index stretch = copies || is_small ? copied_depth : 8;
  const Index span = copies ? width : product.columns;
  alignas(64) T copy[copied_depth * width];
  for (Index start = 0; start < product.depth; start += stretch) {
    for (Index column = 0; column < product.columns; column += span) {
      const Index columns = std::min(span, product.columns - column);
      Patch<T> patch{static_cast<const T*>(product.a) + start,
                     static_cast<const T*>(product.b) + start * product.b_pitch + column * product.b_step,
                     static_cast<T*>(product.c) + column,
                     product.a_pitch,
                     product.b_pitch,
                     product.c_pitch,
                     std::min(stretch, product.depth - start),
                     start > 0};
      if (copies) {
        copy_stretch(product, patch.b, patch.depth, columns, copy);
        patch.b = copy;
        patch.b_pitch = width;
      }
      multiply_strips<T, 2>(patch, product.rows, columns / width, width);
      patch.b += columns / width * width;
      patch.c += columns / width * width;
      for (Index rest = columns % width; rest > 0; rest -= lanes_of<T>) {
        multiply_strips<T, 1>(patch, product.rows, 1, rest);
        patch.b += lanes_of<T>;
        patch.c += lanes_of<T>;
      }
    }
  }
}

template <int features, int vectors>
void convolve_features(const Planes& planes, Index first) {
  const Index end = (planes.rows - 1) * planes.pitch + planes.columns;
  for (Index position = 0; position < end; position += vectors * lanes) {
    if (position % planes.pitch >= planes.columns) position = round_up(position, planes.pitch);
    Vector sums[features * vectors];
#pragma GCC unroll 12
    for (int i = 0; i < features * vectors; ++i)
      sums[i] = splat(planes.bias == nullptr ? 0 : planes.bias[first + i / vectors]);
    const float* weights = planes.weights + first;
    const float* input = planes.input + position;
    for (Index k = 0; k < planes.depth; ++k, weights += planes.features) {
      Vector pixels[vectors];
#pragma GCC unroll 6
      for (int v = 0; v < vectors; ++v) pixels[v] = load(input + planes.offsets[k] + v * lanes);
#pragma GCC unroll 12
      for (int i = 0; i < features * vectors; ++i)
        sums[i] = hn::MulAdd(splat(weights[i / vectors]), pixels[i % vectors], sums[i]);
    }
#pragma GCC unroll 12
    for (int i = 0; i < features * vectors; ++i)
      store(sums[i],
            planes.output + (first + i / vectors) * planes.output_size + position + i % vectors * lanes);
  }
}

}  // namespace

UnpackedLoop find_unpacked(DType dtype) {
  if (dtype == DType::float32) return multiply_unpacked<float>;
  if (dtype == DType::float64) return multiply_unpacked<double>;
  return dtype == DType::int32 ? multiply_unpacked<std::int32_t> : multiply_unpacked<std::int64_t>;
}

void run_convolve_planes(const Planes& planes) {
  constexpr std::array by_features{convolve_features<1, 6>, convolve_features<2, 4>, convolve_features<3, 3>,
                                   convolve_features<4, 3>};
  const Index together = even_piece(planes.features, by_features.size());
  for (Index first = 0; first < planes.features; first += together)
    by_features[std::min(together, planes.features - first) - 1](planes, first);
}

void run_finish(float* results, Index count, const Finish& finish) {
  for (Index i = 0; i < count; i += lanes)
    finish_and_store(load(results + i, count - i), finish, results, i, i, count - i);
}

}  // namespace tfkiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfkiln::cpu::simd {

HWY_EXPORT(find_unpacked);
HWY_EXPORT(run_convolve_planes);
HWY_EXPORT(run_finish);

UnpackedLoop unpacked_product(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_unpacked)(dtype); }
void convolve_planes(const Planes& planes) { HWY_DYNAMIC_DISPATCH(run_convolve_planes)(planes); }
void finish_row(float* results, Index count, const Finish& finish) {
  HWY_DYNAMIC_DISPATCH(run_finish)(results, count, finish);
}

}  // namespace tfkiln::cpu::simd
#endif
