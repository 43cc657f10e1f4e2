#pragma once

#include <map>
#include <mutex>
#include <span>
#include <string>

#include "cuda/step.h"

namespace tfkiln::cuda {

/// The weights on one device. Each is uploaded once, and freed with the last executable that uses it.
class WeightStore {
 public:
  using Weights = std::map<std::string, Memory>;

  /// The weights that these point to, by key.
  Weights provide(const Device& device, std::span<const Pointer> pointers);
  std::size_t memory_bytes() const;

 private:
  struct Resident {
    std::weak_ptr<void> memory;
    std::int64_t bytes = 0;
  };

  mutable std::mutex mutex_;
  std::map<std::string, Resident> resident_;
};

}  // namespace tfkiln::cuda
