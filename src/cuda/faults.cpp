#include "cuda/faults.h"

#include <cstring>

#include "tfkiln/error.h"

namespace tfkiln::cuda {

Faults::Faults(const Device& device, std::vector<std::string> messages)
    : messages_(std::move(messages)), flags_(device.allocate_mapped(messages_.size())) {
  std::memset(flags_.get(), 0, messages_.size());
}

void Faults::report() const {
  for (std::size_t i = 0; i < messages_.size(); ++i) {
    if (*static_cast<volatile char*>(flag(i)) == 0) continue;
    std::memset(flags_.get(), 0, messages_.size());
    throw InputError(messages_[i]);
  }
}

void FaultRegistry::add(const std::shared_ptr<Faults>& faults) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(all_, [](const auto& known) { return known.expired(); });
  all_.push_back(faults);
}

void FaultRegistry::report() {
  const std::scoped_lock lock(mutex_);
  for (const auto& known : all_) {
    if (const auto faults = known.lock()) faults->report();
  }
}

}  // namespace tfkiln::cuda
