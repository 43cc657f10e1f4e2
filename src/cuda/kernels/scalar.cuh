#pragma once

#include "common.cuh"
#include "scalar_table.cuh"

// The scalar operations, as `op_name<T>`: the IR's table, then faster forms for float.

template <class T>
constexpr bool is_int = !same<T, float> && !same<T, double>;
template <class T>
constexpr bool is_signed = T(-1) < T(0);
template <class T>
using Bits = typename Choose<is_int<T>, typename Choose<sizeof(T) == 8, u64, u32>::Type, T>::Type;

#define TFKILN_DEFINE(name, arity, domain, expression) \
  template <class T>                                   \
  INLINE T op_##name(T a, T b = T(), T c = T()) {      \
    return static_cast<T>(expression);                 \
  }
TFKILN_SCALAR_OPS(TFKILN_DEFINE)

#if __CUDA_ARCH__ >= 800
template <>
INLINE float op_max(float a, float b, float) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
template <>
INLINE float op_min(float a, float b, float) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

INLINE float fast_exp2(float a) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(a));
  return a;
}

// In half precision, functions whose error is below a half's rounding.
#if TFKILN_APPROXIMATE
INLINE float fast_tanh(float a) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(a));
  return a;
}
template <>
INLINE float op_tanh(float a, float, float) {
  return fast_tanh(a);
}
template <>
INLINE float op_sigmoid(float a, float, float) {
  return __fdividef(1.0F, 1.0F + __expf(-a));
}
template <>
INLINE float op_silu(float a, float, float) {
  const float half = 0.5F * a;
  return fmaf(half, fast_tanh(half), half);
}
/// The normal distribution as tanh of an odd polynomial; the result is within 3e-5 of the exact one.
template <>
INLINE float op_gelu(float a, float, float) {
  const float square = fminf(a * a, 50.0F);
  const float half = 0.5F * a;
  return fmaf(half, fast_tanh(a * fmaf(square, fmaf(square, -3.5151679e-4F, 3.7005646e-2F), 0.79750788F)),
              half);
}
#endif

/// Float to integer cuts towards zero, saturates and sends NaN to zero.
template <class To, class From>
INLINE To convert(From value) {
  if constexpr (is_int<To> && !same<To, bool> && !is_int<From>) {
    constexpr To highest = static_cast<To>(~0ULL >> (64 - 8 * sizeof(To) + is_signed<To>));
    constexpr To lowest = static_cast<To>(~highest);
    if (value != value) return 0;
    return value >= From(highest) ? highest : value <= From(lowest) ? lowest : static_cast<To>(value);
  } else {
    return static_cast<To>(value);
  }
}

/// The greater or the lesser of halves, two at a time. Needs compute capability 8.0.
template <bool is_max, class T, int n>
INLINE Vec<T, n> extreme(const Vec<T, n>& a, const Vec<T, n>& b) {
  auto pairs = words(a);
  const auto others = words(b);
  UNROLL for (int i = 0; i < n / 2; ++i) {
    if constexpr (same<T, f16> && is_max) {
      asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(pairs[i]) : "r"(others[i]));
    } else if constexpr (same<T, f16>) {
      asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(pairs[i]) : "r"(others[i]));
    } else if constexpr (is_max) {
      asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(pairs[i]) : "r"(others[i]));
    } else {
      asm("min.NaN.bf16x2 %0, %0, %1;" : "+r"(pairs[i]) : "r"(others[i]));
    }
  }
  return bit_cast<Vec<T, n>>(pairs);
}

template <int n, class T>
INLINE Vec<T, n> splat(T value) {
  Vec<T, n> values;
  UNROLL for (int i = 0; i < n; ++i) values[i] = value;
  return values;
}

/// Whether a gather's index is in range. If not, raises the flag `fault`, if any, for the host.
INLINE bool check_index(i64 index, i64 extent, void* fault) {
  const bool valid = static_cast<u64>(index) < static_cast<u64>(extent);
  if (!valid && fault != nullptr) *static_cast<volatile u8*>(fault) = 1;
  return valid;
}
