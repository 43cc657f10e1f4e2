#include "cli/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "base/dtype.h"
#include "base/file.h"
#include "base/unicode.h"

namespace tfkiln::cli {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::size_t most_axes = 64;
// In the order of DType.
constexpr auto type_codes = std::to_array<std::string_view>(
    {"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "V2", "f4", "f8", "c8", "c16"});

struct Layout {
  DType dtype = DType::string;
  Shape shape;
  bool is_text = false, big_endian = false, fortran_order = false;
  std::size_t item_size = 0;
};

std::string_view take(std::string_view& bytes, std::size_t count) {
  if (count > bytes.size()) fail("its header is cut short");
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

template <class Number>
Number take_number(std::string_view& digits) {
  Number number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  if (error != std::errc()) fail("its header is malformed");
  digits = {end, digits.end()};
  return number;
}

void skip(std::string_view& source, std::string_view characters) {
  source.remove_prefix(std::min(source.find_first_not_of(characters), source.size()));
}

/// The rest of the header, which is a Python dict, from the value of `key` on.
std::string_view value_of(std::string_view header, std::string_view key) {
  const std::size_t start = header.find(key);
  if (start == std::string_view::npos) fail("its header has no {}", key);
  header.remove_prefix(start + key.size());
  take(header, 1);  // The closing quote.
  skip(header, ": ");
  return header;
}

void parse_type(std::string_view value, Layout& layout) {
  if (value.starts_with('[')) fail("it is a structured array; save each field as an array of its own");
  take(value, 1);
  layout.big_endian = value.starts_with('>');
  skip(value, "<>|=");
  std::string_view code = value.substr(0, value.find_first_of("'\""));
  if (code.starts_with('O'))
    fail("it holds pickled Python objects; save strings with .astype(bytes) or as str");
  if (code.starts_with('S') || code.starts_with('U')) {
    layout.is_text = take(code, 1) == "U";
    layout.item_size = take_number<std::uint32_t>(code) * (layout.is_text ? sizeof(char32_t) : 1);
    return;
  }
  const auto* found = std::ranges::find(type_codes, code);
  if (found == type_codes.end()) fail("TensorFlow has no dtype for NumPy's \"{}\"", code);
  layout.dtype = static_cast<DType>(found - type_codes.begin());
  layout.item_size = size_of(layout.dtype);
}

Shape parse_shape(std::string_view value) {
  Shape shape;
  // Python 2 wrote (3L, 4L).
  for (skip(value, "( "); !value.starts_with(')'); skip(value, "L, ")) {
    shape.push_back(take_number<std::int64_t>(value));
    if (shape.size() > most_axes) fail("it has more than the {} axes that NumPy allows", most_axes);
  }
  return shape;
}

bool parse_flag(std::string_view value) {
  if (!value.starts_with("True") && !value.starts_with("False")) fail("its header is malformed");
  return value.starts_with("True");
}

Layout take_header(std::string_view& bytes) {
  if (!is_npy(bytes)) fail("it is not in NumPy's format");
  const int version = take(bytes, magic.size() + 2)[magic.size()];
  if (version < 1 || version > 3) fail("its format version, {}, is unknown", version);
  const std::string_view length_field = take(bytes, version == 1 ? 2 : 4);
  std::uint32_t length = 0;
  std::memcpy(&length, length_field.data(), length_field.size());
  const std::string_view header = take(bytes, length);
  Layout layout{.shape = parse_shape(value_of(header, "shape")),
                .fortran_order = parse_flag(value_of(header, "fortran_order"))};
  parse_type(value_of(header, "descr"), layout);
  return layout;
}

std::string to_row_major(std::string_view items, const Layout& layout) {
  const Shape& shape = layout.shape;
  std::string ordered(items.size(), '\0');
  for (std::size_t offset = 0; offset < items.size(); offset += layout.item_size) {
    // The first axis is the fastest in the source and the slowest in the result.
    std::size_t rest = offset / layout.item_size, position = 0;
    for (const std::int64_t extent : shape) {
      position = position * extent + rest % extent;
      rest /= extent;
    }
    items.copy(&ordered[position * layout.item_size], layout.item_size, offset);
  }
  return ordered;
}

std::string to_little_endian(std::string_view items, const Layout& layout) {
  const std::size_t word = layout.is_text                  ? sizeof(char32_t)
                           : layout.dtype == DType::string ? 1
                           : is_complex(layout.dtype)      ? layout.item_size / 2
                                                           : layout.item_size;
  std::string swapped(items);
  for (char* at = swapped.data(); at != swapped.data() + swapped.size(); at += word)
    std::reverse(at, at + word);
  return swapped;
}

std::string to_utf8(std::string_view utf32) {
  std::string encoded;
  for (; !utf32.empty(); utf32.remove_prefix(sizeof(char32_t))) {
    char32_t code = 0;
    std::memcpy(&code, utf32.data(), sizeof(code));
    append_utf8(encoded, code);
  }
  return encoded;
}

Tensor decode_strings(std::string_view items, const Layout& layout) {
  constexpr std::int64_t most_without_bytes = 1 << 20;
  if (layout.item_size == 0 && element_count(layout.shape) > most_without_bytes) {
    fail("it has no data for its {} strings", to_string(layout.shape));
  }
  Tensor tensor(DType::string, layout.shape);
  for (std::string& element : tensor.values<std::string>()) {
    const std::string_view item = take(items, layout.item_size);
    element = layout.is_text ? to_utf8(item) : item;
    element.erase(element.find_last_not_of('\0') + 1);
  }
  return tensor;
}

std::string encode_header(std::string_view type, const Shape& shape) {
  std::string header = text("{{'descr': '{}', 'fortran_order': False, 'shape': ({}{}), }}", type, join(shape),
                            shape.size() == 1 ? "," : "");
  constexpr std::size_t preamble = magic.size() + 4, alignment = 64;
  header.append(alignment - 1 - (preamble + header.size()) % alignment, ' ').push_back('\n');
  const std::array<char, 4> version_and_length{1, 0, static_cast<char>(header.size()),
                                               static_cast<char>(header.size() >> 8)};
  return std::string(magic).append(version_and_length.data(), version_and_length.size()) + header;
}

std::string encode_strings(const Tensor& tensor) {
  std::size_t width = 1;
  for (const std::string& element : tensor.values<std::string>()) {
    if (element.ends_with('\0')) fail("one of its strings ends in a zero byte, which NumPy would drop");
    width = std::max(width, element.size());
  }
  std::string bytes = encode_header(text("|S{}", width), tensor.shape());
  for (const std::string& element : tensor.values<std::string>()) {
    bytes.append(element).append(width - element.size(), '\0');
  }
  return bytes;
}

}  // namespace

bool is_npy(std::string_view bytes) { return bytes.starts_with(magic); }

Tensor decode_npy(std::string_view bytes) {
  const Layout layout = take_header(bytes);
  std::size_t needed = 0;
  if (__builtin_mul_overflow(element_count(layout.shape), layout.item_size, &needed) ||
      needed != bytes.size()) {
    fail("it has {} bytes of data, which is not {} of {} bytes each", bytes.size(), to_string(layout.shape),
         layout.item_size);
  }
  std::string rearranged;
  if (layout.fortran_order) bytes = rearranged = to_row_major(bytes, layout);
  if (layout.big_endian) bytes = rearranged = to_little_endian(bytes, layout);
  if (layout.dtype == DType::string) return decode_strings(bytes, layout);
  Tensor tensor = Tensor::copy_of(layout.dtype, layout.shape, bytes.data());
  if (layout.dtype == DType::boolean) {
    for (std::uint8_t& byte : tensor.values<std::uint8_t>()) byte = byte != 0;
  }
  return tensor;
}

std::string encode_npy(const Tensor& tensor) {
  if (tensor.dtype() == DType::string) return encode_strings(tensor);
  const std::string_view code = type_codes.at(static_cast<std::size_t>(tensor.dtype()));
  const char order = size_of(tensor.dtype()) == 1 ? '|' : '<';
  return encode_header(text("{}{}", order, code), tensor.shape()).append(bytes_of(tensor));
}

}  // namespace tfkiln::cli
