#pragma once

#include <nanobind/nanobind.h>

namespace tfkiln::python {

/// Defines what tfkiln.convert and tfkiln.tensorflow are made of.
void define_convert(nanobind::module_& module);

}  // namespace tfkiln::python
