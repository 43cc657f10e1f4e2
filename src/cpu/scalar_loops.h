#pragma once

#include "base/dtype.h"
#include "cpu/block.h"
#include "ir/scalar_op.h"
#include "tfkiln/tensor.h"

// Each scalar op as a loop over a block: vectorised where there is such a form, else from the op table.

namespace tfkiln::cpu {

/// Calls `visitor` with the C++ type of a dtype that is not a half.
template <class Visitor>
auto visit_arithmetic(DType dtype, const Visitor& visitor) {
  return visit_real(dtype, [&]<class T>(std::type_identity<T>) {
    constexpr bool is_half = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;
    return visitor(std::type_identity<std::conditional_t<is_half, float, T>>{});
  });
}

/// For an op of the table, on operands of `dtype`, which is not a half.
MapLoop map_loop(ir::ScalarOp op, DType dtype);
MapLoop select_loop(DType dtype);
MapLoop cast_loop(DType from, DType to);
ReduceLoop reduce_loop(ir::ScalarOp op, DType dtype);

}  // namespace tfkiln::cpu
