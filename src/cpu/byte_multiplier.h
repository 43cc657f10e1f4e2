#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "cpu/block.h"
#include "tfkiln/tensor.h"

namespace tfkiln::cpu {

/// Multiplies blocks of one size: rows of int8 or uint8 by packed int8 weights, into exact float32 sums.
class ByteMultiplier {
 public:
  struct Sizes {
    DType input = DType::uint8;
    /// `columns` is a multiple of `column_grain`.
    Index rows = 0, columns = 0, depth = 0;
  };
  static constexpr Index column_grain = 32;

  virtual ~ByteMultiplier() = default;

  /// Tells layouts of packed weights apart. Up to the first semicolon, it is a name for profiles.
  virtual std::string layout() const = 0;
  virtual std::size_t packed_bytes() const = 0;
  /// `weights` is [depth, columns].
  virtual void pack(const std::int8_t* weights, void* packed) const = 0;

  virtual std::size_t scratch_bytes() const = 0;
  /// Writes [rows, columns]. With `has_same_rows`, `scratch` is as the last call for these rows left it.
  virtual void multiply(const void* rows, const void* packed, float* sums, std::byte* scratch,
                        bool has_same_rows) const = 0;
};

/// Whether the processor sums 8-bit products in 32 bits, by VNNI or AMX.
bool has_byte_dot_products();
/// Without has_byte_dot_products(), oneDNN saturates the sum of each two products at 16 bits.
std::unique_ptr<ByteMultiplier> make_onednn_multiplier(const ByteMultiplier::Sizes& sizes);
/// Widens both operands to 16 bits.
std::unique_ptr<ByteMultiplier> make_pair_multiplier(const ByteMultiplier::Sizes& sizes);

}  // namespace tfkiln::cpu
