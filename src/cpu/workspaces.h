#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "base/pages.h"

namespace tfkiln::cpu {

/// What one run at a time works in.
struct Workspace {
  std::shared_ptr<std::byte> memory;
  std::size_t bytes = 0;
  /// The address of each slot, as laid out for the executable with the number `user`; 0 for none.
  std::vector<void*> buffers;
  std::uint64_t user = 0;
};

/// Shared by a backend's plans, so that memory grows with the runs at once and not with the shapes seen.
/// Thread-safe.
class Workspaces {
 public:
  Workspace take(std::size_t bytes) {
    Workspace workspace;
    if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
      workspace = std::move(idle_.back());
      idle_.pop_back();
    }
    if (workspace.memory && workspace.bytes >= bytes) return workspace;
    workspace = {};
    return {allocate_pages(bytes), bytes};
  }

  void put_back(Workspace workspace) {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(std::move(workspace));
  }

  std::size_t idle_bytes() const {
    const std::scoped_lock lock(mutex_);
    std::size_t bytes = 0;
    for (const Workspace& workspace : idle_) bytes += workspace.bytes;
    return bytes;
  }

 private:
  mutable std::mutex mutex_;
  std::vector<Workspace> idle_;
};

}  // namespace tfkiln::cpu
