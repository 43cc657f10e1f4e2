#pragma once

#include "cpu/block.h"
#include "ir/scalar_op.h"
#include "tfkiln/tensor.h"

// Each scalar op as a loop over a block: vectorised where there is such a form, else from the op table.

namespace tfkiln::cpu {

/// For an op of the table, on operands of `dtype`, which is not a half.
MapLoop map_loop(ir::ScalarOp op, DType dtype);
MapLoop select_loop(DType dtype);
MapLoop cast_loop(DType from, DType to);
ReduceLoop reduce_loop(ir::ScalarOp op, DType dtype);

}  // namespace tfkiln::cpu
