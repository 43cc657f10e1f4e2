#pragma once

#include <memory>
#include <string_view>

#include "plan/backend.h"

namespace tfkiln::engine {

/// The backend for a BuildOptions::device. Throws InputError for a name that is none, and DeviceError for a
/// GPU that was asked for and cannot be used.
std::unique_ptr<plan::Backend> open_device(std::string_view device, plan::BackendOptions options);

}  // namespace tfkiln::engine
