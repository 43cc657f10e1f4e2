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

/// A few rows of `a` times a stretch of one panel.
struct Tile {
  const float* a;
  const float* b;
  float* c;
  Index a_pitch, c_pitch, columns, depth;
  /// Adds to what earlier stretches left in `c`.
  bool resumes;
  Finish finish;
  /// Weights are read from memory once, so each tile fetches its share of the next stretch as it computes.
  const char* prefetch;
  Index prefetch_step;
};

template <int rows, int vectors>
HWY_INLINE void accumulate(Vector (&sums)[rows][vectors], const float* a, Index a_pitch, const float* b) {
  Vector weights[vectors];
#pragma GCC unroll 2
  for (int v = 0; v < vectors; ++v) weights[v] = load(b + v * lanes);
#pragma GCC unroll 6
  for (int r = 0; r < rows; ++r) {
    const Vector factor = splat(a[r * a_pitch]);
#pragma GCC unroll 2
    for (int v = 0; v < vectors; ++v) sums[r][v] = hn::MulAdd(factor, weights[v], sums[r][v]);
  }
}

template <int rows, int vectors, bool is_whole>
HWY_NOINLINE void multiply_tile(const Tile& tile) {
  // With few rows, alternate steps go to separate sums, to hide the latency of a multiply-add.
  constexpr int sets = rows * vectors <= 4 ? 2 : 1;
  const auto count = [&](int v) { return is_whole || v + 1 < vectors ? lanes : tile.columns - v * lanes; };
  Vector sums[sets][rows][vectors];
#pragma GCC unroll 12
  for (int i = 0; i < sets * rows * vectors; ++i)
    sums[i / (rows * vectors)][i / vectors % rows][i % vectors] = splat(0);

  const float* a = tile.a;
  const float* b = tile.b;
  const char* prefetch = tile.prefetch;
  const Index a_pitch = tile.a_pitch;
  for (Index left = tile.depth / unrolled_depth; left > 0; --left) {
    __builtin_prefetch(prefetch, 0, 2);
    prefetch += tile.prefetch_step;
#pragma GCC unroll 4
    for (int k = 0; k < unrolled_depth; ++k) accumulate(sums[k % sets], a + k, a_pitch, b + k * panel);
    a += unrolled_depth;
    b += unrolled_depth * panel;
  }
  for (Index k = 0; k < tile.depth % unrolled_depth; ++k) accumulate(sums[0], a + k, a_pitch, b + k * panel);

  const Finish finish = tile.finish;
  const bool resumes = tile.resumes;
  float* c = tile.c;
  const Index c_pitch = tile.c_pitch;
#pragma GCC unroll 12
  for (int i = 0; i < rows * vectors; ++i) {
    const int r = i / vectors;
    const int v = i % vectors;
    const Index offset = r * c_pitch + v * lanes;
    Vector sum = sets == 1 ? sums[0][r][v] : hn::Add(sums[0][r][v], sums[sets - 1][r][v]);
    if (resumes) sum = hn::Add(sum, load(c + offset, count(v)));
    finish_and_store(sum, finish, c, offset, v * lanes, count(v));
  }
}

using TileFunction = void (*)(const Tile&);

template <int vectors, bool is_whole>
constexpr std::array<TileFunction, product_rows> by_rows = {
    multiply_tile<1, vectors, is_whole>, multiply_tile<2, vectors, is_whole>,
    multiply_tile<3, vectors, is_whole>, multiply_tile<4, vectors, is_whole>,
    multiply_tile<5, vectors, is_whole>, multiply_tile<6, vectors, is_whole>};

/// Runs `tile` down all the rows, in tiles of nearly equal height.
void multiply_panel(Tile tile, Index rows) {
  const auto& functions = tile.columns == panel  ? by_rows<2, true>
                          : tile.columns > lanes ? by_rows<2, false>
                                                 : by_rows<1, false>;
  const Index tiles = ceil_div(rows, product_rows);
  const Index shortest = rows / tiles;
  const Index taller = rows % tiles;
  constexpr Index cache_line = 64;
  tile.prefetch_step = std::min(cache_line, ceil_div(unrolled_depth * panel * sizeof(float), tiles));
  for (Index number = 0; number < tiles; ++number) {
    const Index height = shortest + (number < taller ? 1 : 0);
    functions[height - 1](tile);
    tile.a += height * tile.a_pitch;
    tile.c += height * tile.c_pitch;
    tile.finish = tile.finish.at(height, 0, tile.c_pitch);
    tile.prefetch += tile.depth / unrolled_depth * tile.prefetch_step;
  }
}

}  // namespace

Index get_panel_width() { return panel; }

void multiply_matrices(const Product& product) {
  // A stretch of `a` stays in the L2 cache while the panels pass.
  constexpr Index resident_floats = 56 * 1024;
  const Index stretch =
      even_piece(product.depth, std::max<Index>(256, resident_floats / product.rows), unrolled_depth);
  for (Index start = 0; start < product.depth; start += stretch) {
    const Index depth = std::min(stretch, product.depth - start);
    const bool is_last = start + depth == product.depth;
    for (Index column = 0; column < product.columns; column += panel) {
      const float* b = product.b + column * product.depth + start * panel;
      const float* next = column + panel < product.columns ? b + product.depth * panel
                          : is_last                        ? b + depth * panel
                                                           : product.b + (start + depth) * panel;
      multiply_panel({.a = product.a + start,
                      .b = b,
                      .c = product.c + column,
                      .a_pitch = product.a_pitch,
                      .c_pitch = product.c_pitch,
                      .columns = std::min(panel, product.columns - column),
                      .depth = depth,
                      .resumes = start > 0,
                      .finish = is_last ? product.finish.at(0, column, product.c_pitch) : Finish{},
                      .prefetch = reinterpret_cast<const char*>(next)},
                     product.rows);
    }
  }
}

}  // namespace tfkiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfkiln::cpu::simd {

HWY_EXPORT(get_panel_width);
HWY_EXPORT(multiply_matrices);

Index panel_width() { return HWY_DYNAMIC_DISPATCH(get_panel_width)(); }
void multiply(const Product& product) { HWY_DYNAMIC_DISPATCH(multiply_matrices)(product); }

}  // namespace tfkiln::cpu::simd
#endif
