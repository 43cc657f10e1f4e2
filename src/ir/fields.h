#pragma once

#include <variant>

#include "ir/graph.h"

namespace tfkiln::ir {

/// Calls `visitor(name, field)` for each field of an operation, const or not, except those of an Input, a
/// Constant and a Map. The text form and the merging of equal nodes both rest on it.
template <class MaybeConstOperation, class Visitor>
void for_each_field(MaybeConstOperation& operation, const Visitor& visitor) {
  std::visit(
      [&](auto& kind) {
#define TFKILN_FIELD(name) \
  if constexpr (requires { kind.name; }) visitor(#name, kind.name);
        TFKILN_FIELD(order)
        TFKILN_FIELD(start)
        TFKILN_FIELD(step)
        TFKILN_FIELD(low)
        TFKILN_FIELD(high)
        TFKILN_FIELD(axis)
        TFKILN_FIELD(range_error)
        TFKILN_FIELD(combine)
        TFKILN_FIELD(axes)
        TFKILN_FIELD(average)
        if constexpr (requires { kind.window; }) {
          visitor("size", kind.window.size);
          visitor("stride", kind.window.stride);
          visitor("dilation", kind.window.dilation);
          visitor("low", kind.window.low);
          visitor("high", kind.window.high);
        }
        TFKILN_FIELD(groups)
        TFKILN_FIELD(scale)
#undef TFKILN_FIELD
      },
      operation);
}

}  // namespace tfkiln::ir
