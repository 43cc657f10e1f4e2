#pragma once

#include <span>

#include "lower/op.h"

// The built-in rows of the op table. Each family is a constexpr array in the file of its name; a new one is
// declared here and listed in table.cpp.

namespace tfkiln::lower {

using Family = std::span<const Op>;

}  // namespace tfkiln::lower
