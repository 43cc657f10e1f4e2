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

  /// All that the steps point to, by key.
  Weights provide(const Device& device, std::span<const Step> steps);

 private:
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<void>> resident_;
};

}  // namespace tfkiln::cuda
