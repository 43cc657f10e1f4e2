#pragma once

#include <cstddef>

#include "tfkiln/engine.h"

namespace tfkiln::cli {

struct Timing {
  double median_ms = 0, min_ms = 0, p90_ms = 0;
  std::size_t runs = 0;
};

/// Times single calls from host memory to host memory for about `seconds`, after a warm-up.
Timing time_on_host(const Engine& engine, const Tensors& inputs, double seconds);
/// Times calls between buffers on the GPU, enqueued back to back; each figure is the mean of one batch.
Timing time_on_device(const Engine& engine, const Tensors& inputs, double seconds);

/// Makes up the inputs that are missing. Each takes its shape from the high ends in `shapes`, else from the
/// engine's latest plan, else from the model, with 1 for an unknown first extent.
void add_random_inputs(const Engine& engine, const Shapes& shapes, Tensors& inputs);

}  // namespace tfkiln::cli
