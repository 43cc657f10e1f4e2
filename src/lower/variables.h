#pragma once

#include <string>
#include <string_view>

#include "lower/tracer.h"

namespace tfkiln::lower {

/// A handle, or a TF1 reference. The variable's value is the tracer's to keep.
struct Variable : Object {
  std::string name;
  /// Whether it stands for its value wherever a tensor is needed.
  bool is_reference = false;
};

/// Throws ModelError if the variable has no value.
Item read_variable(Tracer& tracer, const Variable& variable);

/// Whether the op takes its first operand as a variable, not as the variable's value.
bool takes_reference(std::string_view op);

}  // namespace tfkiln::lower
