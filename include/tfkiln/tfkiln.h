#pragma once

// tfkiln compiles TensorFlow models into engines for NVIDIA GPUs and CPUs.
//
//   const auto engine = tfkiln::Engine::build("saved_model", {.precision = tfkiln::Precision::fp16});
//   const tfkiln::Tensors outputs = engine.run({{"images", images}});

// IWYU pragma: begin_exports
#include "tfkiln/calibration.h"
#include "tfkiln/cancel.h"
#include "tfkiln/convert.h"
#include "tfkiln/engine.h"
#include "tfkiln/error.h"
#include "tfkiln/export.h"
#include "tfkiln/inspect.h"
#include "tfkiln/precision.h"
#include "tfkiln/run.h"
#include "tfkiln/tensor.h"
// IWYU pragma: end_exports
