#pragma once

#include <span>

#include "cuda/code_library.h"
#include "cuda/layout.h"
#include "cuda/stopwatch.h"

namespace tfkiln::cuda {

/// Times compiled candidates on noise. That stands in for the weights too, so none is packed just to be
/// timed.
class TestBench {
 public:
  TestBench(const Device& device, const Layout& layout, CodeLibrary& code)
      : device_(device), layout_(layout), code_(code), stopwatch_(device, layout.target()) {}

  /// One candidate alone. Infinite if it needs a library that is missing or declines.
  double microseconds(const Pick& pick);
  /// The whole graph, which takes `roughly` so long.
  double microseconds(std::span<const Pick> picks, double roughly);

 private:
  void* noise(std::int64_t bytes);

  const Device& device_;
  const Layout& layout_;
  CodeLibrary& code_;
  Stopwatch stopwatch_;
  Memory noise_;
  std::int64_t noise_bytes_ = 0;
};

}  // namespace tfkiln::cuda
