#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "ir/graph.h"

// Telling when two nodes of one graph have the same value.

namespace tfkiln::ir {

/// Appends bytes that are equal for two nodes only if their values are. Those of a large Constant hold an
/// address; all others are the same in every process.
void append_identity(std::string& bytes, const Node& node);

/// A number for each distinct node. Nodes are told apart by 128 bits of a hash of their identity.
class NodeIndex {
 public:
  /// -1 for a node that is new. The reference lasts until the next call.
  NodeId& operator[](const Node& node);

 private:
  struct Slot {
    std::uint64_t high = 0, low = 0;
    NodeId id = -1;
    bool is_taken = false;
  };

  Slot& slot_of(std::uint64_t high, std::uint64_t low);

  /// Open addressing: the size is a power of two, and at most half are taken.
  std::vector<Slot> slots_ = std::vector<Slot>(16);
  std::size_t taken_ = 0;
  std::string identity_;
};

}  // namespace tfkiln::ir
