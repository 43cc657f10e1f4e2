#pragma once

#include <memory>
#include <mutex>

#include "cuda/code_library.h"
#include "cuda/executable.h"
#include "cuda/range_planner.h"

namespace tfkiln::cuda {

/// Makes schedules from kernels that take their sizes at run time, and keeps those kernels and their weights
/// on the GPU, so that a new shape costs only its planning. Thread-safe. The device must be active.
class RangeCompiler {
 public:
  RangeCompiler(Commons& commons, Target target, RecordStore& records, Progress progress);

  /// See plan::Backend::cover.
  void cover(const plan::Range& range);
  /// The layout must not be huge.
  Schedule schedule(Layout& layout);

 private:
  CodeLibrary open_library() { return {commons_.device, target_, records_, progress_, &functions_}; }
  void learn(const plan::Range& range, std::span<const std::unique_ptr<Layout>> tuned);
  /// Compiles and loads what the planner has admitted, and records the repertoire if it has changed.
  void catch_up();
  void hold_weights(std::span<const std::unique_ptr<Layout>> samples);

  Commons& commons_;
  const Target target_;
  RecordStore& records_;
  const Progress progress_;
  const std::string record_key_;
  std::mutex mutex_;
  Repertoire repertoire_;
  RangePlanner planner_;
  bool is_recorded_ = true;
  CodeLibrary::Functions functions_;
  WeightStore::Weights weights_;
};

}  // namespace tfkiln::cuda
