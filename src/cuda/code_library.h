#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "cuda/record_store.h"
#include "cuda/step.h"

namespace tfkiln::cuda {

using Progress = decltype(plan::BackendOptions::progress);

/// The kernels of one build: each is compiled at most once, and only if no record holds it.
class CodeLibrary {
 public:
  CodeLibrary(const Device& device, Target target, RecordStore& records, Progress progress)
      : device_(device), target_(std::move(target)), records_(records), progress_(std::move(progress)) {}

  /// Makes the candidates ready for load(), compiling side by side.
  void compile(std::span<const Pick> picks);
  /// Throws DeviceError if the candidate needs a library that is missing or declines.
  std::vector<Step> load(const Candidate& candidate);
  /// Marks the candidate's code as wanted in engine files.
  void keep(const Candidate& candidate);

 private:
  struct Code {
    std::string key, image;
    Handle<CUfunction> function;
    LibraryCall library;
  };

  const Device& device_;
  Target target_;
  RecordStore& records_;
  Progress progress_;
  std::map<std::string, Code> by_source_;
};

}  // namespace tfkiln::cuda
