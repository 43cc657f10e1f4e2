// StringFormat: tensors as text, inside a template.

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>

#include <charconv>
#include <limits>

#include "ir/evaluate.h"
#include "lower/host/common.h"

namespace tfkiln::lower {
namespace {

/// With few digits if those give the number back, and else with all that it takes.
template <class Real>
std::string spell_real(Real number) {
  const std::string brief = absl::StrFormat("%.*g", std::numeric_limits<Real>::digits10, number);
  Real parsed = 0;
  std::from_chars(brief.data(), brief.data() + brief.size(), parsed);
  return parsed == number ? brief : absl::StrFormat("%.*g", std::numeric_limits<Real>::max_digits10, number);
}

/// Of a tensor of strings, or of 32-bit or 64-bit numbers.
std::string spell_element(const Tensor& tensor, std::int64_t position) {
  switch (tensor.dtype()) {
    case DType::string:
      return absl::StrCat("\"", absl::Utf8SafeCEscape(tensor.values<std::string>()[position]), "\"");
    case DType::float32:
      return spell_real(tensor.values<float>()[position]);
    case DType::float64:
      return spell_real(tensor.values<double>()[position]);
    case DType::uint64:
      return absl::StrCat(tensor.values<std::uint64_t>()[position]);
    default:
      return absl::StrCat(tensor.values<std::int64_t>()[position]);
  }
}

/// The part from `first` on that the axes from `axis` on span, with up to `ends` entries at each end of an
/// axis.
void spell(std::string& out, const Tensor& tensor, std::size_t axis, std::int64_t first, std::int64_t ends) {
  const Shape& shape = tensor.shape();
  if (axis == shape.size()) {
    out += spell_element(tensor, first);
    return;
  }
  const std::size_t inner_axes = shape.size() - axis - 1;
  const std::string gap = inner_axes == 0 ? " " : std::string(inner_axes, '\n') + std::string(axis + 1, ' ');
  const std::int64_t stride = element_count(std::span(shape).last(inner_axes));
  out += '[';
  for (std::int64_t i = 0; i < shape[axis]; ++i) {
    const bool skips = i == ends && shape[axis] - ends > ends;
    if (i > 0 || skips) out += gap;
    if (skips) {
      out += "...";
      i = shape[axis] - ends - 1;
    } else {
      spell(out, tensor, axis + 1, first + i * stride, ends);
    }
  }
  out += ']';
}

std::string summary(Tensor tensor, std::int64_t ends) {
  if (ends == 0 && tensor.shape().empty()) return "...";
  const DType dtype = tensor.dtype();
  if (is_half(dtype)) tensor = ir::cast(tensor, DType::float32);
  if (dtype == DType::boolean || (is_integer(dtype) && dtype != DType::uint64))
    tensor = ir::cast(tensor, DType::int64);
  std::string out;
  spell(out, tensor, 0, 0, ends < 0 ? tensor.size() : std::min(ends, tensor.size()));
  return out;
}

void string_format(Context& c) {
  const std::string pattern = c.string("template");
  const std::vector<std::string> pieces = absl::StrSplit(pattern, c.string("placeholder"));
  require(std::ssize(pieces) == c.count() + 1, "the template has {} placeholders for {} tensors",
          pieces.size() - 1, c.count());
  c.give_host([pieces, ends = c.integer("summarize")](Arguments arguments) -> Results {
    std::string whole = pieces[0];
    for (std::size_t i = 0; i < arguments.size(); ++i) whole += summary(arguments[i], ends) + pieces[i + 1];
    return {Tensor::copy_of(DType::string, {}, &whole)};
  });
}

using namespace dtypes;

constexpr auto ops = std::to_array<Op>({
    {"StringFormat", "inputs...", reals | booleans | strings, string_format,
     "template=%s placeholder=%s summarize=3", Mode::host},
});

}  // namespace

Family formatting_ops() { return ops; }

}  // namespace tfkiln::lower
