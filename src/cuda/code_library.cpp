#include "cuda/code_library.h"

#include "cuda/codegen/nvrtc.h"
#include "cuda/parallel.h"

namespace tfkiln::cuda {
namespace {

std::string record_of(const std::string& key) { return "code-" + key; }

}  // namespace

void CodeLibrary::compile(std::span<const Pick> picks) {
  std::vector<const std::string*> sources;
  for (const Pick& pick : picks) {
    for (const Launch& launch : pick.candidate->launches) {
      if (!launch.open_library) sources.push_back(&launch.source);
    }
  }
  compile(sources);
}

void CodeLibrary::compile(std::span<const std::string> sources) {
  std::vector<const std::string*> pointers;
  for (const std::string& source : sources) pointers.push_back(&source);
  compile(pointers);
}

void CodeLibrary::compile(const std::vector<const std::string*>& sources) {
  std::vector<std::pair<const std::string, Code>*> missing;
  for (const std::string* source : sources) {
    const auto [entry, is_new] = by_source_.try_emplace(*source);
    if (!is_new) continue;
    Code& code = entry->second;
    code.key = kernel_key(*source, target_);
    if (resident_ != nullptr && resident_->contains(code.key)) {
      code.function = resident_->at(code.key);
      continue;
    }
    code.image = records_.find(record_of(code.key)).value_or("");
    if (code.image.empty()) missing.push_back(&*entry);
  }
  parallel_for(
      missing.size(),
      [&](std::size_t i) {
        auto& [source, code] = *missing[i];
        code.image = compile_kernel(source, target_);
        records_.add(record_of(code.key), code.image);
      },
      [&](std::size_t done) {
        if (progress_) progress_("compiling kernels", done, missing.size());
      });
  records_.compiled += missing.size();
}

const LibraryCall& CodeLibrary::open(const Launch& launch) {
  LibraryCall& call = libraries_[launch.source];
  if (!call) call = launch.open_library();
  return call;
}

bool CodeLibrary::can_open(const Candidate& candidate) {
  try {
    for (const Launch& launch : candidate.launches) {
      if (launch.open_library) open(launch);
    }
    return true;
  } catch (const DeviceError&) {
    return false;
  }
}

std::vector<Step> CodeLibrary::load(const Candidate& candidate) {
  std::vector<Step> steps;
  for (const Launch& launch : candidate.launches) {
    Step& step = steps.emplace_back(launch);
    step.launch.source = std::string();
    if (launch.open_library) {
      step.library = open(launch);
      continue;
    }
    Code& code = by_source_.at(launch.source);
    if (!code.function) code.function = device_.load(code.image, target_.shared_bytes);
    step.function = code.function;
  }
  return steps;
}

Handle<CUfunction> CodeLibrary::load_recorded(const std::string& key) const {
  const auto image = records_.find(record_of(key));
  return image ? device_.load(*image, target_.shared_bytes) : nullptr;
}

void CodeLibrary::keep(const Candidate& candidate) {
  for (const Launch& launch : candidate.launches) {
    if (!launch.open_library) keep(launch.source);
  }
}

void CodeLibrary::keep(const std::string& source) {
  const Code& code = by_source_.at(source);
  if (!code.image.empty()) records_.keep(record_of(code.key), code.image);
}

}  // namespace tfkiln::cuda
