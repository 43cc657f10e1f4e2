#include "cuda/weight_store.h"

#include <vector>

#include "cuda/parallel.h"

namespace tfkiln::cuda {

WeightStore::Weights WeightStore::provide(const Device& device, std::span<const Pointer> pointers) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(resident_, [](const auto& entry) { return entry.second.memory.expired(); });
  Weights weights;
  std::vector<std::pair<const Weight*, std::int64_t>> missing;
  std::int64_t bytes = 0;
  for (const Pointer& pointer : pointers) {
    const std::string& key = pointer.weight->key;
    const auto [entry, is_new] = weights.try_emplace(key, resident_[key].memory.lock());
    if (!is_new || entry->second) continue;
    resident_[key].bytes = pointer.bytes;
    missing.emplace_back(pointer.weight.get(), bytes);
    bytes += round_up(pointer.bytes, memory_alignment);
  }
  if (missing.empty()) return weights;

  // One allocation, since the driver rounds each large one up to 2 MiB.
  const Memory block = device.allocate(bytes);
  const auto stream = device.make_stream();
  parallel_for(missing.size(), [&](std::size_t i) {
    const Tensor packed = missing[i].first->make();
    const ActiveDevice active(device);
    copy_async(offset_by(block.get(), missing[i].second), packed.data(), packed.byte_size(), stream.get());
    check(driver().cuStreamSynchronize(stream.get()));
  });
  for (const auto& [weight, offset] : missing) {
    resident_[weight->key].memory = weights[weight->key] = Memory(block, offset_by(block.get(), offset));
  }
  return weights;
}

std::size_t WeightStore::memory_bytes() const {
  const std::scoped_lock lock(mutex_);
  std::size_t bytes = 0;
  for (const auto& [key, weight] : resident_) bytes += weight.memory.expired() ? 0 : weight.bytes;
  return bytes;
}

}  // namespace tfkiln::cuda
