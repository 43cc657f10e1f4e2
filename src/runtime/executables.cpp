#include "runtime/executables.h"

#include <xxhash.h>

#include <algorithm>
#include <string>

#include "ir/text.h"
#include "passes/simplify.h"

namespace tfkiln::runtime {
namespace {

XXH128_hash_t hash(const ir::Graph& graph) {
  std::string contents = ir::print(graph);
  for (const ir::Node& node : graph.nodes) {
    if (const auto* constant = node.as<ir::Constant>()) {
      const XXH128_hash_t elements = XXH3_128bits(constant->value.data(), constant->value.byte_size());
      contents += std::to_string(elements.high64) + " " + std::to_string(elements.low64) + "\n";
    }
  }
  return XXH3_128bits(contents.data(), contents.size());
}

}  // namespace

Executables::Pointer Executables::compile(const ir::Graph& graph, bool is_whole_plan) {
  if (graph.outputs.empty()) return nullptr;
  const XXH128_hash_t digest = is_whole_plan ? XXH128_hash_t{} : hash(graph);
  const std::scoped_lock lock(mutex_);
  const Fingerprint key(digest.high64, is_whole_plan ? whole_plans_++ : digest.low64);
  if (Pointer executable = compiled_[key].lock()) return executable;
  std::erase_if(compiled_, [](const auto& entry) { return entry.second.expired(); });
  Pointer executable = backend_->compile(passes::simplify(graph));
  compiled_[key] = executable;
  return executable;
}

void Executables::retain(Pointer executable) {
  constexpr std::size_t most_retained = 64;
  const std::scoped_lock lock(mutex_);
  std::erase(retained_, executable);
  retained_.push_front(std::move(executable));
  if (retained_.size() > most_retained) retained_.pop_back();
}

std::size_t Executables::memory_bytes() const {
  const std::scoped_lock lock(mutex_);
  std::size_t bytes = 0;
  for (const auto& [key, entry] : compiled_) {
    if (const Pointer executable = entry.lock()) bytes += executable->memory_bytes();
  }
  return bytes;
}

}  // namespace tfkiln::runtime
