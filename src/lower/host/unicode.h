#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tfkiln::lower {

struct Character {
  /// Negative for bytes that are not UTF-8: each longest start of a valid sequence, or else a single byte.
  std::int32_t code = 0;
  /// Where its bytes begin.
  std::size_t offset = 0;
};

inline constexpr std::int32_t replacement_character = 0xfffd;

std::vector<Character> decode_utf8(std::string_view bytes);
/// Whether `code` may stand in text: it is in range, and neither a surrogate nor a noncharacter.
bool is_character(std::int32_t code);
/// A surrogate becomes the replacement character, and a code out of range nothing.
void append_utf8(std::string& bytes, std::int32_t code);

/// Unicode's full case mappings, which can change the number of characters.
std::string lower_utf8(std::string_view bytes);
std::string upper_utf8(std::string_view bytes);

}  // namespace tfkiln::lower
