#pragma once

#include "cpu/block.h"

namespace tfkiln::cpu::simd {

/// to[i] = from[positions[i]] for as long as neighbouring positions lie close together, and below `limit`.
/// Returns how many elements of four bytes it wrote.
Index gather_nearby(void* to, const void* from, const std::int32_t* positions, Index count, Index limit);

}  // namespace tfkiln::cpu::simd
