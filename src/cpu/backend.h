#pragma once

#include <memory>

#include "plan/backend.h"

namespace tfkiln::cpu {

/// Computes float32 maths in FP32, whatever the options' precision.
std::unique_ptr<plan::Backend> make_backend(plan::BackendOptions options);

}  // namespace tfkiln::cpu
