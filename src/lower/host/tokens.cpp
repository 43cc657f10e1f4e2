// Ops that turn each string into a row of tokens or characters, and back.

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>

#include <limits>

#include "lower/host/common.h"
#include "lower/host/unicode.h"
#include "tfkiln/cancel.h"

namespace tfkiln::lower {
namespace {

using Tokens = std::vector<std::string>;

Results split_each(const Tensor& input, const std::function<Tokens(std::string_view)>& split) {
  Ragged rows;
  Tokens all;
  ranked(input, 1, "input");
  for (const std::string& item : strings_of(input)) {
    std::ranges::move(split(item), std::back_inserter(all));
    rows.splits.push_back(std::ssize(all));
  }
  rows.values = string_vector(std::move(all));
  return rows.sparse();
}

void string_split(Context& c) {
  c.give_host([skips_empty = c.flag("skip_empty")](Arguments arguments) {
    // With no delimiters, this splits into bytes.
    const absl::ByAnyChar delimiters(string_of(arguments[1]));
    return split_each(arguments[0], [&](std::string_view item) {
      Tokens tokens = item.empty() ? Tokens() : Tokens(absl::StrSplit(item, delimiters));
      if (skips_empty) std::erase(tokens, "");
      return tokens;
    });
  });
}

/// After `most` tokens, the rest of the string is one more, even if it is empty.
Tokens split_at_spaces(std::string_view item, std::int64_t most) {
  Tokens tokens;
  for (item = absl::StripLeadingAsciiWhitespace(item); !item.empty() && std::ssize(tokens) != most;) {
    tokens.emplace_back(item.begin(), std::ranges::find_if(item, absl::ascii_isspace));
    item = absl::StripLeadingAsciiWhitespace(item.substr(tokens.back().size()));
  }
  if (std::ssize(tokens) == most) tokens.emplace_back(item);
  return tokens;
}

void string_split_v2(Context& c) {
  const int most = static_cast<int>(std::clamp<std::int64_t>(c.integer("maxsplit"), -1, INT32_MAX));
  c.give_host([most](Arguments arguments) {
    const std::string& separator = string_of(arguments[1]);
    return split_each(arguments[0], [&](std::string_view item) -> Tokens {
      if (most == 0) return {std::string(item)};
      if (separator.empty()) return split_at_spaces(item, most);
      return absl::StrSplit(item, absl::MaxSplits(separator, most));
    });
  });
}

struct NGrams {
  Integers widths;
  std::string separator, left_pad, right_pad;
  /// Negative for as much as each width allows.
  std::int64_t pad_width = 0;
  bool keeps_short_rows = false;

  void add_width(Tokens& grams, std::span<const std::string> row, std::int64_t width) const {
    const std::int64_t pad = pad_width < 0 ? width - 1 : std::min(pad_width, width - 1);
    // Padding alone makes up to `pad` n-grams of `width` pieces each, however short the input.
    constexpr double most_padding_bytes = 1 << 24;
    const auto piece_bytes =
        static_cast<double>(1 + separator.size() + std::max(left_pad.size(), right_pad.size()));
    const std::int64_t count = std::ssize(row) + 2 * pad - width + 1;
    require(static_cast<double>(std::min(count, 2 * pad)) * static_cast<double>(pad) * piece_bytes <=
                most_padding_bytes,
            "n-grams of width {} would add over 16 MiB of padding to each row", width);
    for (std::int64_t first = -pad; first + width <= std::ssize(row) + pad; ++first) {
      std::string& gram = grams.emplace_back();
      for (std::int64_t at = first; at < first + width; ++at) {
        if (at > first) gram += separator;
        gram += at < 0 ? left_pad : at < std::ssize(row) ? row[at] : right_pad;
      }
    }
  }

  Results operator()(Arguments arguments) const {
    const std::span<const std::string> data = strings_of(ranked(arguments[0], 1, "data"));
    if (data.empty()) return {string_vector({}), Tensor::zeros(arguments[1].dtype(), arguments[1].shape())};
    const Ragged rows{.splits = row_splits_of(arguments[1], std::ssize(data))};
    Tokens grams;
    Integers splits{0};
    for (std::int64_t i = 0; i < rows.rows(); ++i) {
      check_cancelled();
      const std::span<const std::string> row = data.subspan(rows.splits[i], rows.length(i));
      for (const std::int64_t width : widths) add_width(grams, row, width);
      if (keeps_short_rows && !row.empty() && std::ssize(grams) == splits.back()) {
        require(pad_width >= 0, "pad_width must be 0 or more to preserve a short sequence");
        add_width(grams, row, std::ssize(row) + 2 * pad_width);
      }
      splits.push_back(std::ssize(grams));
    }
    return {string_vector(std::move(grams)), integer_vector(splits, arguments[1].dtype())};
  }
};

void string_n_grams(Context& c) {
  const NGrams grams{c.integers("ngram_widths"), c.string("separator"),  c.string("left_pad"),
                     c.string("right_pad"),      c.integer("pad_width"), c.flag("preserve_short_sequences")};
  constexpr std::int64_t widest = std::numeric_limits<std::int32_t>::max();
  for (const std::int64_t width : grams.widths)
    require(width > 0 && width <= widest, "an n-gram width is {}, expected 1 to {}", width, widest);
  require(grams.pad_width <= widest, "pad_width is {}, expected at most {}", grams.pad_width, widest);
  c.give_host(grams);
}

void require_utf8(const Context& c, std::string_view attribute) {
  const std::string encoding = absl::AsciiStrToLower(c.string(attribute));
  if (encoding != "utf-8" && encoding != "utf8") {
    fail<UnsupportedError>("{} is \"{}\", but only UTF-8 is supported", attribute, c.string(attribute));
  }
}

/// What becomes of a character that is not valid.
struct Repair {
  enum Policy : std::uint8_t { strict, replace, ignore };

  explicit Repair(const Context& c)
      : policy(static_cast<Policy>(choice(c, "errors", {"strict", "replace", "ignore"}))),
        replacement(static_cast<std::int32_t>(c.integer("replacement_char"))),
        includes_controls(c.has("replace_control_characters") && c.flag("replace_control_characters")) {}

  std::vector<Character> decode(std::string_view bytes) const {
    std::vector<Character> characters;
    for (const Character& character : decode_utf8(bytes)) {
      if (character.code < 0 && policy == strict) fail<InputError>("{} is not valid UTF-8", excerpt(bytes));
      const bool is_bad = character.code < (includes_controls ? ' ' : 0);
      if (!is_bad || policy != ignore)
        characters.push_back({is_bad ? replacement : character.code, character.offset});
    }
    return characters;
  }

  void encode(std::string& bytes, std::int32_t code) const {
    require(is_character(code) || policy != strict, "{} is not a Unicode character", code);
    append_utf8(bytes, is_character(code) || policy == ignore ? code : replacement);
  }

  Policy policy;
  std::int32_t replacement;
  bool includes_controls;
};

template <bool WithOffsets>
void unicode_decode(Context& c) {
  require_utf8(c, "input_encoding");
  c.give_host([repair = Repair(c), splits_type = c.dtype("Tsplits")](Arguments arguments) {
    Integers splits{0}, codes, offsets;
    for (const std::string& item : strings_of(arguments[0])) {
      for (const Character& character : repair.decode(item)) {
        codes.push_back(character.code);
        offsets.push_back(static_cast<std::int64_t>(character.offset));
      }
      splits.push_back(std::ssize(codes));
    }
    Results results{integer_vector(splits, splits_type), integer_vector(codes, DType::int32)};
    if (WithOffsets) results.push_back(integer_vector(offsets));
    return results;
  });
}

void unicode_transcode(Context& c) {
  require_utf8(c, "input_encoding");
  require_utf8(c, "output_encoding");
  c.give_host([repair = Repair(c)](Arguments arguments) -> Results {
    return {map_strings(arguments[0], DType::string, [&](const std::string& item) {
      std::string repaired;
      for (const Character& character : repair.decode(item)) append_utf8(repaired, character.code);
      return repaired;
    })};
  });
}

void unicode_encode(Context& c) {
  require_utf8(c, "output_encoding");
  c.give_host([repair = Repair(c)](Arguments arguments) -> Results {
    const Integers codes = integers_of(arguments[0]);
    const Integers splits = row_splits_of(arguments[1], std::ssize(codes));
    Tokens items(splits.size() - 1);
    for (std::size_t row = 0; row < items.size(); ++row) {
      for (std::int64_t at = splits[row]; at < splits[row + 1]; ++at) {
        repair.encode(items[row], static_cast<std::int32_t>(codes[at]));
      }
    }
    return {string_vector(std::move(items))};
  });
}

using namespace dtypes;
constexpr std::string_view repairs = "errors=replace replacement_char=65533 Tsplits=int64";
constexpr std::string_view only_utf8 = "UTF-8 only.";

constexpr auto ops = std::to_array<Op>({
    {"StringNGrams", "data, data_splits", strings, string_n_grams, "", Mode::host},
    {"StringSplit", "input, delimiter", strings, string_split, "skip_empty=true", Mode::host},
    {"StringSplitV2", "input, sep", strings, string_split_v2, "maxsplit=-1", Mode::host},
    {"UnicodeDecode", "input", strings, unicode_decode<false>, repairs, Mode::host, only_utf8},
    {"UnicodeDecodeWithOffsets", "input", strings, unicode_decode<true>, repairs, Mode::host, only_utf8},
    {"UnicodeEncode", "input_values, input_splits", indices, unicode_encode, repairs, Mode::host, only_utf8},
    {"UnicodeTranscode", "input", strings, unicode_transcode, repairs, Mode::host, only_utf8},
});

}  // namespace

Family token_ops() { return ops; }

}  // namespace tfkiln::lower
