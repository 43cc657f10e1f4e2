#include "ir/identity.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <utility>

#include "base/file.h"
#include "ir/fields.h"

namespace tfkiln::ir {
namespace {

/// Larger constants are merged only if they share their elements.
constexpr std::size_t max_compared_bytes = 4096;

template <class Field>
void append(std::string& bytes, const Field& field) {
  if constexpr (requires { field.size(); }) {
    append(bytes, field.size());
    bytes.append(reinterpret_cast<const char*>(field.data()), field.size() * sizeof(*field.data()));
  } else {
    bytes.append(reinterpret_cast<const char*>(&field), sizeof(Field));
  }
}

}  // namespace

void append_identity(std::string& bytes, const Node& node) {
  append(bytes, node.operation.index());
  append(bytes, node.operands);
  append(bytes, node.type.dtype);
  append(bytes, node.type.shape);
  for_each_field(node.operation, [&](std::string_view /*name*/, const auto& field) { append(bytes, field); });
  if (const auto* map = node.as<Map>()) append(bytes, map->op);
  if (const auto* input = node.as<Input>()) append(bytes, input->position);
  if (const auto* constant = node.as<Constant>()) {
    if (node.type.size() * size_of(node.type.dtype) > max_compared_bytes) {
      append(bytes, constant->address());
    } else if (node.type.size() > 0) {
      bytes += bytes_of(constant->value());
    }
  }
}

NodeIndex::Slot& NodeIndex::slot_of(std::uint64_t high, std::uint64_t low) {
  for (std::size_t at = low;; ++at) {
    Slot& slot = slots_[at & (slots_.size() - 1)];
    if (!slot.is_taken || (slot.high == high && slot.low == low)) return slot;
  }
}

NodeId& NodeIndex::operator[](const Node& node) {
  if (2 * taken_ >= slots_.size()) {
    for (const Slot& slot : std::exchange(slots_, std::vector<Slot>(4 * slots_.size()))) {
      if (slot.is_taken) slot_of(slot.high, slot.low) = slot;
    }
  }
  identity_.clear();
  append_identity(identity_, node);
  const XXH128_hash_t hash = XXH3_128bits(identity_.data(), identity_.size());
  Slot& slot = slot_of(hash.high64, hash.low64);
  if (!slot.is_taken) {
    slot = {hash.high64, hash.low64, -1, true};
    ++taken_;
  }
  return slot.id;
}

}  // namespace tfkiln::ir
