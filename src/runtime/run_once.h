#pragma once

#include <functional>

#include "lower/walk.h"
#include "runtime/executables.h"

namespace tfkiln::runtime {

using Compile = std::function<Executables::Pointer(const ir::Graph&)>;

/// Lowers and performs a function once, caching nothing. The variables that it writes become the model's
/// initial values, and its results are dropped.
void run_once(lower::Model& model, const lower::Walk& walk, std::span<const Array> inputs,
              plan::Backend& backend, const Compile& compile);

}  // namespace tfkiln::runtime
