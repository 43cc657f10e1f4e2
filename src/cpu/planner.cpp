#include "cpu/planner.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "base/text.h"

namespace tfkiln::cpu {

Packed WeightCache::get(const std::string& key, const std::function<Tensor()>& pack) {
  const std::scoped_lock lock(mutex_);
  std::weak_ptr<const Tensor>& entry = entries_[key];
  Packed packed = entry.lock();
  if (!packed) entry = packed = std::make_shared<const Tensor>(pack());
  return packed;
}

Planner::Planner(const ir::Graph& graph, int threads, WeightCache& weights)
    : graph_(graph), threads_(threads), weights_(weights), lifetimes_(graph.nodes.size()) {}

const Tensor* Planner::constant(ir::NodeId buffer) const {
  const auto* constant = graph_[buffer].as<ir::Constant>();
  return constant == nullptr ? nullptr : &constant->value;
}

int Planner::threads_for(double cycles) const {
  constexpr double min_parallel_cycles = 20'000;
  return cycles < min_parallel_cycles ? 1 : threads_;
}

Slot Planner::use(ir::NodeId buffer) {
  plan::Lifetime& lifetime = lifetimes_[buffer];
  if (lifetime.bytes == 0)
    lifetime = {graph_[buffer].type.size() * size_of(graph_[buffer].type.dtype), step_};
  lifetime.last = step_;
  return buffer;
}

Slot Planner::temporary(std::size_t bytes) {
  lifetimes_.push_back({bytes, step_, step_});
  return static_cast<Slot>(lifetimes_.size() - 1);
}

void Planner::reserve_scratch(std::size_t bytes) { scratch_bytes_ = std::max(scratch_bytes_, bytes); }

Packed Planner::packed(ir::NodeId buffer, const std::string& layout, const std::function<Tensor()>& pack) {
  Packed& packed = packed_[{buffer, layout}];
  if (!packed) {
    // Keyed by content, since each plan folds its own copy of a weight.
    const Tensor& weights = *constant(buffer);
    const XXH128_hash_t hash = XXH3_128bits(weights.data(), weights.byte_size());
    packed = weights_.get(text("{:x}.{:x} {}", hash.high64, hash.low64, layout), pack);
  }
  return packed;
}

std::size_t Planner::packed_bytes() const {
  std::size_t bytes = 0;
  for (const auto& [key, packed] : packed_) bytes += packed->byte_size();
  return bytes;
}

}  // namespace tfkiln::cpu
