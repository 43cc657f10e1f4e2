#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "base/dtype.h"
#include "ir/scalar_op.h"

// The table of scalar operations as host code: `scalar::add_op::apply<T>(a, b)`.

namespace tfkiln::ir {

enum class Domain : std::uint8_t { real, number, integer, any, compare };

/// `any` for the ops that mix dtypes.
Domain domain(ScalarOp op);

constexpr bool accepts(Domain domain, DType dtype) {
  if (domain == Domain::real) return is_float(dtype);
  if (domain == Domain::number) return is_float(dtype) || is_integer(dtype);
  return domain != Domain::integer || !is_float(dtype);
}

namespace scalar {

template <class T>
inline constexpr bool is_int = std::is_integral_v<T>;
template <class T>
inline constexpr bool is_signed = std::is_signed_v<T>;
template <class T>
using Bits =
    std::conditional_t<is_int<T>, std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>, T>;

/// Whether an op of this domain is computed in `T`.
template <class T>
constexpr bool computes(Domain domain) {
  return accepts(domain, std::is_same_v<T, bool> ? DType::boolean
                         : is_int<T>             ? DType::int32
                                                 : DType::float32);
}

// The expressions are written for every type at once.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wtype-limits"
// NOLINTBEGIN
#define TFKILN_FUNCTOR(name, arity, domain_name, expression)                                                \
  struct name##_op {                                                                                        \
    static constexpr Domain domain = Domain::domain_name;                                                   \
    template <class T>                                                                                      \
    static auto apply(T a, [[maybe_unused]] T b) {                                                          \
      using std::floor, std::ceil, std::rint, std::sqrt, std::exp, std::expm1, std::log, std::log1p;        \
      using std::sin, std::cos, std::tan, std::asin, std::acos, std::atan, std::sinh, std::cosh, std::tanh; \
      using std::asinh, std::acosh, std::atanh, std::erf, std::erfc, std::lgamma, std::fmod, std::pow;      \
      using std::atan2;                                                                                     \
      return static_cast<std::conditional_t<domain == Domain::compare, bool, T>>(expression);               \
    }                                                                                                       \
  };
TFKILN_SCALAR_OPS(TFKILN_FUNCTOR)
#undef TFKILN_FUNCTOR
// NOLINTEND
#pragma GCC diagnostic pop

/// ScalarOp::cast between any two real types.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<From, BFloat16> || std::is_same_v<From, Float16>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return BFloat16(static_cast<float>(value));
  } else if constexpr (is_int<To> && !std::is_same_v<To, bool> && !is_int<From>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<From>(Limits::min())) return Limits::min();
    return value >= static_cast<From>(Limits::max()) ? Limits::max() : static_cast<To>(value);
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse)
  }
}

}  // namespace scalar
}  // namespace tfkiln::ir
