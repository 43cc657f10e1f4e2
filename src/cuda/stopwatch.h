#pragma once

#include <span>

#include "cuda/step.h"

namespace tfkiln::cuda {

/// Times steps as they run in a model: many times over in one graph, so that their launches overlap.
class Stopwatch {
 public:
  Stopwatch(const Device& device, Target target);

  double microseconds(std::span<const Step> steps, const Locator& locate) const;
  CUstream stream() const { return stream_.get(); }

 private:
  double time(std::span<const Step> steps, const Locator& locate, int repeats, int tries) const;

  const Device& device_;
  Target target_;
  Handle<CUstream> stream_;
  Handle<CUevent> start_, stop_;
};

}  // namespace tfkiln::cuda
