#include "cpu/simd/eight_bit.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "cpu/simd/targets.h"
#include "ir/eight_bit.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/eight_bit.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h.
#include <hwy/cache_control.h>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfkiln::cpu::simd::HWY_NAMESPACE {
namespace {

using Sums = hn::Vec<decltype(ints)>;
constexpr hn::Repartition<std::int16_t, Floats> shorts;
constexpr Index panel = 2 * lanes;
constexpr int tile_rows = 6;

template <class Level>
HWY_INLINE Sums rounded(Vector x) {
  // The order of each comparison's operands sends NaN to zero.
  if constexpr (std::is_signed_v<Level>) x = hn::IfThenZeroElse(hn::IsNaN(x), x);
  return hn::NearestInt(
      lesser(greater(x, splat(std::numeric_limits<Level>::min())), splat(std::numeric_limits<Level>::max())));
}

template <class Level>
void quantize_rows(const Span* arguments, const Target& target) {
  const hn::Rebind<Level, Floats> few;
  const hn::Repartition<Level, Floats> many;
  const Span& span = arguments[0];
  const Index columns = target.columns;
  for (Index row = 0; row < target.rows; ++row) {
    const float* in = static_cast<const float*>(span.data) + row * span.pitch;
    Level* out = static_cast<Level*>(target.data) + row * target.pitch;
    Index column = 0;
    for (; span.step == 1 && column + 4 * lanes <= columns; column += 4 * lanes) {
      const auto part = [&](Index i) HWY_ATTR { return rounded<Level>(load(in + column + i * lanes)); };
      hn::StoreU(hn::OrderedDemote2To(many, hn::OrderedDemote2To(shorts, part(0), part(1)),
                                      hn::OrderedDemote2To(shorts, part(2), part(3))),
                 many, out + column);
    }
    for (; column < columns; column += lanes) {
      const Vector x = span.step == 0 ? splat(*in) : load(in + column, columns - column);
      store_as(few, hn::DemoteTo(few, rounded<Level>(x)), out + column, columns - column);
    }
  }
}

void signed_to_floats(const Span* arguments, const Target& target) {
  const hn::Rebind<std::int8_t, Floats> few;
  const Span& span = arguments[0];
  for (Index row = 0; row < target.rows; ++row) {
    const auto* in = static_cast<const std::int8_t*>(span.data) + row * span.pitch;
    float* out = static_cast<float*>(target.data) + row * target.pitch;
    for (Index column = 0, rest = target.columns; rest > 0; column += lanes, rest -= lanes) {
      const auto x = span.step == 0 ? hn::Set(few, *in) : load_as(few, in + column, rest);
      store(hn::ConvertTo(floats, hn::PromoteTo(ints, x)), out + column, rest);
    }
  }
}

template <class Level>
void widen_to_shorts(const Span& rows, const Target& target) {
  const hn::Rebind<Level, decltype(shorts)> bytes;
  const Index columns = target.columns;
  for (Index row = 0; row < target.rows; ++row) {
    const Level* in = static_cast<const Level*>(rows.data) + row * rows.pitch;
    auto* out = static_cast<std::int16_t*>(target.data) + row * target.pitch;
    Index column = 0;
    for (; column + 2 * lanes <= columns; column += 2 * lanes)
      hn::StoreU(hn::PromoteTo(shorts, hn::LoadU(bytes, in + column)), shorts, out + column);
    std::copy(in + column, in + columns, out + column);
  }
}

/// Rows of `a` times a stretch of one panel. Between stretches, `sums` holds integers.
struct Tile {
  const std::int16_t* a;
  const std::int16_t* b;
  float* sums;
  Index a_pitch, sums_pitch, pairs;
  bool is_first, converts;
};

template <int rows>
HWY_NOINLINE void multiply_tile(const Tile& tile) {
  const auto place = [&](int i) { return tile.sums + i / 2 * tile.sums_pitch + i % 2 * lanes; };
  Sums sums[2 * rows];
#pragma GCC unroll 12
  for (int i = 0; i < 2 * rows; ++i)
    sums[i] = tile.is_first ? hn::Zero(ints) : hn::BitCast(ints, load(place(i)));
  const std::int16_t* a = tile.a;
  const Index a_pitch = tile.a_pitch;
#pragma GCC unroll 2
  for (const std::int16_t *b = tile.b, *end = b + 2 * panel * tile.pairs; b != end; b += 2 * panel, a += 2) {
    const auto left = hn::LoadU(shorts, b), right = hn::LoadU(shorts, b + panel);
#pragma GCC unroll 6
    for (int r = 0; r < rows; ++r) {
      std::int32_t pair = 0;
      std::memcpy(&pair, a + r * a_pitch, sizeof(pair));
      const auto factor = hn::BitCast(shorts, hn::Set(ints, pair));
      sums[2 * r] = hn::Add(sums[2 * r], hn::WidenMulPairwiseAdd(ints, factor, left));
      sums[2 * r + 1] = hn::Add(sums[2 * r + 1], hn::WidenMulPairwiseAdd(ints, factor, right));
    }
  }
#pragma GCC unroll 12
  for (int i = 0; i < 2 * rows; ++i)
    store(tile.converts ? hn::ConvertTo(floats, sums[i]) : hn::BitCast(floats, sums[i]), place(i));
}

template <class Level>
void transform_tile(const std::byte* const* taps, Index count, std::int16_t* points, Index point_pitch) {
  using Shorts = hn::Vec<decltype(shorts)>;
  const hn::Rebind<Level, decltype(shorts)> bytes;
  const auto transform = [](Shorts* x, int step) HWY_ATTR {
    const Shorts a = x[0], b = x[step], c = x[2 * step], d = x[3 * step];
    x[0] = hn::Sub(a, c);
    x[step] = hn::Add(b, c);
    x[2 * step] = hn::Sub(c, b);
    x[3 * step] = hn::Sub(b, d);
  };
  for (Index channel = 0; channel < count; channel += 2 * lanes) {
    Shorts x[16];
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i)
      x[i] = hn::PromoteTo(shorts, hn::LoadU(bytes, reinterpret_cast<const Level*>(taps[i]) + channel));
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) i < 4 ? transform(x + 4 * i, 1) : transform(x + i - 4, 4);
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) hn::StoreU(x[i], shorts, points + i * point_pitch + channel);
  }
}

constexpr std::array tiles_by_rows{multiply_tile<1>, multiply_tile<2>, multiply_tile<3>,
                                   multiply_tile<4>, multiply_tile<5>, multiply_tile<tile_rows>};

}  // namespace

MapLoop find_quantize(DType to) {
  return to == DType::int8 ? quantize_rows<std::int8_t> : quantize_rows<std::uint8_t>;
}

MapLoop find_signed_to_floats() { return signed_to_floats; }

void widen_block(const Span& rows, bool is_signed, const Target& target) {
  is_signed ? widen_to_shorts<std::int8_t>(rows, target) : widen_to_shorts<std::uint8_t>(rows, target);
}

void transform_any_tile(const std::byte* const* taps, bool is_signed, Index count, std::int16_t* points,
                        Index point_pitch) {
  (is_signed ? transform_tile<std::int8_t> : transform_tile<std::uint8_t>)(taps, count, points, point_pitch);
}

void untransform_tile(const float* points, Index point_pitch, Index count, float* const* pixels) {
  const auto combine = [](Sums a, Sums b, Sums c, Sums d, int half) HWY_ATTR {
    return half == 0 ? hn::Add(hn::Add(a, b), c) : hn::Sub(hn::Sub(b, c), d);
  };
  for (Index feature = 0; feature < count; feature += lanes) {
    Sums m[16];
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) m[i] = hn::BitCast(ints, load(points + i * point_pitch + feature));
#pragma GCC unroll 4
    for (int pixel = 0; pixel < 4; ++pixel) {
      const auto row = [&](int i) HWY_ATTR { return combine(m[i], m[i + 1], m[i + 2], m[i + 3], pixel % 2); };
      const Sums fourfold = combine(row(0), row(4), row(8), row(12), pixel / 2);
      store(hn::ConvertTo(floats, hn::ShiftRight<2>(fourfold)), pixels[pixel] + feature);
    }
  }
}

Index get_pair_panel_width() { return panel; }

void multiply_pair_matrices(const PairProduct& product) {
  // A stretch of a panel stays in the L1 cache while all the rows pass over it.
  constexpr Index pair_bytes = panel * sizeof(std::int32_t), cache_line = 64;
  const Index stretch = even_piece(product.pairs, 16384 / pair_bytes);
  const Index height = even_piece(product.rows, tile_rows);
  const Index fetched = round_up(ceil_div(stretch * pair_bytes, ceil_div(product.rows, height)), cache_line);
  const std::int16_t* b = product.b;
  for (Index column = 0; column < product.columns; column += panel) {
    for (Index first = 0; first < product.pairs; first += stretch) {
      const Index pairs = std::min(stretch, product.pairs - first);
      Tile tile{product.a + 2 * first,
                b,
                product.sums + column,
                product.a_pitch,
                product.sums_pitch,
                pairs,
                first == 0,
                first + pairs == product.pairs && !product.keeps_integers};
      b += 2 * panel * pairs;
      // Weights are read from memory once, so each tile fetches its share of the next stretch.
      const char* next = reinterpret_cast<const char*>(b);
      for (Index row = 0; row < product.rows; row += height) {
        for (const char* end = next + fetched; next != end; next += cache_line)
          __builtin_prefetch(next, 0, 2);
        tiles_by_rows[std::min(height, product.rows - row) - 1](tile);
        tile.a += height * product.a_pitch;
        tile.sums += height * product.sums_pitch;
      }
    }
  }
}

}  // namespace tfkiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfkiln::cpu::simd {
namespace {

/// No processor computes in float8, which the CPU only simulates.
template <class From, class To, To (*convert)(From)>
void convert_rows(const Span* arguments, const Target& target) {
  const Span& span = arguments[0];
  for (Index row = 0; row < target.rows; ++row) {
    const From* in = static_cast<const From*>(span.data) + row * span.pitch;
    To* out = static_cast<To*>(target.data) + row * target.pitch;
    for (Index column = 0; column < target.columns; ++column) out[column] = convert(in[column * span.step]);
  }
}

}  // namespace

HWY_EXPORT(find_quantize);
HWY_EXPORT(find_signed_to_floats);
HWY_EXPORT(widen_block);
HWY_EXPORT(transform_any_tile);
HWY_EXPORT(untransform_tile);
HWY_EXPORT(get_pair_panel_width);
HWY_EXPORT(multiply_pair_matrices);

MapLoop quantize_loop(DType to) {
  if (to == DType::float8) return convert_rows<float, std::uint8_t, ir::to_float8>;
  return HWY_DYNAMIC_DISPATCH(find_quantize)(to);
}

MapLoop widen_loop(DType from, DType to) {
  if (to != DType::float32) return nullptr;
  if (from == DType::float8) return convert_rows<std::uint8_t, float, ir::from_float8>;
  return from == DType::int8 ? HWY_DYNAMIC_DISPATCH(find_signed_to_floats)() : nullptr;
}

void widen_rows(const Span& rows, bool is_signed, const Target& target) {
  HWY_DYNAMIC_DISPATCH(widen_block)(rows, is_signed, target);
}

void transform_bytes(const std::byte* const* taps, bool is_signed, Index count, std::int16_t* points,
                     Index point_pitch) {
  HWY_DYNAMIC_DISPATCH(transform_any_tile)(taps, is_signed, count, points, point_pitch);
}

void untransform_sums(const float* points, Index point_pitch, Index count, float* const* pixels) {
  HWY_DYNAMIC_DISPATCH(untransform_tile)(points, point_pitch, count, pixels);
}

Index pair_panel_width() { return HWY_DYNAMIC_DISPATCH(get_pair_panel_width)(); }
void multiply_pairs(const PairProduct& product) { HWY_DYNAMIC_DISPATCH(multiply_pair_matrices)(product); }

}  // namespace tfkiln::cpu::simd
#endif
