// Elementwise ops of several operands.

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "lower/ops/complex.h"

namespace tfkiln::lower {
namespace {

template <auto Function>
void real_binary(Context& c) {
  c.give(Function(c[0], c[1]));
}

/// `Function` takes two Values or two Complexes.
template <auto Function>
void binary(Context& c) {
  if (is_complex(c.term(0).dtype)) return c.give(Function(parts_of(c.term(0)), parts_of(c.term(1))));
  c.give(Function(c[0], c[1]));
}

template <ScalarOp Operation>
void scalar_op(Context& c) {
  c.give(map(Operation, c[0], c[1]));
}

template <void (*Lower)(Context&)>
void dividing(Context& c) {
  if (is_integer(c.term(1).dtype) && c[0].size() > 0) c.check(not_equal(c[1], 0), "integer division by zero");
  Lower(c);
}

/// Calls `combine` on the host, on each pair of strings that broadcasting makes.
template <class Combine>
void combine_strings(Context& c, DType dtype, Combine combine) {
  if (c.term(1).dtype != DType::string) c.reject(1, "must hold strings");
  const Shape shape = ir::broadcast_shapes(c.term(0).shape, c.term(1).shape);
  // Nothing for an operand that has the whole shape, or one element.
  const auto places = [&](int position) {
    const std::int64_t size = element_count(c.term(position).shape);
    return size == 1 || size == element_count(shape)
               ? Tensor()
               : broadcast(positions(c.builder(), c.term(position).shape), shape).tensor();
  };
  c.give_host([=, left = places(0), right = places(1)](std::span<const Tensor> strings) {
    const auto at = [](const Tensor& operand, const Tensor& where, std::int64_t i) -> const std::string& {
      return operand.values<std::string>()[where.size() > 0      ? where.values<std::int64_t>()[i]
                                           : operand.size() == 1 ? 0
                                                                 : i];
    };
    const Tensor result(dtype, shape);
    for (std::int64_t i = 0;
         auto& element : result.values<std::invoke_result_t<Combine, std::string, std::string>>()) {
      element = combine(at(strings[0], left, i), at(strings[1], right, i));
      ++i;
    }
    return std::vector{result};
  });
}

void add(Context& c) {
  if (c.term(0).dtype != DType::string) return binary<std::plus{}>(c);
  combine_strings(c, DType::string, [](const std::string& a, const std::string& b) { return a + b; });
}

bool broadcast_together(const Shape& a, const Shape& b) {
  const auto shared = static_cast<std::ptrdiff_t>(std::min(a.size(), b.size()));
  return std::equal(a.end() - shared, a.end(), b.end() - shared,
                    [](std::int64_t x, std::int64_t y) { return x == y || x == 1 || y == 1; });
}

template <bool Equal>
void compare(Context& c) {
  if (!c.flag("incompatible_shape_error") && !broadcast_together(c.term(0).shape, c.term(1).shape)) {
    c.give(c.builder().scalar(DType::boolean, !Equal));
  } else if (c.term(0).dtype == DType::string) {
    combine_strings(c, DType::boolean,
                    [](const std::string& a, const std::string& b) { return (a == b) == Equal; });
  } else if (is_complex(c.term(0).dtype)) {
    c.give(equal(equal(parts_of(c.term(0)), parts_of(c.term(1))), Equal));
  } else {
    c.give(Equal ? equal(c[0], c[1]) : not_equal(c[0], c[1]));
  }
}

Value zero_where_zero(Value x, Value result) { return select(equal(x, 0), 0, result); }

Complex zero_where_zero(Complex z, Complex result) {
  return result.each([&](Value part) { return select(equal(z.real, 0) & equal(z.imag, 0), 0, part); });
}

Value conjugate(Value x) { return x; }

Value floor_div(Value a, Value b) {
  if (is_float(a.dtype())) return floor(a / b);
  const Value rest = a - a / b * b;
  return a / b - cast(not_equal(rest, 0) & not_equal(rest < 0, b < 0), a.dtype());
}

Value truncate_div(Value a, Value b) {
  const Value quotient = a / b;
  return is_float(a.dtype()) ? select(quotient < 0, ceil(quotient), floor(quotient)) : quotient;
}

/// By squaring, for each bit that the exponent can have.
Value integer_power(Value base, Value exponent) {
  const std::optional<double> constant = exponent.splat();
  const int bits = constant ? std::ilogb(*constant + 1) + 1 : static_cast<int>(8 * size_of(base.dtype()));
  Value result = base.builder().full(base.dtype(), ir::broadcast_shapes(base.shape(), exponent.shape()), 1);
  for (int bit = 0; bit < bits; ++bit) {
    result = select(not_equal(exponent & 1, 0), result * base, result);
    exponent = map(ScalarOp::shift_right, exponent, 1);
    base = base * base;
  }
  return result;
}

void power(Context& c) {
  if (is_complex(c.term(0).dtype)) {
    const Complex base = parts_of(c.term(0));
    const Complex exponent = parts_of(c.term(1));
    const Complex one = parts_of(c.builder().scalar(base.real.dtype(), 1));
    return c.give(select(equal(exponent, one - one), one, zero_where_zero(base, exp(log(base) * exponent))));
  }
  const Value base = c[0];
  if (is_integer(base.dtype())) {
    if (base.size() > 0) c.check(c[1] >= 0, "integers cannot be raised to a negative power");
    return c.give(integer_power(base, c[1]));
  }
  const Value general = map(ScalarOp::pow, base, c[1]);
  const double exponent = c[1].splat().value_or(0);
  if (exponent != 2 && exponent != 3) return c.give(general);
  c.give(broadcast(exponent == 2 ? base * base : base * base * base, general.shape()));
}

template <ScalarOp Shift>
void shift(Context& c) {
  c.give(map(Shift, c[0], clamp(c[1], 0, 8 * size_of(c[0].dtype()) - 1)));
}

Value next_after(Value from, Value towards) {
  const DType word = from.dtype() == DType::float32 ? DType::int32 : DType::int64;
  const Value bits = bitcast(from, word);
  const Value tiny = from.builder().scalar(word, 1);
  const Value off_zero = select(towards > 0, tiny, lowest(from.builder(), word) + 1);
  const Value stepped =
      select(equal(from, 0), off_zero, select(equal(from < towards, from > 0), bits + 1, bits - 1));
  return select((from < towards) | (from > towards), bitcast(stepped, from.dtype()),
                select(equal(from, from), towards, from));
}

void select_rows(Context& c) {
  require_same_shape(c, 2, 1);
  Value condition = c[0];
  if (condition.rank() == 1 && c[1].rank() > 1 && condition.size() == c[1].extent(0)) {
    condition = along(condition, 0, c[1].rank());
  } else if (condition.rank() > 0) {
    require_same_shape(c, 0, 1);
  }
  c.give(select(condition, c[1], c[2]));
}

void clip_by_value(Context& c) {
  for (const int bound : {1, 2}) {
    if (c[bound].rank() > 0) require_same_shape(c, bound, 0);
  }
  c.give(maximum(minimum(c[0], c[2]), c[1]));
}

void add_n(Context& c) {
  Value total = c[0];
  for (int i = 1; i < c.count(); ++i) {
    require_same_shape(c, i, 0);
    total = total + c[i];
  }
  c.give(total);
}

void bias_add(Context& c) {
  require_rank_at_least(c, 0, 2);
  const Value x = to_channels_last(c, c[0]);
  if (c.ranked(1, 1).size() != x.extent(-1))
    c.reject(1, text("must have {} elements, one for each channel", x.extent(-1)));
  c.give(from_channels_last(c, x + c[1]));
}

using namespace dtypes;
constexpr DTypes inexact = floats | complexes;

constexpr auto ops = std::to_array<Op>({
    {"AccumulateNV2", "inputs...", numbers, add_n, "", Mode::by_parts},
    {"Add", "x, y", numbers | strings, add},
    {"AddN", "inputs...", numbers, add_n, "", Mode::by_parts},
    {"AddV2", "x, y", numbers, add},
    {"ApproximateEqual", "x, y", floats, [](Context& c) { c.give(abs(c[0] - c[1]) < c.number("tolerance")); },
     "tolerance=1e-5"},
    {"Atan2", "y, x", floats, scalar_op<ScalarOp::atan2>},
    {"BiasAdd", "value, bias", numbers, bias_add, "data_format=NHWC", Mode::by_parts},
    {"BiasAddV1", "value, bias", numbers, bias_add, "data_format=NHWC", Mode::by_parts},
    {"BitwiseAnd", "x, y", integers, scalar_op<ScalarOp::bit_and>},
    {"BitwiseOr", "x, y", integers, scalar_op<ScalarOp::bit_or>},
    {"BitwiseXor", "x, y", integers, scalar_op<ScalarOp::bit_xor>},
    {"ClipByValue", "t, clip_value_min, clip_value_max", reals, clip_by_value},
    {"Div", "x, y", numbers, dividing<binary<std::divides{}>>},
    {"DivNoNan", "x, y", inexact, binary<[](auto x, auto y) { return zero_where_zero(y, x / y); }>},
    {"Equal", "x, y", all, compare<true>, "incompatible_shape_error=true"},
    {"FloorDiv", "x, y", reals, dividing<real_binary<floor_div>>},
    {"FloorMod", "x, y", reals, dividing<real_binary<floor_mod>>},
    {"Greater", "x, y", reals, real_binary<std::greater{}>},
    {"GreaterEqual", "x, y", reals, real_binary<std::greater_equal{}>},
    {"LeftShift", "x, y", integers, shift<ScalarOp::shift_left>},
    {"Less", "x, y", reals, scalar_op<ScalarOp::less>},
    {"LessEqual", "x, y", reals, scalar_op<ScalarOp::less_equal>},
    {"LogicalAnd", "x, y", booleans, scalar_op<ScalarOp::bit_and>},
    {"LogicalOr", "x, y", booleans, scalar_op<ScalarOp::bit_or>},
    {"Maximum", "x, y", reals, scalar_op<ScalarOp::max>},
    {"Minimum", "x, y", reals, scalar_op<ScalarOp::min>},
    {"Mod", "x, y", reals, dividing<real_binary<std::modulus{}>>},
    {"Mul", "x, y", numbers, binary<std::multiplies{}>},
    {"MulNoNan", "x, y", inexact, binary<[](auto x, auto y) { return zero_where_zero(y, x * y); }>},
    {"NextAfter", "x1, x2", {DType::float32, DType::float64}, real_binary<next_after>},
    {"NotEqual", "x, y", all, compare<false>, "incompatible_shape_error=true"},
    {"Pow", "x, y:either", numbers, power},
    {"RealDiv", "x, y", numbers, dividing<binary<std::divides{}>>},
    {"RightShift", "x, y", integers, shift<ScalarOp::shift_right>},
    {"Select", "condition, *t, e", all, select_rows, "", Mode::by_parts},
    {"SelectV2", "condition, *t, e", all, [](Context& c) { c.give(select(c[0], c[1], c[2])); }, "",
     Mode::by_parts},
    {"SquaredDifference", "x, y", numbers, binary<[](auto x, auto y) { return (x - y) * conjugate(x - y); }>},
    {"Sub", "x, y", numbers, binary<std::minus{}>},
    {"TruncateDiv", "x, y", reals, dividing<real_binary<truncate_div>>},
    {"TruncateMod", "x, y", reals, dividing<real_binary<std::modulus{}>>},
    {"Xdivy", "x, y", inexact, binary<[](auto x, auto y) { return zero_where_zero(x, x / y); }>},
    {"Xlog1py", "x, y", floats, [](Context& c) { c.give(zero_where_zero(c[0], c[0] * log1p(c[1]))); }},
    {"Xlogy", "x, y", inexact, binary<[](auto x, auto y) { return zero_where_zero(x, x * log(y)); }>},
});

}  // namespace

Family binary_ops() { return ops; }

}  // namespace tfkiln::lower
