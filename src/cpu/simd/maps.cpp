// The ops of the table on float32.

#include "cpu/simd/targets.h"
#include "ir/scalar_math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/maps.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h.
#include <hwy/contrib/math/math-inl.h>

#include "cpu/simd/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfkiln::cpu::simd::HWY_NAMESPACE {
namespace {

namespace scalar = ir::scalar;
using Wide = Vec<double>;
constexpr Tag<double> doubles;

template <auto function>
constexpr MapLoop unary = map<float, 1, function>;
template <auto function>
constexpr MapLoop binary = map<float, 2, function>;
template <auto fast, class Op, float low, float high>
constexpr MapLoop ranged = unary<within<float, fast, Op, low, high>>;

/// One step of Newton's method from the processor's estimate.
HWY_INLINE Vector rsqrt(Vector x) {
  if (!HWY_ARCH_X86) return hn::Div(splat(1), hn::Sqrt(x));
  const Vector estimate = hn::ApproximateReciprocalSqrt(x);
  const Vector error = hn::NegMulAdd(hn::Mul(x, estimate), estimate, splat(1));
  return hn::MulAdd(hn::Mul(estimate, splat(0.5F)), error, estimate);
}

HWY_INLINE Vector log(Vector x) { return hn::Log(floats, x); }
HWY_INLINE Vector sin(Vector x) { return hn::Sin(floats, x); }
HWY_INLINE Vector cos(Vector x) { return hn::Cos(floats, x); }
HWY_INLINE Vector atan(Vector x) { return hn::Atan(floats, x); }
HWY_INLINE Vector asin(Vector x) { return hn::Asin(floats, x); }
HWY_INLINE Vector acos(Vector x) { return hn::Acos(floats, x); }
HWY_INLINE Vector log1p(Vector x) { return hn::Log1p(floats, x); }
// The rarer and longer functions are compiled once, not into each step of the loop.
HWY_NOINLINE Vector sinh(Vector x) { return hn::Sinh(floats, x); }
HWY_NOINLINE Vector asinh(Vector x) { return hn::Asinh(floats, x); }
HWY_NOINLINE Vector acosh(Vector x) { return hn::Acosh(floats, x); }

HWY_INLINE Vector atanh(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector twice = log1p(hn::Div(hn::Add(size, size), hn::Sub(splat(1), size)));
  return hn::CopySignToAbs(hn::Mul(twice, splat(0.5F)), x);
}

HWY_INLINE Vector expm1(Vector x) {
  const Vector near =
      hn::Mul(x, polynomial(x, 1.0F, 1 / 2.F, 1 / 6.F, 1 / 24.F, 1 / 120.F, 1 / 720.F, 1 / 5040.F));
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0.45F)), near, hn::Sub(bounded_exp(x), splat(1)));
}

HWY_INLINE Vector cosh(Vector x) {
  const Vector growth = bounded_exp(hn::Abs(x));
  return hn::MulAdd(growth, splat(0.5F), hn::Div(splat(0.5F), growth));
}

HWY_NOINLINE Vector erfc(Vector x) {
  const Vector size = lesser(splat(10.2F), hn::Abs(x));
  // The square of the leading half of the digits is exact.
  const Vector head = hn::And(size, hn::BitCast(floats, hn::Set(ints, -4096)));
  const Vector t = hn::Div(splat(2), hn::Add(size, splat(2)));
  const Vector fit =
      polynomial(hn::Sub(t, splat(0.5F)), -0.671794057F, 1.34528542F, 0.189365849F, -0.375061452F,
                 -0.157640412F, 0.27930364F, 0.108579159F, -0.262141675F, -0.030175373F, 0.146533862F);
  const Vector rest = bounded_exp(hn::MulAdd(hn::Sub(head, size), hn::Add(head, size), fit));
  const Vector tail = hn::Mul(hn::Mul(t, rest), quick_exp(hn::Neg(hn::Mul(head, head))));
  return hn::IfThenElse(hn::Lt(x, splat(0)), hn::Sub(splat(2), tail), tail);
}

/// For functions that would lose digits in float32.
template <auto function, class... Vectors>
HWY_NOINLINE Vector in_doubles(Vectors... x) {
  const hn::Half<Floats> half;
  return hn::Combine(floats, hn::DemoteTo(half, function(hn::PromoteUpperTo(doubles, x)...)),
                     hn::DemoteTo(half, function(hn::PromoteLowerTo(doubles, x)...)));
}

HWY_INLINE Wide wide(double value) { return hn::Set(doubles, value); }
HWY_INLINE Wide wide_tan(Wide x) { return hn::Div(hn::Sin(doubles, x), hn::Cos(doubles, x)); }

/// Stirling's series at x + 8, and the recurrence back from there.
HWY_INLINE Wide wide_lgamma(Wide x) {
  Wide product = x;
  for (int step = 1; step < 8; ++step) product = hn::Mul(product, hn::Add(x, wide(step)));
  const Wide far = hn::Add(x, wide(8));
  const Wide inverse = hn::Div(wide(1), far);
  Wide series = wide(1 / 1188.);
  for (const double term : {-1 / 1680., 1 / 1260., -1 / 360., 1 / 12.})
    series = hn::MulAdd(series, hn::Mul(inverse, inverse), wide(term));
  constexpr double log_root_two_pi = 0.91893853320467274;
  const Wide rest = hn::Sub(hn::MulAdd(series, inverse, wide(log_root_two_pi)), far);
  const Wide sum = hn::MulAdd(hn::Sub(far, wide(0.5)), hn::Log(doubles, far), rest);
  return hn::IfThenZeroElse(hn::Or(hn::Eq(x, wide(1)), hn::Eq(x, wide(2))),
                            hn::Sub(sum, hn::Log(doubles, product)));
}

HWY_INLINE Wide wide_pow(Wide base, Wide exponent) {
  return hn::Exp(doubles, hn::Clamp(hn::Mul(exponent, hn::Log(doubles, base)), wide(-200), wide(200)));
}

HWY_INLINE Vector pow(Vector base, Vector exponent) {
  return all_within(base, 1e-37F, 1e38F) && all_within(exponent, -1e38F, 1e38F)
             ? in_doubles<wide_pow>(base, exponent)
             : lane_by_lane<float, scalar::pow_op>(base, exponent);
}

HWY_INLINE Vector atan2(Vector y, Vector x) {
  const Vector slope = hn::Div(y, x);
  if (!all_within(hn::Abs(slope), 1e-30F, 1e30F)) return lane_by_lane<float, scalar::atan2_op>(y, x);
  return hn::Add(atan(slope), hn::IfThenElseZero(hn::Lt(x, splat(0)), hn::CopySign(splat(3.14159265F), y)));
}

}  // namespace

MapLoop find_map(ir::ScalarOp op) {
  using Op = ir::ScalarOp;
  constexpr float below_one = 0.9999999F;
  // clang-format off
  switch (op) {
    case Op::neg: return unary<neg<float>>;
    case Op::abs: return unary<abs<float>>;
    case Op::floor: return unary<floor<float>>;
    case Op::ceil: return unary<ceil<float>>;
    case Op::round: return unary<round<float>>;
    case Op::sqrt: return unary<sqrt<float>>;
    case Op::rsqrt: return ranged<rsqrt, scalar::rsqrt_op, 1e-37F, 1e37F>;
    case Op::exp: return unary<exp>;
    case Op::expm1: return ranged<expm1, scalar::expm1_op, -87.0F, 87.0F>;
    case Op::log: return ranged<log, scalar::log_op, 1e-37F, 1e38F>;
    case Op::log1p: return ranged<log1p, scalar::log1p_op, -below_one, 1e38F>;
    case Op::sin: return ranged<sin, scalar::sin_op, -1000.0F, 1000.0F>;
    case Op::cos: return ranged<cos, scalar::cos_op, -1000.0F, 1000.0F>;
    case Op::tan: return ranged<in_doubles<wide_tan, Vector>, scalar::tan_op, -1000.0F, 1000.0F>;
    case Op::asin: return ranged<asin, scalar::asin_op, -1.0F, 1.0F>;
    case Op::acos: return ranged<acos, scalar::acos_op, -1.0F, 1.0F>;
    case Op::atan: return ranged<atan, scalar::atan_op, -1e30F, 1e30F>;
    case Op::sinh: return ranged<sinh, scalar::sinh_op, -80.0F, 80.0F>;
    case Op::cosh: return ranged<cosh, scalar::cosh_op, -80.0F, 80.0F>;
    case Op::tanh: return unary<tanh>;
    case Op::asinh: return ranged<asinh, scalar::asinh_op, -1e18F, 1e18F>;
    case Op::acosh: return ranged<acosh, scalar::acosh_op, 1.0F, 1e18F>;
    case Op::atanh: return ranged<atanh, scalar::atanh_op, -below_one, below_one>;
    case Op::erf: return unary<erf>;
    case Op::erfc: return unary<erfc>;
    case Op::lgamma: return ranged<in_doubles<wide_lgamma, Vector>, scalar::lgamma_op, 1e-30F, 1e30F>;
    case Op::sigmoid: return unary<sigmoid>;
    case Op::silu: return unary<silu>;
    case Op::gelu: return unary<gelu>;
    case Op::div: return binary<div<float>>;
    case Op::pow: return binary<pow>;
    case Op::atan2: return binary<atan2>;
    case Op::select: return select<float>;
    default: return find_common<float>(op);
  }
  // clang-format on
}

ReduceLoop find_reduce(ir::ScalarOp op) {
  return op == ir::ScalarOp::mul ? reduce<float, mul<float>, 1.0F> : find_reduction<float>(op);
}

}  // namespace tfkiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfkiln::cpu::simd {

HWY_EXPORT(find_map);
HWY_EXPORT(find_reduce);

MapLoop float_map(ir::ScalarOp op) { return HWY_DYNAMIC_DISPATCH(find_map)(op); }
ReduceLoop float_reduce(ir::ScalarOp op) { return HWY_DYNAMIC_DISPATCH(find_reduce)(op); }

}  // namespace tfkiln::cpu::simd
#endif
