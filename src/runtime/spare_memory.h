#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

#include "ir/graph.h"

namespace tfkiln::runtime {

/// Allocates a runner's host tensors. The system takes a very large block back as soon as it is freed, and
/// faulting it in again can cost several times the run, so a few of those are kept for reuse. Thread-safe.
class SpareMemory {
 public:
  Tensor allocate(const ir::Type& type);

 private:
  struct Shelf {
    std::mutex mutex;
    /// Oldest first.
    std::vector<Tensor> blocks;
  };

  std::shared_ptr<Shelf> shelf_ = std::make_shared<Shelf>();
};

}  // namespace tfkiln::runtime
