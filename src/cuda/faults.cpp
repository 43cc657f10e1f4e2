#include "cuda/faults.h"

#include <cstring>

#include "tfkiln/error.h"

namespace tfkiln::cuda {

namespace {

/// Mapping host memory takes the driver about a millisecond, so small pieces are cut from pages that are
/// kept.
Memory flag_memory(const Device& device, std::size_t bytes) {
  constexpr std::size_t cell_bytes = 256, page_bytes = 64 << 10;
  if (bytes > cell_bytes) return device.allocate_mapped(bytes);
  struct Cells {
    std::mutex mutex;
    std::vector<Memory> pages;
    std::map<int, std::vector<void*>> free_by_device;
  };
  static auto& cells = *new Cells;  // Outlives the engines that are destroyed at exit.
  const std::scoped_lock lock(cells.mutex);
  std::vector<void*>& free = cells.free_by_device[device.ordinal()];
  if (free.empty()) {
    void* page = cells.pages.emplace_back(device.allocate_mapped(page_bytes)).get();
    for (std::size_t at = 0; at < page_bytes; at += cell_bytes) free.push_back(offset_by(page, at));
  }
  void* cell = free.back();
  free.pop_back();
  return {cell, [&free](void* used) {
            const std::scoped_lock relock(cells.mutex);
            free.push_back(used);
          }};
}

}  // namespace

Faults::Faults(const Device& device, std::vector<std::string> messages)
    : messages_(std::move(messages)), flags_(flag_memory(device, messages_.size())) {
  std::memset(flags_.get(), 0, messages_.size());
}

std::optional<std::string> Faults::take() const {
  for (std::size_t i = 0; i < messages_.size(); ++i) {
    if (*static_cast<volatile char*>(flag(i)) == 0) continue;
    std::memset(flags_.get(), 0, messages_.size());
    return messages_[i];
  }
  return std::nullopt;
}

void StreamFaults::watch(const Faults& faults, CUstream stream) {
  const std::scoped_lock lock(mutex_);
  watched_[&faults] = stream;
}

void StreamFaults::release(const Faults& faults) {
  const std::scoped_lock lock(mutex_);
  const auto entry = watched_.extract(&faults);
  if (!entry) return;
  if (const auto message = faults.take()) unreported_.try_emplace(entry.mapped(), *message);
}

void StreamFaults::report(CUstream stream) {
  const std::scoped_lock lock(mutex_);
  if (const auto entry = unreported_.extract(stream)) throw InputError(entry.mapped());
  for (const auto& [faults, watched_stream] : watched_) {
    if (watched_stream != stream) continue;
    if (const auto message = faults->take()) throw InputError(*message);
  }
}

}  // namespace tfkiln::cuda
