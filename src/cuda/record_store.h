#pragma once

#include <atomic>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>

#include "plan/backend.h"

namespace tfkiln::cuda {

/// Compiled kernels and tuning results: those that came with an engine file, then the cache on disk.
/// Thread-safe. The disk is only a cache: an entry that is damaged or cannot be written is made again.
/// The folder is private to the user, and any number of processes may share it.
class RecordStore {
 public:
  /// The folder is TFKILN_CACHE_DIR, or else `tfkiln` in the user's cache folder.
  explicit RecordStore(plan::Records given);

  std::optional<std::string> find(const std::string& key) const;
  void add(const std::string& key, const std::string& value) const;
  /// Marks a record as one that an engine file needs.
  void keep(const std::string& key, std::string value);
  plan::Records kept() const;

  /// How many kernels had to be compiled, as no record held them.
  std::atomic<std::size_t> compiled = 0;

 private:
  const plan::Records given_;
  std::filesystem::path folder_;
  mutable std::mutex mutex_;
  plan::Records kept_;
};

}  // namespace tfkiln::cuda
