#include "lower/host/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <span>

namespace tfkiln::lower {
namespace {

constexpr std::int32_t capital_dotted_i = 0x130, combining_dot = 0x307;
constexpr std::int32_t capital_sigma = 0x3a3, final_sigma = 0x3c2;

/// The number of bytes in the first character, or a negative number.
std::ptrdiff_t read_character(std::string_view bytes, std::int32_t& code) {
  return utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()), std::ssize(bytes), &code);
}

/// How many bytes one replacement character stands for.
std::size_t broken_length(std::string_view bytes) {
  for (std::size_t length = std::min<std::size_t>(3, bytes.size()); length > 1; --length) {
    std::int32_t code = 0;
    if (read_character(std::string(bytes.substr(0, length)) + "\x80\x80", code) > 0) return length;
  }
  return 1;
}

std::int32_t or_replacement(const Character& character) {
  return character.code < 0 ? replacement_character : character.code;
}

bool is_case_ignorable(std::int32_t code) {
  constexpr std::u32string_view inside_words = U"'.:\u00b7\u0387\u2018\u2019\u2024\u2027";
  constexpr std::array categories{UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME, UTF8PROC_CATEGORY_CF,
                                  UTF8PROC_CATEGORY_LM, UTF8PROC_CATEGORY_SK};
  return inside_words.find(code) != std::u32string_view::npos ||
         std::ranges::count(categories, utf8proc_category(code)) > 0;
}

/// Whether the first of these characters that counts for case is a letter that has one.
template <class Iterator>
bool meets_cased_letter(Iterator first, const Iterator& last) {
  first = std::find_if_not(first, last,
                           [](const Character& next) { return is_case_ignorable(or_replacement(next)); });
  if (first == last) return false;
  const utf8proc_category_t category = utf8proc_category(or_replacement(*first));
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

}  // namespace

std::vector<Character> decode_utf8(std::string_view bytes) {
  std::vector<Character> characters;
  for (std::size_t offset = 0; offset < bytes.size();) {
    std::int32_t code = 0;
    const std::ptrdiff_t length = read_character(bytes.substr(offset), code);
    characters.push_back({length > 0 ? code : -1, offset});
    offset += length > 0 ? length : broken_length(bytes.substr(offset));
  }
  return characters;
}

bool is_character(std::int32_t code) {
  return utf8proc_codepoint_valid(code) && (code & 0xfffe) != 0xfffe && (code < 0xfdd0 || code > 0xfdef);
}

void append_utf8(std::string& bytes, std::int32_t code) {
  if (utf8proc_category(code) == UTF8PROC_CATEGORY_CS) code = replacement_character;
  std::array<utf8proc_uint8_t, 4> encoded{};
  bytes.append(encoded.begin(), encoded.begin() + utf8proc_encode_char(code, encoded.data()));
}

std::string lower_utf8(std::string_view bytes) {
  const std::vector<Character> characters = decode_utf8(bytes);
  std::string lowered;
  for (auto at = characters.begin(); at != characters.end(); ++at) {
    const bool ends_word = at->code == capital_sigma &&
                           meets_cased_letter(std::make_reverse_iterator(at), characters.rend()) &&
                           !meets_cased_letter(at + 1, characters.end());
    append_utf8(lowered, ends_word ? final_sigma : utf8proc_tolower(or_replacement(*at)));
    if (at->code == capital_dotted_i) append_utf8(lowered, combining_dot);
  }
  return lowered;
}

std::string upper_utf8(std::string_view bytes) {
  std::string raised;
  for (const Character& character : decode_utf8(bytes)) {
    // The letters that become several in upper case are those that case folding spells out.
    const std::int32_t code = or_replacement(character);
    std::array<std::int32_t, 4> parts{};
    std::ptrdiff_t count =
        utf8proc_decompose_char(code, parts.data(), parts.size(), UTF8PROC_CASEFOLD, nullptr);
    if (count < 2 || utf8proc_category(code) == UTF8PROC_CATEGORY_LU) {
      parts[0] = code;
      count = 1;
    }
    for (const std::int32_t part : std::span(parts).first(count)) append_utf8(raised, utf8proc_toupper(part));
  }
  return raised;
}

}  // namespace tfkiln::lower
