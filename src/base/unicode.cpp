#include "base/unicode.h"

#include <array>
#include <cstdint>

#include "base/text.h"

namespace tfkiln {
namespace {

constexpr char32_t first_high = 0xd800, first_low = 0xdc00, after_surrogates = 0xe000;

char32_t take_unit(std::string_view& units, bool big_endian) {
  if (units.size() < 2) fail("its UTF-16 text is cut short");
  const std::uint8_t high = units[big_endian ? 0 : 1], low = units[big_endian ? 1 : 0];
  units.remove_prefix(2);
  return high << 8 | low;
}

}  // namespace

void append_utf8(std::string& encoded, char32_t code) {
  if (code > 0x10ffff || (code >= first_high && code < after_surrogates)) {
    fail("it holds U+{:X}, which is no character", std::uint32_t{code});
  }
  const int trailing = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  constexpr std::array<std::uint32_t, 4> lead{0x00, 0xc0, 0xe0, 0xf0};
  encoded += static_cast<char>(lead[trailing] | code >> (6 * trailing));
  for (int i = trailing - 1; i >= 0; --i) encoded += static_cast<char>(0x80 | (code >> (6 * i) & 0x3f));
}

std::string_view as_utf8(std::string_view bytes, std::string& storage) {
  if (bytes.starts_with("\xef\xbb\xbf")) return bytes.substr(3);
  const bool big_endian = bytes.starts_with("\xfe\xff");
  if (!big_endian && !bytes.starts_with("\xff\xfe")) return bytes;
  storage.clear();
  for (bytes.remove_prefix(2); !bytes.empty();) {
    char32_t code = take_unit(bytes, big_endian);
    if (code >= first_high && code < first_low) {
      const char32_t low = take_unit(bytes, big_endian);
      if (low >= first_low && low < after_surrogates) code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
    }
    append_utf8(storage, code);
  }
  return storage;
}

}  // namespace tfkiln
