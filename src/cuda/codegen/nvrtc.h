#pragma once

#include <string>

#include "cuda/target.h"

namespace tfkiln::cuda {

/// Throws DeviceError unless NVRTC can be loaded.
void require_nvrtc();

/// A cubin, or PTX for an emulated target. Needs no GPU, and is thread-safe.
std::string compile_kernel(const std::string& source, const Target& target);

/// Stands for everything that compile_kernel() depends on, the templates included.
std::string kernel_key(const std::string& source, const Target& target);
/// Changes when any kernel's key does.
std::string templates_key(const Target& target);

}  // namespace tfkiln::cuda
