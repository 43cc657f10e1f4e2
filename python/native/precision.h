#pragma once

#include <nanobind/nanobind.h>

#include "tfkiln/engine.h"

// Calibration and the accuracy guard, from Python.

namespace tfkiln::python {

namespace nb = nanobind;

/// From a tfkiln._calibration.Settings, which must outlive the options and their stream.
CalibrationOptions calibration_options(nb::handle settings);
GuardOptions guard_options(nb::handle settings);

/// Defines the reports, and the engine's methods that give them.
void define_precision(nb::module_& module, nb::class_<Engine>& engine);

}  // namespace tfkiln::python
