// Between strings and numbers: text, raw bytes, base64 and CSV.

#include "lower/host/conversion.h"

#include <absl/strings/escaping.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>

#include "ir/evaluate.h"
#include "lower/host/common.h"

namespace tfkiln::lower {
namespace {

template <class T>
Tensor parse_as(const Tensor& strings, DType dtype, bool (*parse)(std::string_view, T*)) {
  return map_strings(strings, dtype, [&](const std::string& item) {
    T number = 0;
    if (!parse(item, &number)) fail<InputError>("{} is not a valid {}", excerpt(item), dtype);
    return number;
  });
}

void string_to_number(Context& c) {
  c.give_host([dtype = c.dtype("out_type")](Arguments arguments) -> Results {
    return {parse_strings(arguments[0], dtype)};
  });
}

/// The printf pattern that AsString's attributes describe.
std::string print_pattern(const Context& c) {
  const DType dtype = c.term(0).dtype;
  const bool is_real = is_float(dtype) || is_complex(dtype);
  const std::string fill = c.string("fill");
  const std::int64_t width = c.integer("width"), precision = c.integer("precision");
  require(fill.size() <= 1 && fill.find_first_not_of(" +-0#") == std::string::npos, "the fill cannot be {}",
          excerpt(fill));
  require(is_real || !(c.flag("scientific") || c.flag("shortest") || precision >= 0),
          "scientific, shortest and precision do not apply to {}", dtype);
  require(!(c.flag("scientific") && c.flag("shortest")), "it cannot be both scientific and shortest");
  if (dtype == DType::boolean) return "%s";
  char letter = c.flag("shortest") ? 'g' : c.flag("scientific") ? 'e' : 'f';
  if (is_integer(dtype)) letter = is_unsigned(dtype) ? 'u' : 'd';
  if (dtype == DType::string) letter = 's';
  const std::string one = text("%{}{}{}{}", fill, width < 0 ? "" : text("{}", width),
                               precision < 0 ? "" : text(".{}", precision), letter);
  return is_complex(dtype) ? text("({0},{0})", one) : one;
}

template <class... Numbers>
std::string printed(const absl::UntypedFormatSpec& pattern, const Numbers&... numbers) {
  std::string result;
  require(absl::FormatUntyped(&result, pattern, {absl::FormatArg(numbers)...}),
          "its width or precision is too large");
  return result;
}

std::string print_element(const absl::UntypedFormatSpec& pattern, const Tensor& x, std::int64_t i) {
  switch (x.dtype()) {
    case DType::string:
      return printed(pattern, x.values<std::string>()[i]);
    case DType::boolean:
      return printed(pattern, x.values<bool>()[i] ? "true" : "false");
    case DType::int64:
      return printed(pattern, x.values<std::int64_t>()[i]);
    case DType::uint64:
      return printed(pattern, x.values<std::uint64_t>()[i]);
    case DType::complex64:
      return printed(pattern, static_cast<float*>(x.data())[2 * i], static_cast<float*>(x.data())[2 * i + 1]);
    case DType::complex128:
      return printed(pattern, static_cast<double*>(x.data())[2 * i],
                     static_cast<double*>(x.data())[2 * i + 1]);
    default:
      return printed(pattern, x.values<double>()[i]);
  }
}

void as_string(Context& c) {
  c.give_host([pattern = print_pattern(c)](Arguments arguments) -> Results {
    Tensor x = arguments[0];
    if (is_float(x.dtype())) x = ir::cast(x, DType::float64);
    if (is_integer(x.dtype())) x = ir::cast(x, is_unsigned(x.dtype()) ? DType::uint64 : DType::int64);
    const absl::UntypedFormatSpec parsed(pattern);
    Tensor result(DType::string, x.shape());
    for (std::int64_t i = 0; i < x.size(); ++i) result.values<std::string>()[i] = print_element(parsed, x, i);
    return {result};
  });
}

/// The first `length` bytes of each string, padded with zeros, as numbers.
Tensor numbers_from_bytes(const Tensor& input, std::int64_t length, DType dtype, bool is_little_endian) {
  const auto width = static_cast<std::int64_t>(size_of(dtype));
  require(length >= 0 && length % width == 0, "{} bytes are not a whole number of {} values", length, dtype);
  const Tensor result = Tensor::zeros(dtype, joined({input.shape(), {length / width}}));
  const std::span bytes(static_cast<char*>(result.data()), result.byte_size());
  for (std::int64_t row = 0; const std::string& item : strings_of(input))
    item.copy(bytes.data() + length * row++, length);
  const std::int64_t word = is_complex(dtype) ? width / 2 : width;
  for (auto at = bytes.begin(); !is_little_endian && at != bytes.end(); at += word)
    std::reverse(at, at + word);
  if (dtype == DType::boolean) std::ranges::replace_if(bytes, std::identity{}, 1);
  return result;
}

void decode_raw(Context& c) {
  const DType dtype = c.dtype("out_type");
  require(dtype != DType::string, "out_type cannot be string");
  c.give_host([dtype, is_little_endian = c.flag("little_endian")](Arguments arguments) -> Results {
    const std::span<const std::string> items = strings_of(arguments[0]);
    if (arguments.size() == 2)
      return {numbers_from_bytes(arguments[0], integer_of(arguments[1]), dtype, is_little_endian)};
    const std::int64_t length = items.empty() ? 0 : std::ssize(items[0]);
    for (const std::string& item : items) {
      require(std::ssize(item) == length, "the strings must be equally long, but have {} and {} bytes",
              length, item.size());
    }
    return {numbers_from_bytes(arguments[0], length, dtype, is_little_endian)};
  });
}

Results decode_base64(Arguments arguments) {
  return {map_strings(arguments[0], DType::string, [](const std::string& item) {
    std::string bytes;
    if (!absl::WebSafeBase64Unescape(item, &bytes))
      fail<InputError>("{} is not web-safe base64", excerpt(item));
    return bytes;
  })};
}

void encode_base64(Context& c) {
  c.give_host([pads = c.flag("pad")](Arguments arguments) -> Results {
    return {map_strings(arguments[0], DType::string, [&](const std::string& item) {
      std::string encoded = absl::WebSafeBase64Escape(item);
      if (pads) encoded.resize(ceil_div(std::ssize(encoded), 4) * 4, '=');
      return encoded;
    })};
  });
}

struct Csv {
  char delimiter = ',';
  bool has_quotes = true;
  std::string missing;
  /// Empty for all.
  Integers columns;

  /// Takes one field off the front of `rest`, and leaves the delimiter.
  std::string take_field(std::string_view& rest) const {
    if (!has_quotes || !rest.starts_with('"')) {
      const std::string_view field = rest.substr(0, rest.find(delimiter));
      if (field.find_first_of(has_quotes ? "\"\r\n" : "\r\n") != std::string_view::npos) {
        fail<InputError>("the field {} holds a quote or a line break, so it must be quoted", excerpt(field));
      }
      rest.remove_prefix(field.size());
      return std::string(field);
    }
    std::string field;
    while (rest.starts_with('"')) {
      const std::size_t end = rest.find('"', 1);
      require(end != std::string_view::npos, "a quoted field does not end");
      field += rest.substr(1, end - 1);
      rest.remove_prefix(end + 1);
      if (rest.starts_with('"')) field += '"';
    }
    require(rest.empty() || rest.front() == delimiter, "a quote inside a field must be doubled");
    return field;
  }

  std::vector<std::string> fields_of(std::string_view record) const {
    std::vector<std::string> fields;
    if (record.empty()) return fields;
    for (std::int64_t column = 0;; ++column, record.remove_prefix(1)) {
      std::string field = take_field(record);
      if (columns.empty() || std::ranges::binary_search(columns, column)) fields.push_back(std::move(field));
      if (record.empty() || (!columns.empty() && column >= columns.back())) return fields;
    }
  }

  /// Takes the records, then each column's default value, which is empty if the column is required.
  Results operator()(Arguments arguments) const {
    const Arguments defaults = arguments.subspan(1);
    Results results;
    for (const Tensor& fallback : defaults) results.emplace_back(fallback.dtype(), arguments[0].shape());
    for (std::int64_t row = 0; const std::string& record : strings_of(arguments[0])) {
      std::vector<std::string> fields = fields_of(record);
      require(fields.size() == defaults.size(), "record {} has {} fields, expected {}", row, fields.size(),
              defaults.size());
      for (std::size_t i = 0; i < fields.size(); ++i) {
        const bool is_missing = fields[i].empty() || fields[i] == missing;
        require(!is_missing || defaults[i].size() > 0, "record {} lacks the required field {}", row, i);
        const Tensor value = is_missing
                                 ? defaults[i]
                                 : parse_strings(string_vector({std::move(fields[i])}), defaults[i].dtype());
        copy_elements(results[i], row, value, 0, 1);
      }
      ++row;
    }
    return results;
  }
};

void decode_csv(Context& c) {
  const std::string delimiter = c.string("field_delim");
  require(delimiter.size() == 1, "field_delim is {}, expected one byte", excerpt(delimiter));
  const Csv csv{delimiter[0], c.flag("use_quote_delim"), c.string("na_value"), c.integers("select_cols")};
  require(std::ranges::is_sorted(csv.columns), "select_cols must ascend");
  c.give_host(csv);
}

using namespace dtypes;

constexpr auto ops = std::to_array<Op>({
    {"AsString", "input", all, as_string,
     "precision=-1 scientific=false shortest=false width=-1 fill=", Mode::host},
    {"DecodeBase64", "input", strings, on_host<decode_base64>, "", Mode::host},
    {"DecodeCSV", "records, record_defaults...", strings, decode_csv,
     "field_delim=, use_quote_delim=true na_value= select_cols=", Mode::host},
    {"DecodePaddedRaw", "input_bytes, fixed_length", strings, decode_raw, "little_endian=true", Mode::host},
    {"DecodeRaw", "bytes", strings, decode_raw, "little_endian=true", Mode::host},
    {"EncodeBase64", "input", strings, encode_base64, "pad=false", Mode::host},
    {"StringToNumber", "string_tensor", strings, string_to_number, "out_type=float32", Mode::host},
});

}  // namespace

Tensor parse_strings(const Tensor& strings, DType dtype) {
  switch (dtype) {
    case DType::string:
      return strings;
    case DType::float32:
      return parse_as<float>(strings, dtype, absl::SimpleAtof);
    case DType::float64:
      return parse_as<double>(strings, dtype, absl::SimpleAtod);
    case DType::int32:
      return parse_as<std::int32_t>(strings, dtype, absl::SimpleAtoi);
    case DType::int64:
      return parse_as<std::int64_t>(strings, dtype, absl::SimpleAtoi);
    case DType::uint32:
      return parse_as<std::uint32_t>(strings, dtype, absl::SimpleAtoi);
    case DType::uint64:
      return parse_as<std::uint64_t>(strings, dtype, absl::SimpleAtoi);
    default:
      fail<UnsupportedError>("text cannot be read as {}", dtype);
  }
}

Family conversion_ops() { return ops; }

}  // namespace tfkiln::lower
