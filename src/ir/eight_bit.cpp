#include "ir/eight_bit.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

namespace tfkiln::ir {
namespace {

constexpr std::uint32_t float8_nan = 0x7f, float8_sign = 0x80;
constexpr float least_normal_float8 = 0x1p-6F, least_float8 = 0x1p-9F;
/// From float32 to float8, the mantissa loses these bits and the exponent this much bias.
constexpr std::uint32_t dropped_bits = 20, dropped_bias = (127 - 7) << 3;

/// To nearest even, for magnitudes below 2^22. Unlike std::rint, this vectorises on every processor.
float rounded(float value) {
  constexpr float shift = 0x1.8p23F;
  return (value + shift) - shift;
}

template <class Level>
void quantize_all(std::span<const float> from, Level* to) {
  constexpr float low = std::numeric_limits<Level>::min(), high = std::numeric_limits<Level>::max();
  for (const float value : from) {
    const float number = std::isnan(value) ? 0 : value;
    *to++ = static_cast<Level>(rounded(std::min(std::max(number, low), high)));
  }
}

}  // namespace

bool is_eight_bit_product(const Graph& graph, const Node& node) {
  return (node.is<Dot>() || node.is<Conv>()) && node.type.dtype == DType::float32 &&
         is_eight_bit(graph[node.operands[0]].type.dtype);
}

Value quantize(Value x, DType dtype) { return x.builder().make(Map{ScalarOp::quantize}, {&x, 1}, {dtype}); }

Value eight_bit_product(const Operation& product, Value x, Value weights) {
  return x.builder().make(product, std::array{x, weights}, {DType::float32});
}

std::uint8_t to_float8(float value) {
  const float magnitude = std::min(std::abs(value), largest_float8);
  const auto bits = std::bit_cast<std::uint32_t>(magnitude);
  const std::uint32_t tie_breaker = (1U << (dropped_bits - 1)) - 1 + ((bits >> dropped_bits) & 1U);
  const std::uint32_t code = std::isnan(value) ? float8_nan
                             : magnitude < least_normal_float8
                                 ? static_cast<std::uint32_t>(rounded(magnitude / least_float8))
                                 : ((bits + tie_breaker) >> dropped_bits) - dropped_bias;
  return static_cast<std::uint8_t>(code | (std::signbit(value) ? float8_sign : 0));
}

float from_float8(std::uint8_t bits) {
  const std::uint32_t code = bits & ~float8_sign;
  const float magnitude = code == float8_nan ? std::numeric_limits<float>::quiet_NaN()
                          : code < 8         ? static_cast<float>(code) * least_float8
                                             : std::bit_cast<float>((code + dropped_bias) << dropped_bits);
  return (bits & float8_sign) != 0 ? -magnitude : magnitude;
}

Tensor quantize(const Tensor& tensor, DType dtype) {
  Tensor result(dtype, tensor.shape());
  const std::span values = tensor.values<const float>();
  if (dtype == DType::int8) {
    quantize_all(values, result.values<std::int8_t>().data());
  } else if (dtype == DType::uint8) {
    quantize_all(values, result.values<std::uint8_t>().data());
  } else {
    std::ranges::transform(values, result.values<std::uint8_t>().begin(), to_float8);
  }
  return result;
}

Tensor widen_float8(const Tensor& tensor) {
  std::array<float, 256> table{};
  for (std::size_t bits = 0; bits < table.size(); ++bits) table[bits] = from_float8(bits);
  Tensor result(DType::float32, tensor.shape());
  std::ranges::transform(tensor.values<std::uint8_t>(), result.values<float>().begin(),
                         [&](std::uint8_t bits) { return table[bits]; });
  return result;
}

}  // namespace tfkiln::ir
