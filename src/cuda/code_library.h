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
  /// Loaded kernels, by kernel_key().
  using Functions = std::map<std::string, Handle<CUfunction>>;

  /// Kernels that are among the `resident` are taken from there.
  CodeLibrary(const Device& device, Target target, RecordStore& records, Progress progress,
              const Functions* resident = nullptr)
      : device_(device),
        target_(std::move(target)),
        records_(records),
        progress_(std::move(progress)),
        resident_(resident) {}

  /// Makes the candidates ready for load(), compiling side by side.
  void compile(std::span<const Pick> picks);
  void compile(std::span<const std::string> sources);

  /// False if the candidate needs a library that is missing or declines.
  bool can_open(const Candidate& candidate);
  /// Throws DeviceError in that case.
  std::vector<Step> load(const Candidate& candidate);
  /// Marks the candidate's code as wanted in engine files.
  void keep(const Candidate& candidate);
  void keep(const std::string& source);
  /// Loads a kernel that a record holds; null if none does.
  Handle<CUfunction> load_recorded(const std::string& key) const;

 private:
  struct Code {
    std::string key, image;
    Handle<CUfunction> function;
  };

  void compile(const std::vector<const std::string*>& sources);
  const LibraryCall& open(const Launch& launch);

  const Device& device_;
  Target target_;
  RecordStore& records_;
  Progress progress_;
  const Functions* resident_;
  std::map<std::string, Code> by_source_;
  std::map<std::string, LibraryCall> libraries_;
};

}  // namespace tfkiln::cuda
