#pragma once

#include "tfkiln/tensor.h"

namespace tfkiln::lower {

/// Each string read as a number of `dtype`, as TensorFlow reads it; for a string dtype, the strings.
Tensor parse_strings(const Tensor& strings, DType dtype);

}  // namespace tfkiln::lower
