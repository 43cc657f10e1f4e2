#include "cuda/code_library.h"

#include "cuda/codegen/nvrtc.h"
#include "cuda/parallel.h"

namespace tfkiln::cuda {

namespace {

bool is_brief(const Launch& launch) {
  constexpr std::int64_t brief_bytes = 16 << 20;
  std::int64_t bytes = 0;
  for_each_pointer(launch, [&](const Pointer& pointer) { bytes += pointer.bytes; });
  return bytes < brief_bytes;
}

}  // namespace

void CodeLibrary::compile(std::span<const Pick> picks) {
  std::vector<std::pair<const std::string, Code>*> missing;
  for (const Pick& pick : picks) {
    for (const Launch& launch : pick.candidate->launches) {
      const auto [entry, is_new] = by_source_.try_emplace(launch.source);
      if (!is_new || launch.open_library) continue;
      Code& code = entry->second;
      code.key = "code-" + kernel_key(launch.source, target_);
      code.image = records_.find(code.key).value_or("");
      if (code.image.empty()) missing.push_back(&*entry);
    }
  }
  parallel_for(
      missing.size(),
      [&](std::size_t i) {
        auto& [source, code] = *missing[i];
        code.image = compile_kernel(source, target_);
        records_.add(code.key, code.image);
      },
      [&](std::size_t done) {
        if (progress_) progress_("compiling kernels", done, missing.size());
      });
}

std::vector<Step> CodeLibrary::load(const Candidate& candidate) {
  std::vector<Step> steps;
  for (const Launch& launch : candidate.launches) {
    Code& code = by_source_.at(launch.source);
    if (launch.open_library && !code.library) code.library = launch.open_library();
    if (!launch.open_library && !code.function)
      code.function = device_.load(code.image, launch.shared_bytes, is_brief(launch));
    steps.push_back({.launch = launch, .function = code.function, .library = code.library});
    steps.back().launch.source = std::string();
  }
  return steps;
}

void CodeLibrary::keep(const Candidate& candidate) {
  for (const Launch& launch : candidate.launches) {
    if (const Code& code = by_source_.at(launch.source); !launch.open_library)
      records_.keep(code.key, code.image);
  }
}

}  // namespace tfkiln::cuda
