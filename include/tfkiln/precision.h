#pragma once

#include <cstdint>

namespace tfkiln {

/// How an engine may compute a model's float32 maths. Sums are always accumulated in FP32, and inputs
/// and outputs keep the model's own dtypes.
enum class Precision : std::uint8_t {
  fp32,  ///< Real FP32 accuracy.
  tf32,  ///< FP32 storage; products round their operands to a 10-bit mantissa.
  bf16,  ///< BF16 storage for weights and for the activations around products.
  fp16,  ///< FP16 storage, likewise.
  int8,  ///< Products of calibrated 8-bit integers; the rest as fp16.
  fp8,   ///< Products of calibrated E4M3 floats; the rest as fp16.
};

constexpr bool is_eight_bit(Precision precision) {
  return precision == Precision::int8 || precision == Precision::fp8;
}

}  // namespace tfkiln
