// Float vectors and their maths. Highway includes this once for each instruction set.

#if defined(TFKILN_CPU_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TFKILN_CPU_VECTORS_INL
#undef TFKILN_CPU_VECTORS_INL
#else
#define TFKILN_CPU_VECTORS_INL
#endif

#include <hwy/highway.h>

#include <array>

#include "cpu/simd/routines.h"

#undef TFKILN_INLINE_LAMBDA
#define TFKILN_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace tfkiln::cpu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vec = hn::Vec<Tag<T>>;
template <class T>
inline constexpr Index lanes_of = hn::MaxLanes(Tag<T>());

using Floats = Tag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr Floats floats;
inline constexpr hn::RebindToSigned<Floats> ints;
inline constexpr Index lanes = lanes_of<float>;

HWY_INLINE Vector splat(float value) { return hn::Set(floats, value); }

/// At most `count` lanes; the rest are zero.
template <class D>
HWY_INLINE hn::Vec<D> load_as(D tag, const hn::TFromD<D>* from, Index count) {
  return count >= Index{hn::MaxLanes(D())} ? hn::LoadU(tag, from) : hn::LoadN(tag, from, count);
}

template <class D>
HWY_INLINE void store_as(D tag, hn::Vec<D> value, hn::TFromD<D>* to, Index count) {
  if (count >= Index{hn::MaxLanes(D())}) {
    hn::StoreU(value, tag, to);
  } else {
    hn::StoreN(value, tag, to, count);
  }
}

HWY_INLINE Vector load(const float* from, Index count = lanes) { return load_as(floats, from, count); }
HWY_INLINE void store(Vector value, float* to, Index count = lanes) { store_as(floats, value, to, count); }

// These two give `b` if either operand is NaN, as the instructions of x86 do.
template <class V>
HWY_INLINE V greater(V a, V b) {
  return HWY_ARCH_X86 ? hn::Max(a, b) : hn::IfThenElse(hn::Gt(a, b), a, b);
}
template <class V>
HWY_INLINE V lesser(V a, V b) {
  return HWY_ARCH_X86 ? hn::Min(a, b) : hn::IfThenElse(hn::Lt(a, b), a, b);
}

// These keep every NaN.
HWY_INLINE Vector clamp(Vector x, float low, float high) {
  return lesser(splat(high), greater(splat(low), x));
}
template <class V>
HWY_INLINE V maximum(V a, V b) {
  return hn::IfThenElse(hn::Eq(a, a), greater(a, b), a);
}
template <class V>
HWY_INLINE V minimum(V a, V b) {
  return hn::IfThenElse(hn::Eq(a, a), lesser(a, b), a);
}

/// Finishes and stores `count` results, which lie `offset` elements after the first and start at `column`.
HWY_INLINE void finish_and_store(Vector value, const Finish& finish, float* out, Index offset, Index column,
                                 Index count = lanes) {
  if (finish.bias != nullptr) value = hn::Add(value, load(finish.bias + column, count));
  if (finish.residual != nullptr) value = hn::Add(value, load(finish.residual + offset, count));
  store(clamp(value, finish.low, finish.high), out + offset, count);
}

/// The coefficients start with the constant term.
template <class... Rest>
HWY_INLINE Vector polynomial(Vector x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(first);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(first));
  }
}

/// exp(x) = mantissa * 2^exponent, to a relative error of 2e-7.
struct Exponential {
  Vector mantissa;
  hn::Vec<decltype(ints)> exponent;
};

HWY_INLINE Exponential split_exp(Vector x) {
  // Adding 1.5 * 2^23 rounds to an integer, and leaves that in the low bits.
  const Vector rounder = splat(12582912.0F);
  const Vector rounded = hn::MulAdd(x, splat(1.44269504F), rounder);
  const Vector n = hn::Sub(rounded, rounder);
  const Vector r = hn::MulAdd(n, splat(2.12194440e-4F), hn::MulAdd(n, splat(-0.693359375F), x));
  return {polynomial(r, 1.0F, 0.999999707F, 0.499991493F, 0.166676365F, 0.0418979654F, 0.00829030616F),
          hn::Sub(hn::BitCast(ints, rounded), hn::BitCast(ints, rounder))};
}

/// Zero for -127 and infinity for 128.
HWY_INLINE Vector power_of_two(hn::Vec<decltype(ints)> exponent) {
  return hn::BitCast(floats, hn::ShiftLeft<23>(hn::Add(exponent, hn::Set(ints, 127))));
}

/// For x in [-88, 89]. It reaches zero and infinity a little early.
HWY_INLINE Vector bounded_exp(Vector x) {
  const Exponential e = split_exp(x);
  return hn::Mul(e.mantissa, power_of_two(e.exponent));
}

HWY_INLINE Vector quick_exp(Vector x) { return bounded_exp(clamp(x, -88.0F, 89.0F)); }

HWY_INLINE Vector exp(Vector x) {
  const Exponential e = split_exp(clamp(x, -104.0F, 89.0F));
  const auto half = hn::ShiftRight<1>(e.exponent);
  return hn::Mul(hn::Mul(e.mantissa, power_of_two(half)), power_of_two(hn::Sub(e.exponent, half)));
}

HWY_INLINE Vector sigmoid(Vector x) { return hn::Div(splat(1), hn::Add(splat(1), quick_exp(hn::Neg(x)))); }
HWY_INLINE Vector silu(Vector x) { return hn::Div(x, hn::Add(splat(1), quick_exp(hn::Neg(x)))); }

HWY_INLINE Vector tanh(Vector x) {
  const Vector square = hn::Mul(x, x);
  const Vector near =
      hn::Mul(x, polynomial(square, 1.0F, -0.333330758F, 0.133249069F, -0.0529942287F, 0.017151294F));
  const Vector growth = quick_exp(hn::Abs(hn::Add(x, x)));
  const Vector far = hn::Sub(splat(1), hn::Div(splat(2), hn::Add(growth, splat(1))));
  return hn::IfThenElse(hn::Lt(square, splat(0.25F)), near, hn::CopySignToAbs(far, x));
}

/// The chance that a standard normal variable exceeds x >= 0, to an absolute error of 2e-7.
HWY_INLINE Vector normal_tail(Vector x) {
  const Vector logarithm =
      polynomial(x, -0.693146875F, -0.797898094F, -0.318211222F, -0.0366125957F, 0.00517296727F,
                 -0.000274075285F, -6.83647392e-05F, 1.80343752e-05F, -1.80376449e-06F, 7.00109028e-08F);
  return hn::IfThenZeroElse(hn::Gt(x, splat(6)), bounded_exp(logarithm));
}

HWY_INLINE Vector gelu(Vector x) {
  const Vector tail = normal_tail(hn::Abs(x));
  return hn::Mul(x, hn::IfNegativeThenElse(x, tail, hn::Sub(splat(1), tail)));
}

HWY_INLINE Vector erf(Vector x) {
  // Beyond this it is 1 to every digit.
  x = clamp(x, -3.92F, 3.92F);
  const Vector square = hn::Mul(x, x);
  const Vector above = polynomial(square, 1.12837911F, 0.190410495F, 0.0527491756F, 0.0037657686F,
                                  0.000284882408F, 2.05000606e-06F);
  const Vector below =
      polynomial(square, 1.0F, 0.502079666F, 0.114110701F, 0.0149695221F, 0.00116256543F, 3.80908605e-05F);
  const Vector ratio = clamp(hn::Div(hn::Mul(x, above), below), -1, 1);
  return hn::IfThenElse(hn::Eq(hn::Abs(x), splat(3.92F)), hn::CopySign(splat(1), x), ratio);
}

}  // namespace tfkiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
