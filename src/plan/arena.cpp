#include "plan/arena.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

namespace tfkiln::plan {
namespace {

/// A best-fit allocator of offsets, which grows at its end.
class Heap {
 public:
  std::size_t size() const { return size_; }

  std::size_t allocate(std::size_t bytes) {
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const std::size_t offset = fit->second;
      const std::size_t spare = take(offset) - bytes;
      if (spare > 0) add(offset + bytes, spare);
      return offset;
    }
    const std::size_t offset = take_gap_before(size_);
    size_ = offset + bytes;
    return offset;
  }

  void release(std::size_t offset, std::size_t bytes) {
    std::size_t end = offset + bytes;
    if (gaps_.contains(end)) end += take(end);
    const std::size_t start = take_gap_before(offset);
    add(start, end - start);
  }

 private:
  void add(std::size_t offset, std::size_t bytes) {
    gaps_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  /// Removes the gap at `offset`, and returns its size.
  std::size_t take(std::size_t offset) {
    const std::size_t bytes = gaps_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  /// Removes the gap that ends at `end`, and returns where it starts; `end` if there is none.
  std::size_t take_gap_before(std::size_t end) {
    auto gap = gaps_.lower_bound(end);
    if (gap == gaps_.begin()) return end;
    --gap;
    return gap->first + gap->second == end ? end - take(gap->first) : end;
  }

  std::size_t size_ = 0;
  std::map<std::size_t, std::size_t> gaps_;
  std::set<std::pair<std::size_t, std::size_t>> by_size_;
};

/// Allocates and releases in the order of the steps, which scales to any number of blocks.
Arena in_step_order(std::span<const Lifetime> lifetimes) {
  std::vector<std::size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::size_t block) { return lifetimes[block].first; });
  Arena arena{std::vector<std::size_t>(lifetimes.size())};
  Heap heap;
  std::multimap<int, std::size_t> live_until;
  for (const std::size_t block : order) {
    if (lifetimes[block].bytes == 0) continue;
    while (!live_until.empty() && live_until.begin()->first < lifetimes[block].first) {
      const std::size_t ended = live_until.extract(live_until.begin()).mapped();
      heap.release(arena.offsets[ended], lifetimes[ended].bytes);
    }
    arena.offsets[block] = heap.allocate(lifetimes[block].bytes);
    live_until.emplace(lifetimes[block].last, block);
  }
  arena.bytes = heap.size();
  return arena;
}

/// Puts each block, largest first, at the lowest offset that is free for its lifetime. That leaves smaller
/// gaps, in quadratic time.
Arena largest_first(std::span<const Lifetime> lifetimes) {
  std::vector<std::size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t block) { return lifetimes[block].bytes; });
  Arena arena{std::vector<std::size_t>(lifetimes.size())};
  std::multimap<std::size_t, Lifetime> placed;
  for (const std::size_t block : order) {
    const Lifetime& life = lifetimes[block];
    if (life.bytes == 0) break;
    std::size_t& offset = arena.offsets[block];
    for (const auto& [start, other] : placed) {
      if (start >= offset + life.bytes) break;
      if (other.first <= life.last && life.first <= other.last)
        offset = std::max(offset, start + other.bytes);
    }
    placed.emplace(offset, life);
    arena.bytes = std::max(arena.bytes, offset + life.bytes);
  }
  return arena;
}

}  // namespace

Arena plan_arena(std::span<const Lifetime> lifetimes, std::size_t alignment) {
  constexpr std::size_t few_blocks = 2000;
  std::vector<Lifetime> padded(lifetimes.begin(), lifetimes.end());
  for (Lifetime& life : padded) life.bytes = (life.bytes + alignment - 1) / alignment * alignment;
  Arena arena = in_step_order(padded);
  if (padded.size() > few_blocks) return arena;
  return std::ranges::min(arena, largest_first(padded), {}, &Arena::bytes);
}

}  // namespace tfkiln::plan
