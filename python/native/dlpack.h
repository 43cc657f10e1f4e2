#pragma once

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>

#include <memory>
#include <optional>
#include <string_view>

#include "tfkiln/engine.h"

// Tensors to and from other frameworks, with no copy.

namespace tfkiln::python {

namespace nb = nanobind;

DLDataType to_dlpack(DType dtype);

/// A stream as Python spells it. CUDA's legacy default stream is both 0 and 1, and null here.
void* to_stream(std::intptr_t handle);

/// An array on an engine's GPU, which the work enqueued on `stream` completes.
struct DeviceTensor {
  Engine engine;
  Array array;
  void* stream = nullptr;
};

/// `tensor.__dlpack__`. If the consumer works on another stream, this waits for the tensor's.
nb::object export_dlpack(const DeviceTensor& tensor, std::optional<std::intptr_t> consumer_stream,
                         bool versioned);

/// Another framework's tensor, kept alive by `array`'s storage.
struct Imported {
  /// Its shape and dtype hold even if it is not dense.
  Array array;
  int device = 0;
  bool is_dense = true, is_writable = true;
};

/// The stream of one call.
struct CallStream {
  /// If the caller gives none, the first device tensor's.
  std::optional<void*> handle;
  /// Whether the caller gave it, and so vouches that the tensors are ready on it.
  bool is_given = false;

  /// Takes in a tensor that is ready on `producer`, and says whether the call may read it with no wait.
  bool join(void* producer) {
    if (!handle) handle = producer;
    return is_given || *handle == producer;
  }
};

/// Nothing if `value` is no DLPack tensor, or is on the host and offers only the slow protocol. A tensor on a
/// GPU comes ready on `stream`.
std::optional<Imported> import_dlpack(std::string_view key, nb::handle value, CallStream& stream);

}  // namespace tfkiln::python
