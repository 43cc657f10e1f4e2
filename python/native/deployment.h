#pragma once

#include <nanobind/nanobind.h>

#include "tfkiln/engine.h"

namespace tfkiln::python {

/// Defines what takes an engine elsewhere: pickling, ONNX export, and what a server asks of it.
void define_deployment(nanobind::module_& module, nanobind::class_<Engine>& engine);

}  // namespace tfkiln::python
