#include "tf/checkpoint.h"

#include <crc32c/crc32c.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <filesystem>
#include <sstream>
#include <utility>

#include "base/file.h"
#include "base/text.h"
#include "tf/attribute_codec.h"
#include "tf/sorted_table.h"

namespace tfkiln::tf {
namespace {

/// A rectangular part of a tensor.
struct Box {
  Shape start, shape;

  bool operator==(const Box&) const = default;
};

Box whole(const Shape& shape) { return {Shape(shape.size()), shape}; }

bool fits(const Box& box, const Shape& shape) {
  if (box.shape.size() != shape.size()) return false;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (box.start[axis] < 0 || box.shape[axis] < 0 || box.shape[axis] > shape[axis] - box.start[axis])
      return false;
  }
  return true;
}

Box overlap(const Box& a, const Box& b) {
  Box both = a;
  for (std::size_t axis = 0; axis < a.shape.size(); ++axis) {
    both.start[axis] = std::max(a.start[axis], b.start[axis]);
    const std::int64_t end = std::min(a.start[axis] + a.shape[axis], b.start[axis] + b.shape[axis]);
    both.shape[axis] = std::max<std::int64_t>(end - both.start[axis], 0);
  }
  return both;
}

Box parse_part(std::string part, const Shape& shape, const std::string& name) {
  Box box = whole(shape);
  if (part.empty()) return box;
  std::ranges::replace(part, ':', ' ');
  std::istringstream words(part);
  Shape declared(shape.size());
  for (std::int64_t& extent : declared) words >> extent;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    char mark = 0;
    if ((words >> std::ws).peek() == '-') {
      words >> mark;
    } else {
      words >> box.start[axis] >> mark >> box.shape[axis];
    }
  }
  if (words.fail() || declared != shape || !fits(box, shape)) {
    fail<FileError>("\"{}\" has the shape {}, which lacks the part \"{}\" that the model restores", name,
                    tfkiln::to_string(shape), part);
  }
  return box;
}

Box to_box(const proto::BundleEntry::Slice& slice, const Shape& shape) {
  Box box;
  for (std::size_t axis = 0; const auto& extent : slice.extent()) {
    box.start.push_back(extent.start());
    box.shape.push_back(extent.has_length() || axis >= shape.size() ? extent.length() : shape[axis]);
    ++axis;
  }
  return box;
}

/// Appends a number so that bytewise order is numeric order: big-endian in the fewest bytes that leave room
/// for as many leading ones, with every bit inverted if it is negative.
void append_ordered(std::string& key, std::int64_t number) {
  const auto magnitude = static_cast<std::uint64_t>(number < 0 ? ~number : number);
  const int length = static_cast<int>(std::bit_width(magnitude)) / 7 + 1;
  const __uint128_t code = ((__uint128_t{1} << length) - 1) << (7 * length) | magnitude;
  for (int byte = length - 1; byte >= 0; --byte) {
    key += static_cast<char>((number < 0 ? ~code : code) >> (8 * byte));
  }
}

/// Where the index lists one slice of a partitioned tensor.
std::string slice_key(const std::string& name, const proto::BundleEntry::Slice& slice) {
  std::string key(1, '\0');
  for (const char letter : name) {
    key += letter;
    if (letter == '\0' || letter == '\xff') key += static_cast<char>(~letter);
  }
  key += std::string_view("\0\1", 2);
  key += slice.extent().empty() ? std::string(1, '\0')
                                : std::string{'\1', static_cast<char>(slice.extent_size())};
  for (const auto& extent : slice.extent()) {
    append_ordered(key, extent.start());
    append_ordered(key, extent.has_length() ? extent.length() : -1);
  }
  return key;
}

/// The position, among the elements of `box`, of element `position` of a part of it.
std::int64_t locate(const Box& box, const Box& part, std::int64_t position) {
  std::int64_t offset = 0;
  std::int64_t stride = 1;
  for (std::size_t axis = box.shape.size(); axis-- > 0;) {
    offset += (part.start[axis] - box.start[axis] + position % part.shape[axis]) * stride;
    position /= part.shape[axis];
    stride *= box.shape[axis];
  }
  return offset;
}

void copy_overlap(const Tensor& from, const Box& from_box, const Tensor& to, const Box& to_box) {
  const Box both = overlap(from_box, to_box);
  const std::int64_t count = element_count(both.shape);
  const std::int64_t row = both.shape.empty() ? 1 : both.shape.back();
  const std::size_t size = size_of(to.dtype());
  for (std::int64_t position = 0; position < count; position += row) {
    const std::int64_t source = locate(from_box, both, position);
    const std::int64_t target = locate(to_box, both, position);
    if (to.dtype() == DType::string) {
      std::copy_n(&from.values<std::string>()[source], row, &to.values<std::string>()[target]);
    } else {
      std::memcpy(static_cast<char*>(to.data()) + target * size,
                  static_cast<const char*>(from.data()) + source * size, row * size);
    }
  }
}

std::uint32_t extend(std::uint32_t checksum, const void* data, std::size_t size) {
  return crc32c::Extend(checksum, static_cast<const std::uint8_t*>(data), size);
}

/// Strings are stored as their lengths, a checksum of those, and then their bytes. The entry's checksum takes
/// each length as four bytes.
Tensor read_strings(std::string_view bytes, const Shape& shape, std::uint32_t& checksum) {
  if (std::cmp_greater(element_count(shape), bytes.size())) fail<FileError>("it is cut short");
  Tensor tensor(DType::string, shape);
  ByteReader reader(bytes);
  std::vector<std::uint64_t> lengths(tensor.size());
  for (std::uint64_t& length : lengths) {
    length = reader.varint();
    checksum = extend(checksum, &length, length >> 32 == 0 ? 4 : 8);
  }
  checksum = extend(checksum, reader.rest().data(), reader.rest().size());
  reader.fixed32();
  for (std::size_t i = 0; i < lengths.size(); ++i) tensor.values<std::string>()[i] = reader.take(lengths[i]);
  return tensor;
}

Tensor as_numbers(const Tensor& bytes, DType dtype, const Shape& shape) {
  if (bytes.byte_size() != element_count(shape) * size_of(dtype))
    fail<FileError>("its size does not fit its shape");
  Tensor tensor(dtype, shape, bytes.storage());
  normalize_booleans(tensor);
  return tensor;
}

DType dtype_of(const proto::BundleEntry& entry, const std::string& name) {
  const DataType type = decode(entry.dtype());
  if (const auto dtype = to_dtype(type)) return *dtype;
  fail<UnsupportedError>("the checkpoint's \"{}\" is of {}, which is not supported", name, to_string(type));
}

}  // namespace

Checkpoint::Checkpoint(std::string prefix) : prefix_(std::move(prefix)) {
  const Tensor index = read_data_file(prefix_ + ".index");
  try {
    entries_ = read_sorted_table(bytes_of(index));
  } catch (const FileError& error) {
    fail<FileError>("{}.index is damaged: {}", prefix_, error.what());
  }
  proto::BundleHeader header;
  if (!entries_.contains("") || !header.ParseFromString(entries_[""])) {
    fail<FileError>("{}.index is damaged: it has no header", prefix_);
  }
  if (header.endianness() != 0) fail<FileError>("{}.index was written on a big-endian machine", prefix_);
  shard_count_ = header.num_shards();
}

proto::BundleEntry Checkpoint::entry(const std::string& key, const std::string& name) const {
  const auto found = entries_.find(key);
  if (found == entries_.end()) {
    fail<FileError>("{}.index lacks \"{}\", so it is not this model's checkpoint", prefix_, name);
  }
  proto::BundleEntry entry;
  if (!entry.ParseFromString(found->second)) fail<FileError>("{}.index is damaged at \"{}\"", prefix_, name);
  return entry;
}

std::string Checkpoint::checked_shard(int number) {
  std::string path = text("{}.data-{:05}-of-{:05}", prefix_, number, shard_count_);
  if (checked_shards_.insert(number).second) {
    if (std::error_code error; !std::filesystem::exists(path, error)) {
      fail<FileError>("the checkpoint's shard {} is missing; copy the model's whole folder", path);
    }
    check_data_file(path);
  }
  return path;
}

Tensor Checkpoint::read_stored(const proto::BundleEntry& entry, const std::string& name) {
  const DType dtype = dtype_of(entry, name);
  const Shape shape = decode_exact(entry.shape());
  const std::string path = checked_shard(entry.shard_id());
  const Tensor bytes = read_file_part(path, entry.offset(), entry.size());
  try {
    if (bytes.size() != entry.size()) fail<FileError>("it is cut short");
    std::uint32_t checksum = dtype == DType::string ? 0 : extend(0, bytes.data(), bytes.byte_size());
    Tensor tensor = dtype == DType::string ? read_strings(bytes_of(bytes), shape, checksum)
                                           : as_numbers(bytes, dtype, shape);
    if (mask_checksum(checksum) != entry.crc32c()) fail<FileError>("it fails its checksum");
    return tensor;
  } catch (const FileError& error) {
    fail<FileError>("{} is damaged at \"{}\": {}", path, name, error.what());
  }
}

Tensor Checkpoint::read(const std::string& name, const std::string& part) {
  const proto::BundleEntry listed = entry(name, name);
  const DType dtype = dtype_of(listed, name);
  const Shape shape = decode_exact(listed.shape());
  const Box wanted = parse_part(part, shape, name);
  const auto damaged = [&] { fail<FileError>("{}.index is damaged at the slices of \"{}\"", prefix_, name); };

  std::vector<std::pair<Box, Tensor>> pieces;
  if (listed.slices().empty()) pieces.emplace_back(whole(shape), read_stored(listed, name));
  for (const auto& slice : listed.slices()) {
    const Box box = to_box(slice, shape);
    if (!fits(box, shape)) damaged();
    if (element_count(overlap(box, wanted).shape) == 0) continue;
    for (const auto& [other, tensor] : pieces) {
      if (element_count(overlap(box, other).shape) != 0) damaged();
    }
    pieces.emplace_back(box, read_stored(entry(slice_key(name, slice), name), name));
  }
  std::int64_t covered = 0;
  for (const auto& [box, tensor] : pieces) {
    if (tensor.shape() != box.shape || tensor.dtype() != dtype) damaged();
    if (box == wanted) return tensor;
    covered += element_count(overlap(box, wanted).shape);
  }
  if (covered != element_count(wanted.shape)) damaged();
  Tensor result(dtype, wanted.shape);
  for (const auto& [box, tensor] : pieces) copy_overlap(tensor, box, result, wanted);
  return result;
}

}  // namespace tfkiln::tf
