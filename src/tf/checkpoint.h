#pragma once

#include <map>
#include <set>
#include <string>

#include "tfkiln/tensor.h"

namespace tfkiln::proto {
class BundleEntry;
}

namespace tfkiln::tf {

/// A checkpoint: PREFIX.index and its shards, PREFIX.data-00000-of-00001 and so on. Failures are FileErrors.
class Checkpoint {
 public:
  explicit Checkpoint(std::string prefix);

  /// A tensor in memory of its own, with its checksum verified. Only its bytes are read. `part` is empty for
  /// the whole, or as RestoreV2 gives it: "10 4 0,5:-" is the first five rows of a 10 by 4 tensor.
  Tensor read(const std::string& name, const std::string& part = {});

 private:
  proto::BundleEntry entry(const std::string& key, const std::string& name) const;
  std::string checked_shard(int number);
  Tensor read_stored(const proto::BundleEntry& entry, const std::string& name);

  std::string prefix_;
  std::map<std::string, std::string> entries_;
  int shard_count_ = 0;
  std::set<int> checked_shards_;
};

}  // namespace tfkiln::tf
