#include "cpu/planner.h"

#include <algorithm>
#include <utility>

#include "base/pages.h"
#include "base/text.h"

namespace tfkiln::cpu {

Packed WeightCache::get(const std::string& key, std::size_t bytes, const Pack& pack) {
  const std::scoped_lock lock(mutex_);
  Entry& entry = entries_[key];
  if (Packed packed = entry.memory.lock()) return packed;
  const std::shared_ptr<std::byte> memory = allocate(bytes);
  pack(memory.get());
  entry = {memory, bytes};
  return memory;
}

void WeightCache::count_in(const Tensor& weight) {
  const std::scoped_lock lock(mutex_);
  entries_[text("{}", weight.data())] = {weight.storage(), weight.byte_size()};
}

void WeightCache::forget_unused() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(entries_, [](const auto& entry) { return entry.second.memory.expired(); });
}

std::size_t WeightCache::bytes() const {
  const std::scoped_lock lock(mutex_);
  std::size_t total = 0;
  for (const auto& [key, entry] : entries_) total += entry.memory.expired() ? 0 : entry.bytes;
  return total;
}

std::shared_ptr<std::byte> WeightCache::allocate(std::size_t bytes) {
  constexpr std::size_t slab_bytes = 16 * huge_page_bytes;
  constexpr std::size_t min_shared_bytes = std::size_t{32} << 10;
  if (bytes < min_shared_bytes || bytes > slab_bytes) return allocate_pages(bytes);
  std::shared_ptr<std::byte> slab = slab_.lock();
  if (!slab || slab_used_ + bytes > slab_bytes) {
    slab_ = slab = allocate_pages(slab_bytes);
    slab_used_ = 0;
  }
  std::byte* start = slab.get() + slab_used_;
  slab_used_ += round_up(static_cast<Index>(bytes), 64);
  return {slab, start};
}

Planner::Planner(const ir::Graph& graph, int threads, WeightCache& weights)
    : graph_(graph), threads_(threads), weights_(weights), lifetimes_(graph.nodes.size()) {}

int Planner::threads_for(double cycles) const {
  const double min_parallel_cycles = 16'000 + 2'000.0 * threads_;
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

void Planner::reserve_scratch(std::size_t bytes) {
  kernel_scratch_bytes_ = std::max(kernel_scratch_bytes_, bytes);
}

void Planner::finish_kernel() {
  scratch_bytes_ = std::max(scratch_bytes_, std::exchange(kernel_scratch_bytes_, 0));
  ++step_;
}

Packed Planner::packed(ir::NodeId buffer, const std::string& layout, std::size_t bytes, const Pack& pack) {
  Packed& packed = packed_[{buffer, layout}];
  if (packed) return packed;
  packed = weights_.get(text("{} {}", constant(buffer)->fingerprint(), layout), bytes, [&](void* memory) {
    constant(buffer)->value();  // A folded weight lets go of its sources before the copy takes memory.
    pack(memory);
  });
  return packed;
}

}  // namespace tfkiln::cpu
