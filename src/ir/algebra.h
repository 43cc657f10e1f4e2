#pragma once

#include <span>

#include "ir/builder.h"

namespace tfkiln::ir {

/// A simpler value equal to a well-formed node that is about to be made, or a null Value.
Value simpler_form(const Operation& operation, std::span<const Value> operands, const Type& type);

}  // namespace tfkiln::ir
