#include "runtime/executables.h"

#include <algorithm>
#include <string>

#include "ir/text.h"
#include "passes/simplify.h"

namespace tfkiln::runtime {
namespace {

std::string fingerprint(const ir::Graph& graph) {
  std::string contents = ir::print(graph);
  for (const ir::Node& node : graph.nodes) {
    if (const auto* constant = node.as<ir::Constant>()) contents += constant->fingerprint();
  }
  return ir::fingerprint(contents);
}

}  // namespace

ir::Graph Executables::finished(const ir::Graph& graph) const {
  return rewrite_ ? rewrite_(passes::simplify(graph)) : passes::simplify(graph);
}

Executables::Pointer Executables::compile(const ir::Graph& graph, bool is_whole_plan, plan::Fit fit) {
  if (graph.outputs.empty()) return nullptr;
  std::string key = is_whole_plan ? std::string() : fingerprint(graph);
  const std::scoped_lock lock(mutex_);
  if (is_whole_plan) key = std::to_string(whole_plans_++);
  if (Pointer executable = compiled_[key].lock()) return executable;
  if (fit == plan::Fit::ranged) {
    if (Pointer executable = compiled_[key += " ranged"].lock()) return executable;
  }
  std::erase_if(compiled_, [](const auto& entry) { return entry.second.expired(); });
  Pointer executable = backend_->compile(finished(graph), fit);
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
  std::size_t bytes = backend_->memory_bytes();
  for (const auto& [key, entry] : compiled_) {
    if (const Pointer executable = entry.lock()) bytes += executable->memory_bytes();
  }
  return bytes;
}

}  // namespace tfkiln::runtime
