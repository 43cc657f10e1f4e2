#pragma once

#include <cstddef>
#include <set>
#include <string>

#include "tfkiln/precision.h"

namespace tfkiln::cuda {

/// All that planning knows about a GPU, so that planning and compiling need none.
struct Target {
  std::string name;
  /// 90 for compute capability 9.0.
  int capability = 0;
  /// Whether the real GPU is newer than `capability`, so that kernels reach it as PTX.
  bool emulated = false;
  int multiprocessors = 0;
  /// The most shared memory that a block may have.
  int shared_bytes = 0;
  Precision precision = Precision::fp32;
  /// As in plan::BackendOptions.
  std::set<std::string> fp32_layers;
  std::size_t workspace_bytes = 0;

  /// Whether it has wgmma, which later generations dropped.
  bool is_hopper() const { return capability == 90; }
};

}  // namespace tfkiln::cuda
