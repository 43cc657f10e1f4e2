#include "cuda/faults.h"

#include <cstring>

#include "tfkiln/error.h"

namespace tfkiln::cuda {

Faults::Faults(const Device& device, std::vector<std::string> messages)
    : messages_(std::move(messages)), flags_(device.allocate_mapped(messages_.size())) {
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
