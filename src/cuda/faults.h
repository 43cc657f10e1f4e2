#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "cuda/driver/device.h"

namespace tfkiln::cuda {

/// The flags that gathers raise, in host memory that kernels write.
class Faults {
 public:
  Faults(const Device& device, std::vector<std::string> messages);

  void* flag(std::size_t position) const { return offset_by(flags_.get(), position); }
  /// Throws an InputError for a raised flag, and lowers them all.
  void report() const;

 private:
  std::vector<std::string> messages_;
  Memory flags_;
};

/// Finds the faults of runs that were only enqueued, for whoever waits for them. Thread-safe.
class FaultRegistry {
 public:
  void add(const std::shared_ptr<Faults>& faults);
  void report();

 private:
  std::mutex mutex_;
  std::vector<std::weak_ptr<Faults>> all_;
};

}  // namespace tfkiln::cuda
