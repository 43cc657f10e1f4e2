// Elementwise ops of one operand, and casts.

#include <cmath>
#include <limits>
#include <numbers>

#include "lower/ops/complex.h"

namespace tfkiln::lower {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

template <Value (*Real)(Value)>
void unary(Context& c) {
  c.give(Real(c[0]));
}

template <Value (*Real)(Value), Complex (*OfComplex)(Complex)>
void unary(Context& c) {
  if (is_complex(c.term(0).dtype)) return c.give(OfComplex(parts_of(c.term(0))));
  c.give(Real(c[0]));
}

template <ScalarOp Operation>
Value scalar_op(Value x) {
  return map(Operation, x);
}

/// A composition, with halves rounded once.
template <Value (*Function)(Value)>
Value wide(Value x) {
  return cast(Function(widened(x)), x.dtype());
}

Complex literal(Complex beside, double real) {
  return parts_of(beside.real.builder().scalar(beside.real.dtype(), real));
}

Complex negate(Complex z) { return {-z.real, -z.imag}; }
Value square(Value x) { return x * x; }
Complex square(Complex z) { return z * z; }
Value reciprocal(Value x) { return 1 / x; }
Complex reciprocal(Complex z) { return literal(z, 1) / z; }
Complex complex_rsqrt(Complex z) { return reciprocal(sqrt(z)); }
Complex complex_expm1(Complex z) { return exp(z) - literal(z, 1); }
Complex complex_log1p(Complex z) { return log(z + literal(z, 1)); }
Complex complex_sigmoid(Complex z) { return reciprocal(literal(z, 1) + exp(negate(z))); }

Complex complex_sinh(Complex z) {
  return {map(ScalarOp::sinh, z.real) * cos(z.imag), map(ScalarOp::cosh, z.real) * sin(z.imag)};
}

Complex complex_cosh(Complex z) {
  return {map(ScalarOp::cosh, z.real) * cos(z.imag), map(ScalarOp::sinh, z.real) * sin(z.imag)};
}

Complex complex_tanh(Complex z) {
  // Beyond this the result is 1 to every digit, and the parts of the quotient could overflow.
  constexpr int saturation = 20;
  z.real = clamp(z.real, -saturation, saturation);
  return complex_sinh(z) / complex_cosh(z);
}

Complex times_i(Complex z) { return {-z.imag, z.real}; }
Complex complex_sin(Complex z) { return negate(times_i(complex_sinh(times_i(z)))); }
Complex complex_cos(Complex z) { return complex_cosh(times_i(z)); }
Complex complex_tan(Complex z) { return negate(times_i(complex_tanh(times_i(z)))); }

Complex complex_asinh(Complex z) {
  // The function is odd, and the formula does not cancel on the right half of the plane.
  const Value is_left = z.real < 0;
  z = select(is_left, negate(z), z);
  const Complex result = log(z + sqrt(z * z + literal(z, 1)));
  return select(is_left, negate(result), result);
}

Complex complex_acosh(Complex z) { return log(z + sqrt(z + literal(z, 1)) * sqrt(z - literal(z, 1))); }
Complex complex_atanh(Complex z) { return (complex_log1p(z) - complex_log1p(negate(z))) * literal(z, 0.5); }
Complex complex_asin(Complex z) { return negate(times_i(complex_asinh(times_i(z)))); }
Complex complex_acos(Complex z) { return literal(z, std::numbers::pi / 2) - complex_asin(z); }
Complex complex_atan(Complex z) { return negate(times_i(complex_atanh(times_i(z)))); }

Value sign(Value x) { return select(x > 0, 1, select(x < 0, -1, x)); }

Complex sign(Complex z) {
  return z.each([length = abs(z)](Value part) { return select(equal(length, 0), 0, part / length); });
}

Value round_even(Value x) { return is_float(x.dtype()) ? rint(x) : x; }
Value softplus(Value x) { return maximum(x, 0) + log1p(exp(-abs(x))); }
Value softsign(Value x) { return x / (abs(x) + 1); }
Value selu(Value x) {
  return select(x < 0, 1.7580993408473768 * map(ScalarOp::expm1, x), 1.0507009873554805 * x);
}
Value ndtri(Value p) { return erfinv(2 * cast(p, DType::float64) - 1) * std::numbers::sqrt2; }

void named_activation(Context& c) { c.give(activation(c.op().name, c[0])); }

Value digamma(Value x) {
  // Reflect to x >= 0.5, and recur upwards to where the asymptotic series is exact.
  constexpr int shift = 10;
  const Value reflects = x < 0.5;
  const Value start = select(reflects, 1 - x, x);
  const Value far = start + shift;
  const Value inverse_square = 1 / (far * far);
  Value series = x.builder().scalar(x.dtype(), 0);
  for (const double term :
       {1.0 / 12, -691.0 / 32760, 1.0 / 132, -1.0 / 240, 1.0 / 252, -1.0 / 120, 1.0 / 12}) {
    series = (series + term) * inverse_square;
  }
  Value result = log(far) - 0.5 / far - series;
  for (int i = 0; i < shift; ++i) result = result - 1 / (start + i);
  const Value fraction = x - rint(x);
  const Value mirrored = result - std::numbers::pi / map(ScalarOp::tan, std::numbers::pi * fraction);
  return select(reflects, select(equal(fraction, 0), std::nan(""), mirrored), result);
}

DType unsigned_of_size(std::size_t bytes) {
  return bytes == 1 ? DType::uint8 : bytes == 2 ? DType::uint16 : bytes == 4 ? DType::uint32 : DType::uint64;
}

Value bits_of(Value x) { return bitcast(x, unsigned_of_size(size_of(x.dtype()))); }

Value population_count(Value x) {
  Value bits = cast(bits_of(x), DType::uint64);
  const auto shifted = [&](int count) { return map(ScalarOp::shift_right, bits, count); };
  bits = bits - (shifted(1) & 0x5555555555555555);
  bits = (bits & 0x3333333333333333) + (shifted(2) & 0x3333333333333333);
  bits = ((bits + shifted(4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101;
  return cast(shifted(56), DType::uint8);
}

Value convert(Value x, DType dtype, bool truncates) {
  if (is_float(x.dtype()) && is_float(dtype) && truncates && size_of(dtype) < size_of(x.dtype())) {
    const std::int64_t mask = -(std::int64_t{1} << (mantissa_bits(x.dtype()) - mantissa_bits(dtype)));
    x = select(equal(x, x), bitcast(bits_of(x) & mask, x.dtype()), x);
  }
  // TensorFlow's kernels wrap a float that a narrow integer cannot hold.
  if (is_float(x.dtype()) && is_integer(dtype) && size_of(dtype) < 4) x = cast(x, DType::int32);
  if (is_float(x.dtype()) && dtype == DType::uint32) x = cast(x, DType::int64);
  return cast(x, dtype);
}

void lower_cast(Context& c) {
  const DType dtype = c.dtype("DstT");
  if (dtype == c.term(0).dtype) return c.give(c.term(0));
  const auto to_dtype = [&](Value part) { return convert(part, part_dtype(dtype), c.flag("Truncate")); };
  if (is_complex(dtype)) return c.give(parts_of(c.term(0)).each(to_dtype));
  c.give(to_dtype(parts_of(c.term(0)).real));
}

/// Little-endian, as on every host that TensorFlow's files come from.
void lower_bitcast(Context& c) {
  const DType target = c.dtype("type");
  const auto from = static_cast<std::int64_t>(size_of(c.term(0).dtype));
  const auto to = static_cast<std::int64_t>(size_of(target));
  Shape shape = c.term(0).shape;
  if (from > to) shape.push_back(from / to);
  if (from < to) {
    require(!shape.empty() && shape.back() == to / from, "the last extent of {} must be {}", to_string(shape),
            to / from);
    shape.pop_back();
  }
  const DType dtype = part_dtype(target);
  const DType word = unsigned_of_size(size_of(dtype));
  Value bits = insert_axis(flattened(bits_of(c.term(0).value)), 1);
  const auto have = static_cast<std::int64_t>(size_of(bits.dtype()));
  const auto want = static_cast<std::int64_t>(size_of(word));
  if (have > want)
    bits = map(ScalarOp::shift_right, bits, c.builder().iota(bits.dtype(), have / want) * (8 * want));
  bits = cast(bits, word);
  if (have < want) {
    const Value pieces = reshape(bits, {bits.size() / (want / have), want / have});
    bits = sum(map(ScalarOp::shift_left, pieces, c.builder().iota(word, want / have) * (8 * have)), {1});
  }
  const Value result = bitcast(bits, dtype);
  c.give(is_complex(target) ? Term::complex(reshape(result, joined({shape, {2}}))) : reshape(result, shape));
}

void check_numerics(Context& c) {
  c.check(is_finite(c[0]), c.string("message") + ": the tensor holds NaN or an infinity");
  c.give(c[0]);
}

using namespace dtypes;
constexpr DTypes inexact = floats | complexes;

constexpr auto ops = std::to_array<Op>({
    {"Abs", "x", reals, unary<scalar_op<ScalarOp::abs>>},
    {"Acos", "x", inexact, unary<scalar_op<ScalarOp::acos>, complex_acos>},
    {"Acosh", "x", inexact, unary<scalar_op<ScalarOp::acosh>, complex_acosh>},
    {"Asin", "x", inexact, unary<scalar_op<ScalarOp::asin>, complex_asin>},
    {"Asinh", "x", inexact, unary<scalar_op<ScalarOp::asinh>, complex_asinh>},
    {"Atan", "x", inexact, unary<scalar_op<ScalarOp::atan>, complex_atan>},
    {"Atanh", "x", inexact, unary<scalar_op<ScalarOp::atanh>, complex_atanh>},
    {"Bitcast", "input", numbers, lower_bitcast},
    {"Cast", "x", numbers | booleans, lower_cast, "Truncate=false"},
    {"Ceil", "x", floats, unary<scalar_op<ScalarOp::ceil>>},
    {"CheckNumerics", "tensor", floats, check_numerics},
    {"CheckNumericsV2", "tensor", floats, check_numerics},
    {"Cos", "x", inexact, unary<scalar_op<ScalarOp::cos>, complex_cos>},
    {"Cosh", "x", inexact, unary<scalar_op<ScalarOp::cosh>, complex_cosh>},
    {"Digamma", "x", floats, unary<wide<digamma>>},
    {"Elu", "features", floats, named_activation},
    {"Erf", "x", floats, unary<scalar_op<ScalarOp::erf>>},
    {"Erfc", "x", floats, unary<scalar_op<ScalarOp::erfc>>},
    {"Erfinv", "x", floats, unary<wide<erfinv>>},
    {"Exp", "x", inexact, unary<scalar_op<ScalarOp::exp>, exp>},
    {"Expm1", "x", inexact, unary<scalar_op<ScalarOp::expm1>, complex_expm1>},
    {"Floor", "x", floats, unary<scalar_op<ScalarOp::floor>>},
    {"Inv", "x", inexact, unary<reciprocal, reciprocal>},
    {"Invert", "x", integers, [](Context& c) { c.give(~c[0]); }},
    {"IsFinite", "x", floats, unary<is_finite>},
    {"IsInf", "x", floats, [](Context& c) { c.give(equal(abs(c[0]), infinity)); }},
    {"IsNan", "x", floats, [](Context& c) { c.give(not_equal(c[0], c[0])); }},
    {"LeakyRelu", "features", floats,
     [](Context& c) { c.give(activation("LeakyRelu", c[0], c.number("alpha"))); }, "alpha=0.2"},
    {"Lgamma", "x", floats, unary<scalar_op<ScalarOp::lgamma>>},
    {"Log", "x", inexact, unary<scalar_op<ScalarOp::log>, log>},
    {"Log1p", "x", inexact, unary<scalar_op<ScalarOp::log1p>, complex_log1p>},
    {"LogicalNot", "x", booleans, [](Context& c) { c.give(~c[0]); }},
    {"Ndtri", "x", floats, [](Context& c) { c.give(cast(ndtri(c[0]), c[0].dtype())); }},
    {"Neg", "x", numbers, unary<scalar_op<ScalarOp::neg>, negate>},
    {"PopulationCount", "x", integers, unary<population_count>},
    {"Reciprocal", "x", inexact, unary<reciprocal, reciprocal>},
    {"Relu", "features", reals, named_activation},
    {"Relu6", "features", reals, named_activation},
    {"Rint", "x", floats, unary<round_even>},
    {"Round", "x", reals, unary<round_even>},
    {"Rsqrt", "x", inexact, unary<scalar_op<ScalarOp::rsqrt>, complex_rsqrt>},
    {"Selu", "features", floats, unary<wide<selu>>},
    {"Sigmoid", "x", inexact, unary<scalar_op<ScalarOp::sigmoid>, complex_sigmoid>},
    {"Sign", "x", numbers, unary<sign, sign>},
    {"Sin", "x", inexact, unary<scalar_op<ScalarOp::sin>, complex_sin>},
    {"Sinh", "x", inexact, unary<scalar_op<ScalarOp::sinh>, complex_sinh>},
    {"Softplus", "features", floats, unary<wide<softplus>>},
    {"Softsign", "features", floats, unary<wide<softsign>>},
    {"Sqrt", "x", inexact, unary<scalar_op<ScalarOp::sqrt>, sqrt>},
    {"Square", "x", numbers, unary<square, square>},
    {"Tan", "x", inexact, unary<scalar_op<ScalarOp::tan>, complex_tan>},
    {"Tanh", "x", inexact, unary<scalar_op<ScalarOp::tanh>, complex_tanh>},
});

}  // namespace

Value erfinv(Value x) {
  // Winitzki's approximation, then Halley's method. The tails compare through erfc, which keeps its digits.
  constexpr double a = 0.147;
  const Value size = abs(x);
  const Value log_rest = log1p(-size) + log1p(size);
  const Value middle = 2 / (std::numbers::pi * a) + log_rest * 0.5;
  Value y = sqrt(maximum(log_rest / -a, 0) / (sqrt(middle * middle - log_rest / a) + middle));
  for (int step = 0; step < (x.dtype() == DType::float64 ? 3 : 1); ++step) {
    const Value error = select(size < 0.5, map(ScalarOp::erf, y) - size, (1 - size) - map(ScalarOp::erfc, y));
    y = y - error / (2 * std::numbers::inv_sqrtpi * exp(-y * y) + y * error);
  }
  y = select(equal(size, 1), infinity, y);
  return select(x < 0, -y, y);
}

Family unary_ops() { return ops; }

}  // namespace tfkiln::lower
