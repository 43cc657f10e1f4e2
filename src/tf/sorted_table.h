#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

// The container format of a checkpoint's index, which is LevelDB's table.

namespace tfkiln::tf {

/// Reads bytes from the front. Running past the end throws FileError.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) : rest_(bytes) {}

  bool done() const { return rest_.empty(); }
  std::string_view rest() const { return rest_; }
  std::string_view take(std::uint64_t count);
  std::uint64_t varint();
  std::uint32_t fixed32();

 private:
  std::string_view rest_;
};

/// A CRC-32C as these files store it.
std::uint32_t mask_checksum(std::uint32_t checksum);

/// Every entry of a table. Verifies the checksums, and throws FileError.
std::map<std::string, std::string> read_sorted_table(std::string_view file);

}  // namespace tfkiln::tf
