#pragma once

#include <functional>
#include <memory>

#include "plan/backend.h"

namespace tfkiln::engine {

/// A backend that runs ir::evaluate. `on_compile`, if given, sees each graph that it is handed.
std::unique_ptr<plan::Backend> make_reference_backend(std::function<void(const ir::Graph&)> on_compile = {});

}  // namespace tfkiln::engine
