#pragma once

#include <memory>

#include "plan/backend.h"

namespace tfkiln::cuda {

/// Throws DeviceError, naming what is missing, where the GPU, its driver or NVRTC cannot be used.
std::unique_ptr<plan::Backend> make_backend(int ordinal, plan::BackendOptions options);

}  // namespace tfkiln::cuda
