// Casts, and the commoner ops of the table on dtypes other than float32.

#include "cpu/simd/targets.h"
#include "ir/scalar_math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/dtypes.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h.
#include <hwy/contrib/math/math-inl.h>

#include "cpu/simd/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfkiln::cpu::simd::HWY_NAMESPACE {
namespace {

namespace scalar = ir::scalar;
using Op = ir::ScalarOp;
using Wide = Vec<double>;
using Ints = Vec<std::int32_t>;
using Longs = Vec<std::int64_t>;
constexpr Tag<double> doubles;
constexpr Tag<std::int64_t> longs;

HWY_NOINLINE Wide wide_exp(Wide x) { return hn::Exp(doubles, x); }
HWY_NOINLINE Wide wide_log(Wide x) { return hn::Log(doubles, x); }
HWY_NOINLINE Wide wide_sin(Wide x) { return hn::Sin(doubles, x); }
HWY_NOINLINE Wide wide_cos(Wide x) { return hn::Cos(doubles, x); }
HWY_NOINLINE Wide wide_tanh(Wide x) { return hn::Tanh(doubles, x); }

HWY_INLINE Wide wide_sigmoid(Wide x) {
  return hn::Div(hn::Set(doubles, 1), hn::Add(hn::Set(doubles, 1), wide_exp(hn::Neg(x))));
}

template <auto fast, class Exact, double low, double high>
constexpr MapLoop ranged = map<double, 1, within<double, fast, Exact, low, high>>;

MapLoop find_double_map(Op op) {
  // clang-format off
  switch (op) {
    case Op::floor: return map<double, 1, floor<double>>;
    case Op::ceil: return map<double, 1, ceil<double>>;
    case Op::round: return map<double, 1, round<double>>;
    case Op::sqrt: return map<double, 1, sqrt<double>>;
    case Op::div: return map<double, 2, div<double>>;
    case Op::exp: return ranged<wide_exp, scalar::exp_op, -700.0, 700.0>;
    case Op::log: return ranged<wide_log, scalar::log_op, 1e-300, 1e300>;
    case Op::sin: return ranged<wide_sin, scalar::sin_op, -1000.0, 1000.0>;
    case Op::cos: return ranged<wide_cos, scalar::cos_op, -1000.0, 1000.0>;
    case Op::tanh: return ranged<wide_tanh, scalar::tanh_op, -1e300, 1e300>;
    case Op::sigmoid: return ranged<wide_sigmoid, scalar::sigmoid_op, -700.0, 700.0>;
    default: return find_common<double>(op);
  }
  // clang-format on
}

// Near 1.5 * 2^52, a double's bits count in whole numbers, which converts short integers in two steps.
constexpr std::int64_t short_limit = std::int64_t{1} << 50;
HWY_INLINE Wide origin() { return hn::Set(doubles, 0x1.8p52); }

HWY_INLINE bool are_short(Longs x) {
  const Longs high_bits = hn::And(hn::Add(x, hn::Set(longs, short_limit)), hn::Set(longs, -2 * short_limit));
  return hn::AllBits0(longs, high_bits);
}

HWY_INLINE Wide as_doubles(Longs x) {
  return hn::Sub(hn::BitCast(doubles, hn::Add(x, hn::BitCast(longs, origin()))), origin());
}

// A quotient of doubles is never rounded across a whole number while the operands are below 2^53.

HWY_INLINE Ints quotient(Ints a, Ints b) {
  if (!hn::AllTrue(ints, hn::Gt(b, hn::Zero(ints))))
    return lane_by_lane<std::int32_t, scalar::quotient_op>(a, b);
  const hn::Half<decltype(ints)> half;
  const Wide low = hn::Div(hn::PromoteLowerTo(doubles, a), hn::PromoteLowerTo(doubles, b));
  const Wide high = hn::Div(hn::PromoteUpperTo(doubles, a), hn::PromoteUpperTo(doubles, b));
  return hn::Combine(ints, hn::DemoteInRangeTo(half, high), hn::DemoteInRangeTo(half, low));
}

HWY_INLINE Longs quotient(Longs a, Longs b) {
  if (!are_short(a) || !all_within<std::int64_t>(b, 1, short_limit))
    return lane_by_lane<std::int64_t, scalar::quotient_op>(a, b);
  const Wide whole = hn::Add(hn::Trunc(hn::Div(as_doubles(a), as_doubles(b))), origin());
  return hn::Sub(hn::BitCast(longs, whole), hn::BitCast(longs, origin()));
}

// clang-format off
template <class T> HWY_INLINE Vec<T> divide(Vec<T> a, Vec<T> b) { return quotient(a, b); }
template <class T> HWY_INLINE Vec<T> bit_and(Vec<T> a, Vec<T> b) { return hn::And(a, b); }
template <class T> HWY_INLINE Vec<T> bit_or(Vec<T> a, Vec<T> b) { return hn::Or(a, b); }
template <class T> HWY_INLINE Vec<T> bit_xor(Vec<T> a, Vec<T> b) { return hn::Xor(a, b); }
template <class T> HWY_INLINE Vec<T> amount(Vec<T> x) { return hn::And(x, hn::Set(Tag<T>(), 8 * sizeof(T) - 1)); }
template <class T> HWY_INLINE Vec<T> shift_left(Vec<T> a, Vec<T> b) { return hn::Shl(a, amount<T>(b)); }
template <class T> HWY_INLINE Vec<T> shift_right(Vec<T> a, Vec<T> b) { return hn::Shr(a, amount<T>(b)); }
// clang-format on

template <class T>
HWY_INLINE Vec<T> rest(Vec<T> a, Vec<T> b) {
  return hn::IfThenZeroElse(hn::Eq(b, hn::Zero(Tag<T>())), hn::Sub(a, hn::Mul(quotient(a, b), b)));
}

template <class T>
MapLoop find_bitwise(Op op) {
  if (op == Op::bit_and) return map<T, 2, bit_and<T>>;
  if (op == Op::bit_or) return map<T, 2, bit_or<T>>;
  return op == Op::bit_xor ? map<T, 2, bit_xor<T>> : nullptr;
}

template <class T>
MapLoop find_integer_map(Op op) {
  if (op == Op::quotient) return map<T, 2, divide<T>>;
  if (op == Op::remainder) return map<T, 2, rest<T>>;
  if (op == Op::shift_left) return map<T, 2, shift_left<T>>;
  if (op == Op::shift_right) return map<T, 2, shift_right<T>>;
  const MapLoop bitwise = find_bitwise<T>(op);
  return bitwise != nullptr ? bitwise : find_common<T>(op);
}

/// Lanes of T, as many as a vector has of the wider of the two types of a cast, and at most of float.
template <class T, class Other>
using CastTag = hn::Rebind<T, std::conditional_t<sizeof(T) == 8 || sizeof(Other) == 8, Tag<double>, Floats>>;

template <class From, class To>
HWY_INLINE hn::Vec<CastTag<To, From>> convert(hn::Vec<CastTag<From, To>> x) {
  const CastTag<To, From> to;
  if constexpr (std::is_same_v<From, std::uint8_t>) {
    return hn::ConvertTo(to, hn::PromoteTo(ints, x));
  } else if constexpr (std::is_same_v<To, std::uint8_t>) {
    return hn::DemoteTo(to, convert<float, std::int32_t>(x));
  } else if constexpr (std::is_same_v<From, std::int64_t> && std::is_same_v<To, std::int32_t>) {
    const hn::RebindToUnsigned<decltype(to)> narrow;
    return hn::BitCast(to, hn::TruncateTo(narrow, hn::BitCast(hn::RebindToUnsigned<decltype(longs)>(), x)));
  } else if constexpr (std::is_same_v<To, std::int32_t>) {
    return hn::ConvertTo(to, hn::IfThenZeroElse(hn::IsNaN(x), x));
  } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, std::int64_t>) {
    const CastTag<float, To> from;
    if (!hn::AllTrue(from, hn::Lt(hn::Abs(x), hn::Set(from, 2e9F))))
      return hn::PromoteTo(to, hn::IfThenZeroElse(hn::IsNaN(x), x));
    return hn::PromoteTo(to, hn::ConvertInRangeTo(CastTag<std::int32_t, To>(), x));
  } else if constexpr (std::is_same_v<From, std::int64_t>) {
    return are_short(x) ? hn::DemoteTo(to, as_doubles(x)) : hn::DemoteTo(to, x);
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
  const CastTag<From, To> from;
  const Span span = arguments[0];
  for (Index row = 0; row < target.rows; ++row) {
    const From* in = static_cast<const From*>(span.data) + row * span.pitch;
    fill_row(
        CastTag<To, From>(), static_cast<To*>(target.data) + row * target.pitch, target.columns,
        [&](Index column, Index count) TFKILN_INLINE_LAMBDA {
          return convert<From, To>(span.step == 0 ? hn::Set(from, *in) : load_as(from, in + column, count));
        });
  }
}

// Without an instruction for halves, Highway does not keep their infinities.
constexpr bool has_halves = HWY_TARGET <= HWY_AVX2;

MapLoop cast_from_float(DType to) {
  if (has_halves && to == DType::float16) return cast_rows<float, hwy::float16_t>;
  if (to == DType::bfloat16) return cast_rows<float, hwy::bfloat16_t>;
  if (to == DType::int32) return cast_rows<float, std::int32_t>;
  if (to == DType::int64) return cast_rows<float, std::int64_t>;
  return to == DType::uint8 ? cast_rows<float, std::uint8_t> : nullptr;
}

MapLoop cast_to_float(DType from) {
  if (has_halves && from == DType::float16) return cast_rows<hwy::float16_t, float>;
  if (from == DType::uint8 || from == DType::boolean) return cast_rows<std::uint8_t, float>;
  if (from == DType::bfloat16) return cast_rows<hwy::bfloat16_t, float>;
  if (from == DType::int64) return cast_rows<std::int64_t, float>;
  return from == DType::int32 ? cast_rows<std::int32_t, float> : nullptr;
}

}  // namespace

MapLoop find_other_map(Op op, DType dtype) {
  if (op == Op::select) return size_of(dtype) == sizeof(double) ? select<std::int64_t> : nullptr;
  if (dtype == DType::float64) return find_double_map(op);
  if (dtype == DType::int32) return find_integer_map<std::int32_t>(op);
  if (dtype == DType::int64) return find_integer_map<std::int64_t>(op);
  return dtype == DType::boolean ? find_bitwise<std::uint8_t>(op == Op::not_equal ? Op::bit_xor : op)
                                 : nullptr;
}

ReduceLoop find_other_reduce(Op op, DType dtype) {
  if (dtype == DType::float64) return find_reduction<double>(op);
  if (dtype == DType::int32) return find_reduction<std::int32_t>(op);
  if (dtype == DType::int64) return find_reduction<std::int64_t>(op);
  return dtype == DType::boolean || dtype == DType::uint8 ? find_reduction<std::uint8_t>(op) : nullptr;
}

MapLoop find_cast(DType from, DType to) {
  if (from == to) return size_of(to) == sizeof(float) ? map<float, 1, same<float>> : nullptr;
  if (from == DType::float32) return cast_from_float(to);
  if (to == DType::float32) return cast_to_float(from);
  if (from == DType::int32 && to == DType::int64) return cast_rows<std::int32_t, std::int64_t>;
  return from == DType::int64 && to == DType::int32 ? cast_rows<std::int64_t, std::int32_t> : nullptr;
}

}  // namespace tfkiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfkiln::cpu::simd {

HWY_EXPORT(find_other_map);
HWY_EXPORT(find_other_reduce);
HWY_EXPORT(find_cast);

MapLoop other_map(ir::ScalarOp op, DType dtype) { return HWY_DYNAMIC_DISPATCH(find_other_map)(op, dtype); }
ReduceLoop other_reduce(ir::ScalarOp op, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(find_other_reduce)(op, dtype);
}
MapLoop cast(DType from, DType to) { return HWY_DYNAMIC_DISPATCH(find_cast)(from, to); }

}  // namespace tfkiln::cpu::simd
#endif
