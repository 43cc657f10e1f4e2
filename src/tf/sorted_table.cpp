#include "tf/sorted_table.h"

#include <crc32c/crc32c.h>
#include <snappy.h>

#include <bit>
#include <cstring>

#include "base/text.h"

namespace tfkiln::tf {
namespace {

constexpr std::size_t footer_size = 48;
constexpr std::string_view magic = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";

using Entries = std::map<std::string, std::string>;

std::string uncompress(std::string_view block, char method) {
  constexpr char plain = 0;
  constexpr char with_snappy = 1;
  if (method == plain) return std::string(block);
  std::string contents;
  if (method != with_snappy || !snappy::IsValidCompressedBuffer(block.data(), block.size()) ||
      !snappy::Uncompress(block.data(), block.size(), &contents)) {
    fail<FileError>("a block cannot be uncompressed");
  }
  return contents;
}

/// The entries of the block whose offset and size `handle` gives next.
std::string read_block(std::string_view file, ByteReader& handle) {
  ByteReader reader(file);
  reader.take(handle.varint());
  const std::string_view block = reader.take(handle.varint());
  const char compression = reader.take(1)[0];
  if (reader.fixed32() != mask_checksum(crc32c::Crc32c(block.data(), block.size() + 1))) {
    fail<FileError>("a block fails its checksum");
  }
  const std::string contents = uncompress(block, compression);
  // The block ends with the offsets of its restart points, and their count.
  ByteReader tail(contents);
  tail.take(contents.size() - 4);
  const std::uint64_t trailer = 4 * (std::uint64_t{tail.fixed32()} + 1);
  return std::string(ByteReader(contents).take(contents.size() - trailer));
}

/// Each key is stored as the length that it shares with the one before, and the rest.
void read_entries(std::string_view block, Entries& entries) {
  constexpr std::size_t longest_key = 1 << 12;
  std::string key;
  for (ByteReader reader(block); !reader.done();) {
    const std::uint64_t shared = reader.varint();
    const std::uint64_t added = reader.varint();
    const std::uint64_t value_size = reader.varint();
    if (shared > std::min(key.size(), longest_key)) fail<FileError>("a key is malformed");
    key.resize(shared);
    key += reader.take(added);
    if (!entries.emplace(key, reader.take(value_size)).second) fail<FileError>("a key is listed twice");
  }
}

}  // namespace

std::string_view ByteReader::take(std::uint64_t count) {
  if (count > rest_.size()) fail<FileError>("it is cut short");
  const std::string_view taken = rest_.substr(0, count);
  rest_.remove_prefix(count);
  return taken;
}

std::uint64_t ByteReader::varint() {
  std::uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<std::uint8_t>(take(1)[0]);
    value |= std::uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  fail<FileError>("a number is malformed");
}

std::uint32_t ByteReader::fixed32() {
  std::uint32_t value = 0;
  std::memcpy(&value, take(sizeof value).data(), sizeof value);
  return value;
}

std::uint32_t mask_checksum(std::uint32_t checksum) { return std::rotr(checksum, 15) + 0xa282ead8U; }

std::map<std::string, std::string> read_sorted_table(std::string_view file) {
  if (file.size() < footer_size || !file.ends_with(magic))
    fail<FileError>("it does not end as an index does");
  ByteReader footer(file.substr(file.size() - footer_size));
  // The offset and size of a block that checkpoints leave empty.
  footer.varint();
  footer.varint();
  Entries blocks;
  read_entries(read_block(file, footer), blocks);
  Entries entries;
  for (const auto& [last_key, location] : blocks) {
    ByteReader handle(location);
    read_entries(read_block(file, handle), entries);
  }
  return entries;
}

}  // namespace tfkiln::tf
