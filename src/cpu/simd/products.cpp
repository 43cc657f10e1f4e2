#include <algorithm>

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/products.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h.
#include <hwy/cache_control.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfkiln::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr Index panel = 2 * lanes;
constexpr Index unrolled_depth = 4;

/// Tiles of equal height, one below the other: rows of `a` times a stretch of one panel.
struct Tiles {
  const float* a;
  const float* b;
  float* c;
  Index a_pitch, c_pitch, columns, depth;
  /// A stretch after the first has `c` itself as its residual.
  Finish finish;
  /// Weights are read from memory once, so each tile fetches its share of the next stretch as it computes.
  const char* prefetch;
  Index prefetch_step;
};

template <int rows, int vectors>
HWY_INLINE void accumulate(Vector (&sums)[rows * vectors], const float* a, Index a_pitch, const float* b) {
  Vector weights[vectors];
#pragma GCC unroll 2
  for (int v = 0; v < vectors; ++v) weights[v] = load(b + v * lanes);
#pragma GCC unroll 6
  for (int r = 0; r < rows; ++r) {
    const Vector factor = splat(a[r * a_pitch]);
#pragma GCC unroll 2
    for (int v = 0; v < vectors; ++v)
      sums[r * vectors + v] = hn::MulAdd(factor, weights[v], sums[r * vectors + v]);
  }
}

/// Computes `count` tiles, and leaves `tiles` at the next.
template <int rows, int vectors, bool is_whole>
HWY_NOINLINE void multiply_tiles(Tiles& tiles, Index count) {
  constexpr int size = rows * vectors;
  // With few rows, alternate steps go to separate sums, to hide the latency of a multiply-add.
  constexpr int sets = size <= 4 ? 2 : 1;
  const Index last_lanes = is_whole ? lanes : tiles.columns - (vectors - 1) * lanes;
  const auto filled = [&](int i) { return i % vectors + 1 < vectors ? lanes : last_lanes; };
  const Index a_pitch = tiles.a_pitch;
  const Index c_pitch = tiles.c_pitch;
  const auto place = [&](int i) { return i / vectors * c_pitch + i % vectors * lanes; };
  const bool clamps = tiles.finish.clamps();
  for (; count > 0; --count) {
    float* c = tiles.c;
    const float* residual = tiles.finish.residual;
    Vector sums[sets][size];
#pragma GCC unroll 12
    for (int i = 0; i < size; ++i) {
      sums[sets - 1][i] = splat(0);
      sums[0][i] = i >= vectors                   ? sums[0][i % vectors]
                   : tiles.finish.bias == nullptr ? splat(0)
                                                  : load(tiles.finish.bias + place(i), filled(i));
      if (i % vectors == 0) __builtin_prefetch((residual == nullptr ? c : residual) + place(i));
    }

    const float* a = tiles.a;
    const float* b = tiles.b;
    const float* const b_end = b + tiles.depth * panel;
    const char* prefetch = tiles.prefetch;
    for (; b + unrolled_depth * panel <= b_end; a += unrolled_depth, b += unrolled_depth * panel) {
      __builtin_prefetch(prefetch, 0, 2);
      prefetch += tiles.prefetch_step;
#pragma GCC unroll 4
      for (int k = 0; k < unrolled_depth; ++k)
        accumulate<rows, vectors>(sums[k % sets], a + k, a_pitch, b + k * panel);
    }
    for (; b < b_end; ++a, b += panel) accumulate<rows, vectors>(sums[0], a, a_pitch, b);

#pragma GCC unroll 4
    for (int i = 0; i < size * (sets - 1); ++i) sums[0][i] = hn::Add(sums[0][i], sums[sets - 1][i]);
    if (residual != nullptr) {
#pragma GCC unroll 12
      for (int i = 0; i < size; ++i) sums[0][i] = hn::Add(sums[0][i], load(residual + place(i), filled(i)));
      tiles.finish.residual += rows * c_pitch;
    }
    if (clamps) {
#pragma GCC unroll 12
      for (Vector& sum : sums[0]) sum = clamp(sum, tiles.finish.low, tiles.finish.high);
    }
#pragma GCC unroll 12
    for (int i = 0; i < size; ++i) store(sums[0][i], c + place(i), filled(i));
    tiles.a += rows * a_pitch;
    tiles.c += rows * c_pitch;
    tiles.prefetch = prefetch;
  }
}

template <int vectors, bool is_whole>
constexpr std::array<void (*)(Tiles&, Index), product_rows> by_rows = {
    multiply_tiles<1, vectors, is_whole>, multiply_tiles<2, vectors, is_whole>,
    multiply_tiles<3, vectors, is_whole>, multiply_tiles<4, vectors, is_whole>,
    multiply_tiles<5, vectors, is_whole>, multiply_tiles<6, vectors, is_whole>};

/// Tiles differ in height by one row at most, since a short one wastes time.
struct Heights {
  explicit Heights(Index rows)
      : count(ceil_div(rows, product_rows)), height(rows / count), taller(rows % count) {}

  void multiply(const std::array<void (*)(Tiles&, Index), product_rows>& functions, Tiles& tiles) const {
    if (taller > 0) functions[height](tiles, taller);
    functions[height - 1](tiles, count - taller);
  }

  Index count, height, taller;
};

constexpr Index chunk = std::min<Index>(64, 1024 / panel);
/// An odd number of cache lines, so that the points fall into different cache sets.
constexpr Index filter_pitch = chunk * panel + 16;
/// The points 0, 1, -1, 2, -2 and infinity, in the pairs that share work.
constexpr std::array<std::array<Index, 2>, 3> point_pairs{{{0, 5}, {1, 2}, {3, 4}}};

/// The polynomial with three coefficients at a pair of points.
template <int pair>
HWY_INLINE std::array<Vector, 2> evaluate(Vector low, Vector middle, Vector high) {
  if constexpr (pair == 0) return {low, high};
  if constexpr (pair == 1) return {hn::Add(hn::Add(low, high), middle), hn::Sub(hn::Add(low, high), middle)};
  const Vector even = hn::MulAdd(high, splat(4), low);
  return {hn::MulAdd(middle, splat(2), even), hn::NegMulAdd(middle, splat(2), even)};
}

template <int pair>
HWY_INLINE void store_pair(Vector left, Vector middle, Vector right, float* row) {
  const std::array values = evaluate<pair>(left, middle, right);
  store(values[0], row + point_pairs[pair][0] * filter_pitch);
  store(values[1], row + point_pairs[pair][1] * filter_pitch);
}

/// A pair of rows of six points, for `depth` channels.
template <int pair>
void transform_filter(const float* filter, Index tap_pitch, Index depth, float* points) {
  for (Index i = 0; i < depth * panel; i += panel) {
    std::array<Vector, 2> columns[2][3];
#pragma GCC unroll 6
    for (int j = 0; j < 6; ++j) {
      const float* top = filter + j / 2 * tap_pitch + i + j % 2 * lanes;
      columns[j % 2][j / 2] = evaluate<pair>(load(top), load(top + 3 * tap_pitch), load(top + 6 * tap_pitch));
    }
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) {
      const auto& [left, middle, right] = columns[j % 2];
      float* row = points + j / 2 * 6 * filter_pitch + i + j % 2 * lanes;
      store_pair<0>(left[j / 2], middle[j / 2], right[j / 2], row);
      store_pair<1>(left[j / 2], middle[j / 2], right[j / 2], row);
      store_pair<2>(left[j / 2], middle[j / 2], right[j / 2], row);
    }
  }
}

}  // namespace

Index get_winograd_chunk() { return chunk; }

void multiply_points(const WinogradProducts& products) {
  constexpr std::array by_pair{transform_filter<0>, transform_filter<1>, transform_filter<2>};
  alignas(64) float transformed[12 * filter_pitch];
  const Heights heights(products.tiles);
  const Index tap_pitch = products.channels * panel;
  const Index prefetch_step = ceil_div(panel * sizeof(float), heights.count);
  const float* inputs = products.inputs;
  for (Index start = 0; start < products.channels;
       start += chunk, inputs += winograd_points * products.input_pitch) {
    const Index depth = std::min(chunk, products.channels - start);
    const float* filter = products.filter + start * panel;
    const float* next =
        start + depth < products.channels ? filter + chunk * panel : products.filter + 9 * tap_pitch;
    for (Index turn = 0; turn < winograd_points; ++turn) {
      if (turn % 12 == 0) by_pair[turn / 12](filter, tap_pitch, depth, transformed);
      const Index point = point_pairs[turn / 12][turn / 6 % 2] * 6 + turn % 6;
      float* sums = products.sums + point * products.sum_pitch;
      // Each turn fetches a quarter of one tap.
      const float* share = next + turn / 4 * tap_pitch + turn % 4 * depth * panel / 4;
      Tiles tiles{.a = inputs + point * products.input_pitch,
                  .b = transformed + turn % 12 * filter_pitch,
                  .c = sums,
                  .a_pitch = chunk,
                  .c_pitch = panel,
                  .columns = panel,
                  .depth = depth,
                  .finish = {.residual = start == 0 ? nullptr : sums},
                  .prefetch = reinterpret_cast<const char*>(share),
                  .prefetch_step = prefetch_step};
      heights.multiply(by_rows<2, true>, tiles);
    }
  }
}

void transpose_block(const float* from, Index from_pitch, float* to, Index to_pitch, Index rows,
                     Index columns) {
  constexpr Index side = 4;
  const hn::FixedTag<float, side> quad;
  const Index whole_rows = rows / side * side;
  const Index whole_columns = columns / side * side;
  for (Index column = 0; column < whole_columns; column += side) {
    for (Index row = 0; row < whole_rows; row += side) {
      const auto line = [&](Index i)
                            HWY_ATTR { return hn::LoadU(quad, from + (column + i) * from_pitch + row); };
      const auto low_even = hn::InterleaveLower(quad, line(0), line(2));
      const auto low_odd = hn::InterleaveLower(quad, line(1), line(3));
      const auto high_even = hn::InterleaveUpper(quad, line(0), line(2));
      const auto high_odd = hn::InterleaveUpper(quad, line(1), line(3));
      float* corner = to + row * to_pitch + column;
      hn::StoreU(hn::InterleaveLower(quad, low_even, low_odd), quad, corner);
      hn::StoreU(hn::InterleaveUpper(quad, low_even, low_odd), quad, corner + to_pitch);
      hn::StoreU(hn::InterleaveLower(quad, high_even, high_odd), quad, corner + 2 * to_pitch);
      hn::StoreU(hn::InterleaveUpper(quad, high_even, high_odd), quad, corner + 3 * to_pitch);
    }
  }
  for (Index row = whole_columns == columns ? whole_rows : 0; row < rows; ++row) {
    for (Index column = row < whole_rows ? whole_columns : 0; column < columns; ++column) {
      to[row * to_pitch + column] = from[column * from_pitch + row];
    }
  }
}

Index get_panel_width() { return panel; }

void multiply_matrices(const Product& product) {
  // A stretch of `a` stays in the L2 cache while the panels pass.
  constexpr Index resident_floats = 96 * 1024;
  const Index stretch = even_piece(product.depth, std::max<Index>(128, resident_floats / product.rows), 16);
  const Heights heights(product.rows);
  constexpr Index cache_line = 64;
  const Index prefetch_step =
      std::min(cache_line, ceil_div(unrolled_depth * panel * sizeof(float), heights.count));
  for (Index start = 0; start < product.depth; start += stretch) {
    const Index depth = std::min(stretch, product.depth - start);
    const bool is_last = start + depth == product.depth;
    Finish finish = is_last ? product.finish : Finish{};
    finish.bias = start == 0 ? product.finish.bias : nullptr;
    finish.residual = start == 0 ? product.finish.residual : product.c;
    for (Index column = 0; column < product.columns; column += panel) {
      const float* b = product.b + column * product.depth + start * panel;
      const float* next = column + panel < product.columns ? b + product.depth * panel
                          : is_last                        ? b + depth * panel
                                                           : product.b + (start + depth) * panel;
      Tiles tiles{.a = product.a + start,
                  .b = b,
                  .c = product.c + column,
                  .a_pitch = product.a_pitch,
                  .c_pitch = product.c_pitch,
                  .columns = std::min(panel, product.columns - column),
                  .depth = depth,
                  .finish = finish.at(0, column, product.c_pitch),
                  .prefetch = reinterpret_cast<const char*>(next),
                  .prefetch_step = prefetch_step};
      const auto& functions = tiles.columns == panel  ? by_rows<2, true>
                              : tiles.columns > lanes ? by_rows<2, false>
                                                      : by_rows<1, false>;
      heights.multiply(functions, tiles);
    }
  }
}

}  // namespace tfkiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfkiln::cpu::simd {

HWY_EXPORT(transpose_block);
HWY_EXPORT(get_panel_width);
HWY_EXPORT(multiply_matrices);
HWY_EXPORT(get_winograd_chunk);
HWY_EXPORT(multiply_points);

void transpose(const void* from, Index from_pitch, const Target& to) {
  HWY_DYNAMIC_DISPATCH(transpose_block)(static_cast<const float*>(from), from_pitch,
                                        static_cast<float*>(to.data), to.pitch, to.rows, to.columns);
}

Index panel_width() { return HWY_DYNAMIC_DISPATCH(get_panel_width)(); }
void multiply(const Product& product) { HWY_DYNAMIC_DISPATCH(multiply_matrices)(product); }
Index winograd_chunk() { return HWY_DYNAMIC_DISPATCH(get_winograd_chunk)(); }
void winograd_multiply(const WinogradProducts& products) { HWY_DYNAMIC_DISPATCH(multiply_points)(products); }

}  // namespace tfkiln::cpu::simd
#endif
