#pragma once

#include <array>
#include <cstddef>

#include "cuda/driver/device.h"

namespace tfkiln::cuda {

/// Copies between the GPU and the caller's memory. The driver moves pageable memory through a buffer of its
/// own on one core, at a fifth of the bus's rate, so large copies go through pinned buffers that several
/// cores fill.
class Staging {
 public:
  explicit Staging(const Device& device) : device_(device) {}

  /// Pageable memory may be changed as soon as this returns.
  void upload(void* to, const void* from, std::size_t bytes, CUstream stream);
  /// Complete once the stream has been synchronised.
  void download(void* to, const void* from, std::size_t bytes, CUstream stream);

 private:
  struct Buffer {
    Memory memory;
    /// Recorded after the last transfer that uses it.
    Handle<CUevent> transferred;
  };

  /// The buffer for a copy's `piece`-th piece, once its last transfer has ended.
  Buffer& settled(std::size_t piece);

  const Device& device_;
  std::array<Buffer, 3> buffers_;
};

}  // namespace tfkiln::cuda
