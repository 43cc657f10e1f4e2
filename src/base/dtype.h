#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "base/text.h"
#include "tfkiln/tensor.h"

namespace tfkiln {

using Float16 = _Float16;

struct BFloat16 {
  std::uint16_t bits = 0;

  BFloat16() = default;
  /// Rounds to nearest even.
  explicit BFloat16(float value) {
    const auto wide = std::bit_cast<std::uint32_t>(value);
    const bool is_nan = (wide & 0x7fffffffU) > 0x7f800000U;
    bits =
        static_cast<std::uint16_t>((is_nan ? wide | 0x400000U : wide + 0x7fffU + ((wide >> 16) & 1U)) >> 16);
  }
  explicit operator float() const { return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16); }
};

constexpr bool is_float(DType dtype) { return dtype >= DType::float16 && dtype <= DType::float64; }
constexpr bool is_half(DType dtype) { return dtype == DType::float16 || dtype == DType::bfloat16; }
constexpr bool is_integer(DType dtype) { return dtype >= DType::int8 && dtype <= DType::uint64; }
constexpr bool is_unsigned(DType dtype) { return dtype >= DType::uint8 && dtype <= DType::uint64; }
constexpr bool is_complex(DType dtype) { return dtype == DType::complex64 || dtype == DType::complex128; }

/// Calls `visitor(std::type_identity<T>{})` with the C++ type of a boolean, integer or float dtype.
template <class Visitor>
decltype(auto) visit_real(DType dtype, const Visitor& visitor) {
  // clang-format off
  switch (dtype) {
    case DType::boolean: return visitor(std::type_identity<bool>{});
    case DType::int8: return visitor(std::type_identity<std::int8_t>{});
    case DType::int16: return visitor(std::type_identity<std::int16_t>{});
    case DType::int32: return visitor(std::type_identity<std::int32_t>{});
    case DType::int64: return visitor(std::type_identity<std::int64_t>{});
    case DType::uint8: return visitor(std::type_identity<std::uint8_t>{});
    case DType::uint16: return visitor(std::type_identity<std::uint16_t>{});
    case DType::uint32: return visitor(std::type_identity<std::uint32_t>{});
    case DType::uint64: return visitor(std::type_identity<std::uint64_t>{});
    case DType::float16: return visitor(std::type_identity<Float16>{});
    case DType::bfloat16: return visitor(std::type_identity<BFloat16>{});
    case DType::float32: return visitor(std::type_identity<float>{});
    case DType::float64: return visitor(std::type_identity<double>{});
    default: fail<UnsupportedError>("expected a real-valued dtype, got {}", dtype);
  }
  // clang-format on
}

}  // namespace tfkiln
