#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "cuda/driver/device.h"

namespace tfkiln::cuda {

/// The flags that one context's gathers raise, in host memory that kernels write.
class Faults {
 public:
  Faults(const Device& device, std::vector<std::string> messages);

  void* flag(std::size_t position) const { return offset_by(flags_.get(), position); }
  /// The message of a raised flag, if any. Lowers them all.
  std::optional<std::string> take() const;

 private:
  std::vector<std::string> messages_;
  Memory flags_;
};

/// The faults of runs that were only enqueued belong to their stream, and reach whoever uses it next.
/// Thread-safe.
class StreamFaults {
 public:
  /// From now on, `faults` are raised by work on `stream`.
  void watch(const Faults& faults, CUstream stream);
  /// Ends that, once the work is done, and keeps what it raised for its stream.
  void release(const Faults& faults);
  /// Throws an InputError if work on the stream has failed since the last report.
  void report(CUstream stream);

 private:
  std::mutex mutex_;
  std::map<const Faults*, CUstream> watched_;
  std::map<CUstream, std::string> unreported_;
};

}  // namespace tfkiln::cuda
