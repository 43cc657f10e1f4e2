// The scalar ops that ONNX lacks, or defines for fewer values than the IR does.

#include <cmath>
#include <limits>
#include <numbers>

#include "base/dtype.h"
#include "onnx/legalize.h"

namespace tfkiln::onnx {
namespace {

using ir::ScalarOp;
using ir::Value;
using std::numbers::pi;

constexpr double infinity = std::numeric_limits<double>::infinity();

Value log(Value x) { return map(ScalarOp::log, x); }
Value abs(Value x) { return map(ScalarOp::abs, x); }
Value number(Value beside, ir::Number value) { return beside.builder().scalar(beside.dtype(), value); }

/// tanh(x / 2) is (e^x - 1) / (e^x + 1), and loses nothing near zero.
Value expm1(Value x) { return map(ScalarOp::tanh, x * 0.5) * (map(ScalarOp::exp, x) + 1); }

/// The quotient makes up for what was rounded away in 1 + x.
Value log1p(Value x) {
  const Value sum = x + 1;
  return select(equal(sum, 1) | equal(sum, infinity), x, log(sum) * (x / (sum - 1)));
}

/// 1 - erf(x) cancels in the tail, where Laplace's continued fraction takes over.
Value erfc(Value x) {
  const int terms = x.dtype() == DType::float64 ? 56 : 16;
  Value fraction = x;
  for (int term = terms; term > 0; --term) fraction = x + 0.5 * term / fraction;
  const Value tail = map(ScalarOp::exp, -(x * x)) * std::numbers::inv_sqrtpi / fraction;
  return select(x > 1.75, tail, 1 - map(ScalarOp::erf, x));
}

/// Stirling's series, for arguments that the recurrence has first moved up to where it converges quickly.
Value lgamma_of_positive(Value x) {
  const int shift = x.dtype() == DType::float64 ? 12 : 4;
  const Value is_small = x < shift;
  Value product = x;
  for (int step = 1; step < shift; ++step) product = product * (x + step);
  const Value z = select(is_small, x + shift, x);
  const Value inverse_square = 1 / (z * z);
  Value series = number(x, 0);
  for (const double coefficient : {1.0 / 1188, -1.0 / 1680, 1.0 / 1260, -1.0 / 360, 1.0 / 12}) {
    series = series * inverse_square + coefficient;
  }
  return (z - 0.5) * log(z) - z + 0.5 * std::log(2 * pi) + series / z - log(select(is_small, product, 1));
}

Value lgamma(Value x) {
  const Value is_reflected = x < 0.5;
  const Value direct = lgamma_of_positive(select(is_reflected, 1 - x, x));
  const Value sine = map(ScalarOp::sin, abs(x - map(ScalarOp::round, x)) * pi);
  return select(equal(abs(x), infinity), infinity, select(is_reflected, log(pi / sine) - direct, direct));
}

/// Tells -0 from 0.
Value has_minus_sign(Value x) { return (x < 0) | (1 / x < 0); }

Value atan2(Value y, Value x) {
  const Value slope = select(equal(y, 0) & equal(x, 0), 0, select(equal(abs(y), abs(x)), 1, abs(y) / abs(x)));
  const Value acute = map(ScalarOp::atan, slope);
  const Value angle = select(has_minus_sign(x), pi - acute, acute);
  return select(has_minus_sign(y), -angle, angle);
}

/// A division that traps in C++ would do so in a runtime too.
Value quotient(Value a, Value b) {
  const Value by_zero = equal(b, 0);
  const Value by_minus_one = is_unsigned(b.dtype()) ? b.builder().scalar(DType::boolean, 0) : equal(b, -1);
  return select(by_zero, 0, select(by_minus_one, 0 - a, a / select(by_zero | by_minus_one, 1, b)));
}

/// ONNX shifts only unsigned integers.
Value shift(ScalarOp op, Value a, Value b) {
  const auto bits = static_cast<std::int64_t>(8 * size_of(a.dtype()));
  const DType word = bits == 64 ? DType::uint64 : DType::uint32;
  const bool fills_with_sign = op == ScalarOp::shift_right && !is_unsigned(a.dtype());
  const Value sign = fills_with_sign ? 0 - cast(a < 0, a.dtype()) : Value();
  const Value shifted = cast(map(op, cast(sign ? a ^ sign : a, word), cast(b & (bits - 1), word)), a.dtype());
  return sign ? shifted ^ sign : shifted;
}

/// ONNX leaves a float that is out of the integer's range undefined.
Value saturating_cast(Value x, DType dtype) {
  if (is_half(x.dtype())) x = cast(x, DType::float32);
  const int digits = static_cast<int>(8 * size_of(dtype)) - (is_unsigned(dtype) ? 0 : 1);
  const double beyond = std::ldexp(1.0, digits);
  const Value in_range = select(x < beyond, maximum(x, is_unsigned(dtype) ? 0.0 : -beyond), 0);
  return select(x >= beyond, x.builder().scalar(dtype, ~std::uint64_t{0} >> (64 - digits)),
                cast(in_range, dtype));
}

Value expand_real(ScalarOp op, std::span<const Value> operands) {
  const auto wide = [&](std::size_t position) {
    return is_half(operands[position].dtype()) ? cast(operands[position], DType::float32)
                                               : operands[position];
  };
  switch (op) {
    case ScalarOp::expm1:
      return expm1(wide(0));
    case ScalarOp::log1p:
      return log1p(wide(0));
    case ScalarOp::erfc:
      return erfc(wide(0));
    case ScalarOp::lgamma:
      return lgamma(wide(0));
    case ScalarOp::atan2:
      return atan2(wide(0), wide(1));
    default:
      return {};
  }
}

Value expand_integer(ScalarOp op, Value a, Value b) {
  switch (op) {
    case ScalarOp::neg:
      return 0 - a;
    case ScalarOp::abs:
      return is_unsigned(a.dtype()) ? a : Value();
    case ScalarOp::quotient:
      return quotient(a, b);
    case ScalarOp::remainder:
      return select(equal(b, 0), 0, a - quotient(a, b) * b);
    case ScalarOp::shift_left:
    case ScalarOp::shift_right:
      return shift(op, a, b);
    default:
      return {};
  }
}

}  // namespace

Value expand_map(ScalarOp op, std::span<const Value> operands, DType result) {
  const Value first = operands.front();
  const Value last = operands.back();
  if (op == ScalarOp::not_equal) return ~equal(first, last);
  if (op == ScalarOp::cast) {
    return is_float(first.dtype()) && is_integer(result) ? saturating_cast(first, result) : Value();
  }
  if (op == ScalarOp::bitcast)
    return is_float(first.dtype()) || is_float(result) ? Value() : cast(first, result);
  if (is_integer(first.dtype())) return expand_integer(op, first, last);
  const Value expanded = expand_real(op, operands);
  return expanded ? cast(expanded, result) : expanded;
}

}  // namespace tfkiln::onnx
