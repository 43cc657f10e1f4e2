#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "cuda/driver/api.h"
#include "cuda/target.h"

// Owning handles for the driver's objects. Making one needs an ActiveDevice in scope; letting go does not.

namespace tfkiln::cuda {

template <class Raw>
using Handle = std::shared_ptr<std::remove_pointer_t<Raw>>;
using Memory = std::shared_ptr<void>;

/// A GPU's primary context, which PyTorch, JAX and the CUDA runtime share. It is kept for the life of the
/// process, as they keep it.
class Device {
 public:
  /// Throws DeviceError if there is no such GPU, or if it is too old.
  explicit Device(int ordinal);

  int ordinal() const { return ordinal_; }
  CUcontext context() const { return context_; }
  /// TFKILN_CUDA_CAPABILITY=75 (or 80, ...) in the environment makes this an older GPU.
  Target target(Precision precision) const;

  Memory allocate(std::size_t bytes) const;
  /// Host memory that kernels can write.
  Memory allocate_mapped(std::size_t bytes) const;
  /// The pool of the process, which keeps freed memory for as long as a handle lives.
  Handle<CUmemoryPool> pool() const;
  Memory allocate(const Handle<CUmemoryPool>& pool, std::size_t bytes, CUstream stream) const;
  Handle<CUstream> make_stream() const;
  Handle<CUevent> make_event(bool timed) const;
  /// The function `kernel` of a cubin or of PTX, allowed to use `shared_bytes`.
  Handle<CUfunction> load(const std::string& image, int shared_bytes) const;

  struct Graph {
    Handle<CUgraph> nodes;
    Handle<CUgraphExec> runnable;
  };
  /// Records what `enqueue` puts on the stream.
  Graph capture(CUstream stream, const std::function<void()>& enqueue) const;

 private:
  int attribute(CUdevice_attribute which) const;
  template <class Raw, class Release>
  Handle<Raw> own(Raw raw, const Release& release) const;

  int ordinal_;
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
};

/// Makes a device current on this thread, and puts the caller's back afterwards.
class ActiveDevice {
 public:
  explicit ActiveDevice(const Device& device) { check(driver().cuCtxPushCurrent(device.context())); }
  ~ActiveDevice() { driver().cuCtxPopCurrent(nullptr); }
  ActiveDevice(const ActiveDevice&) = delete;
  ActiveDevice& operator=(const ActiveDevice&) = delete;
};

/// Between any two kinds of memory.
void copy_async(void* to, const void* from, std::size_t bytes, CUstream stream);

inline void* offset_by(void* base, std::size_t bytes) { return static_cast<char*>(base) + bytes; }

}  // namespace tfkiln::cuda
