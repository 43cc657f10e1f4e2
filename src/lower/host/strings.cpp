// Ops that change, measure or join strings.

#include <absl/strings/ascii.h>
#include <re2/re2.h>

#include "lower/host/common.h"
#include "lower/host/unicode.h"

namespace tfkiln::lower {
namespace {

using Edit = std::string (*)(std::string_view);

void edit_each(Context& c, Edit edit) {
  c.give_host(
      [edit](Arguments arguments) -> Results { return {map_strings(arguments[0], DType::string, edit)}; });
}

void change_case(Context& c, Edit ascii, Edit unicode) {
  edit_each(c, choice(c, "encoding", {"", "utf-8"}) == 0 ? ascii : unicode);
}

void string_lower(Context& c) { change_case(c, absl::AsciiStrToLower, lower_utf8); }
void string_upper(Context& c) { change_case(c, absl::AsciiStrToUpper, upper_utf8); }

void string_strip(Context& c) {
  edit_each(c, [](std::string_view item) { return std::string(absl::StripAsciiWhitespace(item)); });
}

bool counts_characters(const Context& c) { return choice(c, "unit", {"BYTE", "UTF8_CHAR"}) == 1; }

bool starts_character(char byte) { return (byte & 0xc0) != 0x80; }

void string_length(Context& c) {
  c.give_host([by_character = counts_characters(c)](Arguments arguments) -> Results {
    return {map_strings(arguments[0], DType::int32, [&](const std::string& item) {
      return static_cast<std::int32_t>(by_character ? std::ranges::count_if(item, starts_character)
                                                    : std::ssize(item));
    })};
  });
}

std::string part_of(std::string_view item, std::int64_t position, std::int64_t length, bool by_character) {
  Integers starts;
  for (std::int64_t at = 0; by_character && at <= std::ssize(item); ++at) {
    if (at == 0 || at == std::ssize(item) || starts_character(item[at])) starts.push_back(at);
  }
  const std::int64_t size = by_character ? std::ssize(starts) - 1 : std::ssize(item);
  if (position < -size || position > size)
    fail<InputError>("the position {} is outside {}", position, excerpt(item));
  const std::int64_t first = position < 0 ? position + size : position;
  // A negative length takes the rest of the bytes, but no characters.
  if (!by_character) return std::string(item.substr(first, length));
  const std::int64_t end = first + std::clamp<std::int64_t>(length, 0, size - first);
  return std::string(item.substr(starts[first], starts[end] - starts[first]));
}

void substr(Context& c) {
  require_same_shape(c, 1, 2);
  const Shape shape = ir::broadcast_shapes(c.term(0).shape, c.term(1).shape);
  c.give_host([shape, items = broadcast_positions(c.term(0).shape, shape),
               ranges = broadcast_positions(c.term(1).shape, shape),
               by_character = counts_characters(c)](Arguments arguments) -> Results {
    const Integers position = integers_of(arguments[1]), length = integers_of(arguments[2]);
    std::vector<std::string> parts(items.size());
    for (std::size_t i = 0; i < parts.size(); ++i) {
      parts[i] =
          part_of(strings_of(arguments[0])[items[i]], position[ranges[i]], length[ranges[i]], by_character);
    }
    return {string_vector(std::move(parts)).reshaped(shape)};
  });
}

void string_join(Context& c) {
  Shape shape;
  for (const Term& part : c.terms()) {
    require(shape.empty() || part.shape.empty() || part.shape == shape, "the shapes {} and {} differ",
            to_string(shape), to_string(part.shape));
    if (shape.empty()) shape = part.shape;
  }
  c.give_host([shape, separator = c.string("separator")](Arguments parts) -> Results {
    Tensor result(DType::string, shape);
    for (std::size_t i = 0; std::string& whole : result.values<std::string>()) {
      for (const Tensor& part : parts) {
        if (&part != parts.data()) whole += separator;
        whole += strings_of(part)[part.shape().empty() ? 0 : i];
      }
      ++i;
    }
    return {result};
  });
}

void reduce_join(Context& c) {
  const Shape& shape = c.term(0).shape;
  Axes joined_axes = c.known_integers(1), order;
  for (std::int64_t& axis : joined_axes) axis = resolve_axis(axis, std::ssize(shape));
  Shape result_shape;
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const bool is_kept = std::ranges::count(joined_axes, axis) == 0;
    if (is_kept) order.push_back(axis);
    if (is_kept || c.flag("keep_dims")) result_shape.push_back(is_kept ? shape[axis] : 1);
  }
  // The axis that is named first is joined first, so it changes fastest.
  order.insert(order.end(), joined_axes.rbegin(), joined_axes.rend());
  if (order.size() != shape.size()) c.reject(1, "repeats an axis");
  const Integers sources = integers_of(transpose(positions(c.builder(), shape), order).tensor());
  c.give_host([=, separator = c.string("separator")](Arguments arguments) -> Results {
    Tensor result(DType::string, result_shape);
    const std::size_t width = sources.size() / std::max<std::int64_t>(result.size(), 1);
    for (std::size_t i = 0; i < sources.size(); ++i) {
      std::string& whole = result.values<std::string>()[i / width];
      if (i % width != 0) whole += separator;
      whole += strings_of(arguments[0])[sources[i]];
    }
    return {result};
  });
}

void unsorted_segment_join(Context& c) {
  const Shape inner = shape_after_prefix(c, 0, 1);
  c.give_host([inner, separator = c.string("separator")](Arguments arguments) -> Results {
    const std::int64_t count = integer_of(arguments[2]), width = element_count(inner);
    Tensor result(DType::string, joined({{count}, inner}));
    std::vector<bool> is_begun(count);
    for (std::int64_t source = 0; const std::int64_t segment : integers_of(arguments[1])) {
      require(segment >= 0 && segment < count, "the segment {} is not in [0, {})", segment, count);
      for (std::string& whole : result.values<std::string>().subspan(segment * width, width)) {
        if (is_begun[segment]) whole += separator;
        whole += strings_of(arguments[0])[source++];
      }
      is_begun[segment] = true;
    }
    return {result};
  });
}

/// The node's attribute of this name or, in the ops that are not Static, its operand.
std::string regex_setting(const Context& c, std::string_view name, int position) {
  return c.count() == 1 ? c.string(name) : string_of(c.known(position));
}

std::shared_ptr<const RE2> compiled_pattern(const Context& c) {
  auto pattern = std::make_shared<const RE2>(regex_setting(c, "pattern", 1), RE2::Quiet);
  require(pattern->ok(), "the pattern {} is invalid: {}", excerpt(pattern->pattern()), pattern->error());
  return pattern;
}

void regex_replace(Context& c) {
  c.give_host([pattern = compiled_pattern(c), rewrite = regex_setting(c, "rewrite", 2),
               everywhere = c.flag("replace_global")](Arguments arguments) -> Results {
    return {map_strings(arguments[0], DType::string, [&](std::string item) {
      everywhere ? RE2::GlobalReplace(&item, *pattern, rewrite) : RE2::Replace(&item, *pattern, rewrite);
      return item;
    })};
  });
}

void regex_full_match(Context& c) {
  c.give_host([pattern = compiled_pattern(c)](Arguments arguments) -> Results {
    return {map_strings(arguments[0], DType::boolean,
                        [&](const std::string& item) { return RE2::FullMatch(item, *pattern); })};
  });
}

using dtypes::strings;

constexpr auto ops = std::to_array<Op>({
    {"ReduceJoin", "inputs, reduction_indices:constant", strings, reduce_join,
     "keep_dims=false separator=", Mode::host},
    {"RegexFullMatch", "input, pattern:constant", strings, regex_full_match, "", Mode::host},
    {"RegexReplace", "input, pattern:constant, rewrite:constant", strings, regex_replace,
     "replace_global=true", Mode::host},
    {"StaticRegexFullMatch", "input", strings, regex_full_match, "", Mode::host},
    {"StaticRegexReplace", "input", strings, regex_replace, "replace_global=true", Mode::host},
    {"StringJoin", "inputs...", strings, string_join, "separator=", Mode::host},
    {"StringLength", "input", strings, string_length, "unit=BYTE", Mode::host},
    {"StringLower", "input", strings, string_lower, "encoding=", Mode::host},
    {"StringStrip", "input", strings, string_strip, "", Mode::host},
    {"StringUpper", "input", strings, string_upper, "encoding=", Mode::host},
    {"Substr", "input, pos, len", strings, substr, "unit=BYTE", Mode::host},
    {"UnsortedSegmentJoin", "inputs, segment_ids, num_segments", strings, unsorted_segment_join,
     "separator=", Mode::host},
});

}  // namespace

Family string_ops() { return ops; }

}  // namespace tfkiln::lower
