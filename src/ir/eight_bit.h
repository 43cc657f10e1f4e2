#pragma once

#include <cstdint>

#include "ir/builder.h"

// 8-bit tensors and products. A tensor is quantised as `quantize(x * constant)`, and read back as
// `cast(q) * constant`. A float8 can only be made by `quantize`, moved, cast, and multiplied.

namespace tfkiln::ir {

constexpr bool is_eight_bit(DType dtype) {
  return dtype == DType::int8 || dtype == DType::uint8 || dtype == DType::float8;
}

/// The most products in one sum, which then fits in 32 bits.
inline constexpr std::int64_t max_eight_bit_depth = 1 << 16;

/// Whether the node is a Dot or Conv of 8-bit operands whose result is their exact sum as float32.
bool is_eight_bit_product(const Graph& graph, const Node& node);

/// ScalarOp::quantize of a float32.
Value quantize(Value x, DType dtype);
/// `product` is a Dot of two matrices, or a Conv of one group.
Value eight_bit_product(const Operation& product, Value x, Value weights);

/// float8 is E4M3: it has no infinities, and 0x7f and 0xff are NaN.
inline constexpr float largest_float8 = 448;
/// Rounds to nearest even, and saturates.
std::uint8_t to_float8(float value);
float from_float8(std::uint8_t bits);

/// ScalarOp::quantize of each element of a float32 tensor.
Tensor quantize(const Tensor& tensor, DType dtype);
/// The elements of a float8 tensor as float32.
Tensor widen_float8(const Tensor& tensor);

}  // namespace tfkiln::ir
