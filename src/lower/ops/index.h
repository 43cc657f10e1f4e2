#pragma once

#include "lower/ops/common.h"

// Indexed updates, which ops on variables share with ops on tensors. A run fails on an index out of range.

namespace tfkiln::lower {

/// `base` with updates [index..., rest of base] combined into the rows that `index` names.
Value scatter_rows(const Context& c, Value base, Value index, Value updates, ScalarOp combine);
/// The same, where the last axis of `index` holds coordinates along the leading axes of `base`.
Value scatter_nd(const Context& c, Value base, Value index, Value updates, ScalarOp combine);
/// `base` with `update` broadcast into the strided slice that operands 1 to 3 and the node's masks describe.
Value update_strided_slice(const Context& c, Value base, Value update);

}  // namespace tfkiln::lower
