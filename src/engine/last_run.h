#pragma once

#include "tfkiln/engine.h"

namespace tfkiln::engine {

/// Engine::run for the last call of an engine. If `engine` is its only handle, the model's weights are freed
/// one by one as the device takes its own copies, so that they are never all held twice.
TFKILN_API Tensors last_run(Engine engine, const Tensors& inputs);

}  // namespace tfkiln::engine
