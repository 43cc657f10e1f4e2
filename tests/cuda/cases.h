#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ir/builder.h"

namespace tfkiln::testing {

/// A small graph, of odd sizes, that exercises one family of kernels.
struct KernelCase {
  std::string name;
  /// Part of the name of a candidate that it must get in FP16 on Hopper.
  std::string kernel;
  std::function<ir::Graph()> make;
  /// Planning for a small GPU gives small graphs the many tiles to a block that large ones have.
  int multiprocessors = 132;
  /// Set for 8-bit products, which run only beside FP16.
  std::string operands;
  int least_capability = 75;
  /// The error that comes of a value's falling on the other side of an 8-bit step.
  double rounding = 0;
};

const std::vector<KernelCase>& kernel_cases();

}  // namespace tfkiln::testing
