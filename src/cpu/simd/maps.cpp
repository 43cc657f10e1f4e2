#include <cmath>

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/maps.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h.
#include <hwy/contrib/math/math-inl.h>

#include "cpu/simd/vectors-inl.h"

#undef TFKILN_INLINE_LAMBDA
#define TFKILN_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace tfkiln::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

using Spread = std::array<float, lanes>;

/// One row of a Span. A repeated element is spread over a vector in memory, so that both kinds load alike.
class Row {
 public:
  HWY_INLINE Row(const Span& span, Index row, Spread& spread)
      : data_(static_cast<const float*>(span.data) + row * span.pitch), mask_(-span.step) {
    if (span.step != 0) return;
    store(splat(*data_), spread.data());
    data_ = spread.data();
  }

  HWY_INLINE Vector at(Index column, Index count = lanes) const {
    return load(data_ + (column & mask_), count);
  }

 private:
  const float* data_;
  Index mask_;
};

/// Calls `visit(column, count)` for each vector of a row; `count` is a constant for the whole ones.
template <class Visit>
HWY_INLINE void for_each_vector(Index columns, const Visit& visit) {
  Index column = 0;
  for (; column + lanes <= columns; column += lanes) visit(column, lanes);
  if (column < columns) visit(column, columns - column);
}

/// Stores `compute(column, count)` along a row. Several vectors at once hide the latency of a long function.
template <class Compute>
HWY_INLINE void fill_row(float* out, Index columns, const Compute& compute) {
  constexpr int together = 4;
  Index column = 0;
  for (; column + together * lanes <= columns; column += together * lanes) {
    Vector values[together];
#pragma GCC unroll 4
    for (int i = 0; i < together; ++i) values[i] = compute(column + i * lanes, lanes);
#pragma GCC unroll 4
    for (int i = 0; i < together; ++i) store(values[i], out + column + i * lanes);
  }
  for (; column < columns; column += lanes)
    store(compute(column, columns - column), out + column, columns - column);
}

template <Vector (*function)(Vector)>
void unary(const Span* arguments, const Target& target) {
  std::array<Spread, 3> spread;
  for (Index row = 0; row < target.rows; ++row) {
    const Row a(arguments[0], row, spread[0]);
    float* out = static_cast<float*>(target.data) + row * target.pitch;
    fill_row(out, target.columns,
             [&](Index column, Index count) TFKILN_INLINE_LAMBDA { return function(a.at(column, count)); });
  }
}

template <Vector (*function)(Vector, Vector)>
void binary(const Span* arguments, const Target& target) {
  std::array<Spread, 3> spread;
  for (Index row = 0; row < target.rows; ++row) {
    const Row a(arguments[0], row, spread[0]);
    const Row b(arguments[1], row, spread[1]);
    float* out = static_cast<float*>(target.data) + row * target.pitch;
    fill_row(out, target.columns, [&](Index column, Index count) TFKILN_INLINE_LAMBDA {
      return function(a.at(column, count), b.at(column, count));
    });
  }
}

void multiply_then_add(const Span* arguments, const Target& target) {
  std::array<Spread, 3> spread;
  for (Index row = 0; row < target.rows; ++row) {
    const Row a(arguments[0], row, spread[0]);
    const Row b(arguments[1], row, spread[1]);
    const Row c(arguments[2], row, spread[2]);
    float* out = static_cast<float*>(target.data) + row * target.pitch;
    fill_row(out, target.columns, [&](Index column, Index count) TFKILN_INLINE_LAMBDA {
      return hn::Add(hn::Mul(a.at(column, count), b.at(column, count)), c.at(column, count));
    });
  }
}

using Bytes = hn::Rebind<std::uint8_t, Floats>;
using Mask = hn::Mask<Floats>;

template <Mask (*function)(Vector, Vector)>
void compare(const Span* arguments, const Target& target) {
  std::array<Spread, 3> spread;
  for (Index row = 0; row < target.rows; ++row) {
    const Row a(arguments[0], row, spread[0]);
    const Row b(arguments[1], row, spread[1]);
    auto* out = static_cast<std::uint8_t*>(target.data) + row * target.pitch;
    for_each_vector(target.columns, [&](Index column, Index count) TFKILN_INLINE_LAMBDA {
      const auto holds = hn::RebindMask(ints, function(a.at(column, count), b.at(column, count)));
      store_as(Bytes(), hn::DemoteTo(Bytes(), hn::IfThenElseZero(holds, hn::Set(ints, 1))), out + column,
               count);
    });
  }
}

void select(const Span* arguments, const Target& target) {
  std::array<Spread, 3> spread;
  const Span conditions = arguments[0];
  for (Index row = 0; row < target.rows; ++row) {
    const auto* condition = static_cast<const std::uint8_t*>(conditions.data) + row * conditions.pitch;
    const Row a(arguments[1], row, spread[1]);
    const Row b(arguments[2], row, spread[2]);
    float* out = static_cast<float*>(target.data) + row * target.pitch;
    for_each_vector(target.columns, [&](Index column, Index count) TFKILN_INLINE_LAMBDA {
      const auto bytes =
          conditions.step == 0 ? hn::Set(Bytes(), *condition) : load_as(Bytes(), condition + column, count);
      const Mask holds = hn::RebindMask(floats, hn::Gt(hn::PromoteTo(ints, bytes), hn::Zero(ints)));
      store(hn::IfThenElse(holds, a.at(column, count), b.at(column, count)), out + column, count);
    });
  }
}

template <Vector (*function)(Vector, Vector)>
HWY_INLINE float combine_row(const Row& row, Index columns, float neutral) {
  Vector partial[4] = {splat(neutral), splat(neutral), splat(neutral), splat(neutral)};
  Index column = 0;
  for (; column + 4 * lanes <= columns; column += 4 * lanes) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) partial[i] = function(partial[i], row.at(column + i * lanes));
  }
  Vector total = function(function(partial[0], partial[1]), function(partial[2], partial[3]));
  for (; column < columns; column += lanes) {
    const Index count = columns - column;
    total = function(total, hn::IfThenElse(hn::FirstN(floats, std::min(count, lanes)), row.at(column, count),
                                           splat(neutral)));
  }
  for (Index half = lanes / 2; half > 0; half /= 2) {
    const auto partner = hn::Xor(hn::Iota(ints, 0), hn::Set(ints, static_cast<std::int32_t>(half)));
    total = function(total, hn::TableLookupLanes(total, hn::IndicesFromVec(floats, partner)));
  }
  return hn::GetLane(total);
}

template <Vector (*function)(Vector, Vector), float neutral>
void reduce(const Span& values, const Target& target) {
  Spread spread;
  for (Index row = 0; row < target.rows; ++row) {
    static_cast<float*>(target.data)[row] =
        combine_row<function>(Row(values, row, spread), target.columns, neutral);
  }
}

/// `fast` for a vector whose lanes all lie in [low, high], and otherwise the C library's function.
template <Vector (*fast)(Vector), float (*exact)(float), float low, float high>
HWY_INLINE Vector within(Vector x) {
  if (hn::AllTrue(floats, hn::And(hn::Ge(x, splat(low)), hn::Le(x, splat(high))))) return fast(x);
  float values[lanes];
  store(x, values);
  for (float& value : values) value = exact(value);
  return load(values);
}

HWY_INLINE Vector same(Vector x) { return x; }
HWY_INLINE Vector neg(Vector x) { return hn::Neg(x); }
HWY_INLINE Vector abs(Vector x) { return hn::Abs(x); }
HWY_INLINE Vector floor(Vector x) { return hn::Floor(x); }
HWY_INLINE Vector ceil(Vector x) { return hn::Ceil(x); }
HWY_INLINE Vector round(Vector x) { return hn::Round(x); }
HWY_INLINE Vector sqrt(Vector x) { return hn::Sqrt(x); }
HWY_INLINE Vector rsqrt(Vector x) { return hn::Div(splat(1), hn::Sqrt(x)); }
HWY_INLINE Vector log(Vector x) { return hn::Log(floats, x); }
HWY_INLINE Vector log1p(Vector x) { return hn::Log1p(floats, x); }
HWY_INLINE Vector expm1(Vector x) { return hn::Expm1(floats, x); }
HWY_INLINE Vector sin(Vector x) { return hn::Sin(floats, x); }
HWY_INLINE Vector cos(Vector x) { return hn::Cos(floats, x); }
HWY_INLINE Vector atan(Vector x) { return hn::Atan(floats, x); }
HWY_INLINE Vector sinh(Vector x) { return hn::Sinh(floats, x); }
HWY_INLINE Vector add(Vector a, Vector b) { return hn::Add(a, b); }
HWY_INLINE Vector sub(Vector a, Vector b) { return hn::Sub(a, b); }
HWY_INLINE Vector mul(Vector a, Vector b) { return hn::Mul(a, b); }
HWY_INLINE Vector div(Vector a, Vector b) { return hn::Div(a, b); }
HWY_INLINE Vector atan2(Vector y, Vector x) {
  const Vector slope = hn::Div(y, x);
  const Vector size = hn::Abs(slope);
  if (hn::AllTrue(floats, hn::And(hn::Ge(size, splat(1e-30F)), hn::Le(size, splat(1e30F))))) {
    return hn::Add(atan(slope), hn::IfThenElseZero(hn::Lt(x, splat(0)), hn::CopySign(splat(3.14159265F), y)));
  }
  Spread rises;
  Spread runs;
  store(y, rises.data());
  store(x, runs.data());
  for (Index lane = 0; lane < lanes; ++lane) rises[lane] = ::atan2f(rises[lane], runs[lane]);
  return load(rises.data());
}
HWY_INLINE Mask equal(Vector a, Vector b) { return hn::Eq(a, b); }
HWY_INLINE Mask not_equal(Vector a, Vector b) { return hn::Not(hn::Eq(a, b)); }
HWY_INLINE Mask less(Vector a, Vector b) { return hn::Lt(a, b); }
HWY_INLINE Mask less_equal(Vector a, Vector b) { return hn::Le(a, b); }

template <class From, class To>
HWY_INLINE auto convert(hn::Vec<hn::Rebind<From, Floats>> x) {
  const hn::Rebind<To, Floats> to;
  if constexpr (std::is_same_v<From, std::uint8_t>) {
    return hn::ConvertTo(to, hn::PromoteTo(ints, x));
  } else if constexpr (std::is_same_v<To, std::uint8_t>) {
    return hn::DemoteTo(to, convert<float, std::int32_t>(x));
  } else if constexpr (std::is_same_v<To, std::int32_t>) {
    return hn::ConvertTo(to, hn::IfThenZeroElse(hn::IsNaN(x), x));
  } else if constexpr (sizeof(From) < sizeof(To)) {
    return hn::PromoteTo(to, x);
  } else if constexpr (sizeof(From) > sizeof(To)) {
    return hn::DemoteTo(to, x);
  } else {
    return hn::ConvertTo(to, x);
  }
}

template <class From, class To>
void cast_rows(const Span* arguments, const Target& target) {
  const hn::Rebind<From, Floats> from;
  const hn::Rebind<To, Floats> to;
  const Span& span = arguments[0];
  for (Index row = 0; row < target.rows; ++row) {
    const From* in = static_cast<const From*>(span.data) + row * span.pitch;
    To* out = static_cast<To*>(target.data) + row * target.pitch;
    for_each_vector(target.columns, [&](Index column, Index count) TFKILN_INLINE_LAMBDA {
      const auto x = span.step == 0 ? hn::Set(from, *in) : load_as(from, in + column, count);
      store_as(to, convert<From, To>(x), out + column, count);
    });
  }
}

}  // namespace

MapLoop find_map(ir::ScalarOp op) {
  using Op = ir::ScalarOp;
  // clang-format off
  switch (op) {
    case Op::neg: return unary<neg>;
    case Op::abs: return unary<abs>;
    case Op::floor: return unary<floor>;
    case Op::ceil: return unary<ceil>;
    case Op::round: return unary<round>;
    case Op::sqrt: return unary<sqrt>;
    case Op::rsqrt: return unary<rsqrt>;
    case Op::exp: return unary<exp>;
    case Op::expm1: return unary<within<expm1, ::expm1f, -80.0F, 80.0F>>;
    case Op::log: return unary<within<log, ::logf, 1e-37F, 1e38F>>;
    case Op::log1p: return unary<within<log1p, ::log1pf, 0.0F, 1e38F>>;
    case Op::sin: return unary<within<sin, ::sinf, -1000.0F, 1000.0F>>;
    case Op::cos: return unary<within<cos, ::cosf, -1000.0F, 1000.0F>>;
    case Op::atan: return unary<within<atan, ::atanf, -1e30F, 1e30F>>;
    case Op::sinh: return unary<within<sinh, ::sinhf, -80.0F, 80.0F>>;
    case Op::atan2: return binary<atan2>;
    case Op::tanh: return unary<tanh>;
    case Op::erf: return unary<erf>;
    case Op::sigmoid: return unary<sigmoid>;
    case Op::silu: return unary<silu>;
    case Op::gelu: return unary<gelu>;
    case Op::add: return binary<add>;
    case Op::sub: return binary<sub>;
    case Op::mul: return binary<mul>;
    case Op::div: return binary<div>;
    case Op::max: return binary<maximum>;
    case Op::min: return binary<minimum>;
    case Op::equal: return compare<equal>;
    case Op::not_equal: return compare<not_equal>;
    case Op::less: return compare<less>;
    case Op::less_equal: return compare<less_equal>;
    case Op::select: return select;
    default: return nullptr;
  }
  // clang-format on
}

MapLoop find_multiply_add() { return multiply_then_add; }

ReduceLoop find_reduce(ir::ScalarOp op) {
  if (op == ir::ScalarOp::add) return reduce<add, 0.0F>;
  if (op == ir::ScalarOp::max) return reduce<maximum, -infinity>;
  return op == ir::ScalarOp::min ? reduce<minimum, infinity> : nullptr;
}

MapLoop find_cast(DType from, DType to) {
  // Without an instruction for halves, Highway does not keep their infinities.
  constexpr bool has_halves = HWY_TARGET <= HWY_AVX2;
  if (has_halves && from == DType::float32 && to == DType::float16) return cast_rows<float, hwy::float16_t>;
  if (from == to) return size_of(to) == sizeof(float) ? unary<same> : nullptr;
  if (from == DType::float32 && to == DType::int32) return cast_rows<float, std::int32_t>;
  if (from == DType::float32 && to == DType::uint8) return cast_rows<float, std::uint8_t>;
  if (to != DType::float32) return nullptr;
  if (has_halves && from == DType::float16) return cast_rows<hwy::float16_t, float>;
  if (from == DType::uint8 || from == DType::boolean) return cast_rows<std::uint8_t, float>;
  return from == DType::int32 ? cast_rows<std::int32_t, float> : nullptr;
}

float exponentiate_row(float* row, Index count, float scale, const Span& bias) {
  Spread spread;
  const Row offsets(bias, 0, spread);
  fill_row(row, count, [&](Index column, Index size) TFKILN_INLINE_LAMBDA {
    return hn::MulAdd(load(row + column, size), splat(scale), offsets.at(column, size));
  });
  const Row terms({row, 0, 1}, 0, spread);
  // A NaN reaches the sum through its own term.
  const Vector greatest = splat(combine_row<greater>(terms, count, -infinity));
  fill_row(row, count, [&](Index column, Index size) TFKILN_INLINE_LAMBDA {
    return bounded_exp(greater(splat(-88), hn::Sub(load(row + column, size), greatest)));
  });
  return combine_row<add>(terms, count, 0);
}

}  // namespace tfkiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfkiln::cpu::simd {

HWY_EXPORT(find_map);
HWY_EXPORT(find_multiply_add);
HWY_EXPORT(find_reduce);
HWY_EXPORT(find_cast);
HWY_EXPORT(exponentiate_row);

MapLoop float_map(ir::ScalarOp op) { return HWY_DYNAMIC_DISPATCH(find_map)(op); }
MapLoop multiply_add() { return HWY_DYNAMIC_DISPATCH(find_multiply_add)(); }
ReduceLoop float_reduce(ir::ScalarOp op) { return HWY_DYNAMIC_DISPATCH(find_reduce)(op); }
MapLoop cast(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(find_cast)(from, to); }

float softmax_terms(float* row, Index count, float scale, const Span& bias) {
  return HWY_DYNAMIC_DISPATCH(exponentiate_row)(row, count, scale, bias);
}

}  // namespace tfkiln::cpu::simd
#endif
