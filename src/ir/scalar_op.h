#pragma once

#include <cstdint>
#include <string_view>

// The one table of scalar operations: X(name, arity, domain, expression).
//
// The expression is C++ over the operands `a`, `b`, `c` and their type `T`, valid both on the host and in
// a CUDA kernel. It may use <cmath>'s functions unqualified, `is_int<T>`, `is_signed<T>` and `Bits<T>`
// (the unsigned type, at least 32 bits wide, in which integers wrap; `T` itself for floats). Halves are
// computed as float. Domains: `real` (floats), `number` (floats and integers), `integer` (integers and
// bool), `any`, and `compare` (any, giving bool). Integer division by zero gives zero.
// clang-format off
#define TFKILN_SCALAR_OPS(X)                                                                              \
  X(neg, 1, number, is_int<T> ? T(Bits<T>(0) - Bits<T>(a)) : T(-a))                                       \
  X(abs, 1, number, is_int<T> ? (a < T(0) ? T(Bits<T>(0) - Bits<T>(a)) : a) : T(a == T(0) ? T(0) : a < T(0) ? -a : a)) \
  X(floor, 1, real, floor(a))                                                                             \
  X(ceil, 1, real, ceil(a))                                                                               \
  X(round, 1, real, rint(a))                                                                              \
  X(sqrt, 1, real, sqrt(a))                                                                               \
  X(rsqrt, 1, real, T(1) / sqrt(a))                                                                       \
  X(exp, 1, real, exp(a))                                                                                 \
  X(expm1, 1, real, expm1(a))                                                                             \
  X(log, 1, real, log(a))                                                                                 \
  X(log1p, 1, real, log1p(a))                                                                             \
  X(sin, 1, real, sin(a))                                                                                 \
  X(cos, 1, real, cos(a))                                                                                 \
  X(tan, 1, real, tan(a))                                                                                 \
  X(asin, 1, real, asin(a))                                                                               \
  X(acos, 1, real, acos(a))                                                                               \
  X(atan, 1, real, atan(a))                                                                               \
  X(sinh, 1, real, sinh(a))                                                                               \
  X(cosh, 1, real, cosh(a))                                                                               \
  X(tanh, 1, real, tanh(a))                                                                               \
  X(asinh, 1, real, asinh(a))                                                                             \
  X(acosh, 1, real, acosh(a))                                                                             \
  X(atanh, 1, real, atanh(a))                                                                             \
  X(erf, 1, real, erf(a))                                                                                 \
  X(erfc, 1, real, erfc(a))                                                                               \
  X(lgamma, 1, real, lgamma(a))                                                                           \
  X(sigmoid, 1, real, T(1) / (T(1) + exp(-a)))                                                            \
  X(silu, 1, real, a / (T(1) + exp(-a)))                                                                  \
  X(gelu, 1, real, T(0.5) * a * erfc(a * T(-0.70710678118654752)))                                        \
  X(add, 2, number, Bits<T>(a) + Bits<T>(b))                                                              \
  X(sub, 2, number, Bits<T>(a) - Bits<T>(b))                                                              \
  X(mul, 2, number, Bits<T>(a) * Bits<T>(b))                                                              \
  X(div, 2, real, a / b)                                                                                  \
  X(fmod, 2, real, fmod(a, b))                                                                            \
  X(pow, 2, real, pow(a, b))                                                                              \
  X(atan2, 2, real, atan2(a, b))                                                                          \
  X(quotient, 2, integer, b == T(0) ? T(0) : is_signed<T> && b == T(-1) ? T(Bits<T>(0) - Bits<T>(a)) : T(a / b)) \
  X(remainder, 2, integer, b == T(0) || (is_signed<T> && b == T(-1)) ? T(0) : T(a % b))                   \
  X(max, 2, any, a > b || a != a ? a : b)                                                                 \
  X(min, 2, any, a < b || a != a ? a : b)                                                                 \
  X(bit_and, 2, integer, a & b)                                                                           \
  X(bit_or, 2, integer, a | b)                                                                            \
  X(bit_xor, 2, integer, a ^ b)                                                                           \
  X(shift_left, 2, integer, Bits<T>(a) << (Bits<T>(b) % (8 * sizeof(T))))                                 \
  X(shift_right, 2, integer, a >> (Bits<T>(b) % (8 * sizeof(T))))                                         \
  X(equal, 2, compare, a == b)                                                                            \
  X(not_equal, 2, compare, a != b)                                                                        \
  X(less, 2, compare, a < b)                                                                              \
  X(less_equal, 2, compare, a <= b)
// clang-format on

namespace tfkiln::ir {

enum class ScalarOp : std::uint8_t {
#define TFKILN_ENUMERATOR(name, arity, domain, expression) name,
  TFKILN_SCALAR_OPS(TFKILN_ENUMERATOR)
#undef TFKILN_ENUMERATOR
  // These four mix dtypes, so each executor spells them itself.
  select,   ///< a ? b : c, with a bool `a`.
  cast,     ///< To the node's dtype. Float to integer cuts towards zero, saturates and sends NaN to zero.
  bitcast,  ///< To a dtype of the same size.
  /// From float32 to the node's int8, uint8 or float8. It rounds to nearest even and saturates; NaN becomes
  /// zero in the integers.
  quantize,
};

std::string_view to_string(ScalarOp op);
int arity(ScalarOp op);

}  // namespace tfkiln::ir
