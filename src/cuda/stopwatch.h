#pragma once

#include <span>

#include "cuda/step.h"

namespace tfkiln::cuda {

class Stopwatch {
 public:
  /// Above this a model is slow to time.
  static constexpr double long_microseconds = 2000;

  Stopwatch(const Device& device, Target target);

  /// Times a part of a model: many times over in one graph, so that its launches overlap as they would there.
  double microseconds(std::span<const Step> steps, const Locator& locate) const;
  /// Times a whole model, which takes `roughly` so long, as one graph launched again and again.
  double microseconds(std::span<const Step> steps, const Locator& locate, double roughly) const;

  CUstream stream() const { return stream_.get(); }

 private:
  double time_repeated(std::span<const Step> steps, const Locator& locate, int repeats, int tries) const;
  double time_launches(std::span<const Step> steps, const Locator& locate, int launches, int tries) const;

  const Device& device_;
  Target target_;
  Handle<CUstream> stream_;
  Handle<CUevent> start_, stop_;
};

}  // namespace tfkiln::cuda
