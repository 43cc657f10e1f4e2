#pragma once

#include <optional>
#include <string>

#include "tfkiln/tensor.h"

// What one call of an engine takes and reports.

namespace tfkiln {

/// A dense tensor whose elements lie in host memory or, if `on_device`, on the engine's GPU. To lend memory,
/// wrap it in a shared_ptr that owns nothing. Strings are always on the host.
struct Array {
  Tensor tensor;
  bool on_device = false;
};

struct RunOptions {
  /// A `cudaStream_t`. With one, and every array on the device, the work is only enqueued there, except
  /// where the host needs a value that the model computes. Otherwise the outputs are complete on return.
  std::optional<void*> stream;
  /// Where to allocate the numeric outputs that the caller does not provide.
  bool outputs_on_device = false;
};

/// One row of `tfkiln bench --profile`.
struct KernelProfile {
  /// The TensorFlow node that the kernel is named after.
  std::string origin;
  /// The implementation and its tuning.
  std::string kernel;
  double microseconds = 0;
  double flops = 0;
  double bytes = 0;
};

}  // namespace tfkiln
