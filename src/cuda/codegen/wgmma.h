#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tfkiln/tensor.h"

namespace tfkiln::cuda {

/// How a wgmma takes its operands.
struct WgmmaForm {
  /// The left one is four registers of a fragment, rather than the descriptor of a tile.
  bool left_in_registers = false;
  /// The rows of the right one's tile run across the depth, rather than along it.
  bool right_transposed = false;
};

/// The static function `name(sums, left, right, bool adds)`, a product of 64 rows of `dtype` by `columns`
/// over a depth of 32 bytes. It has to be generated, as the instruction takes each sum as an operand of its
/// own.
std::string print_wgmma(std::string_view name, std::int64_t columns, DType dtype, WgmmaForm form = {});

}  // namespace tfkiln::cuda
