#pragma once

#include <fmt/base.h>

#include <string>

#include "tfkiln/tensor.h"

// Formatting through fmt's light header, which keeps every source file quick to compile.

template <>
struct fmt::formatter<tfkiln::DType> : formatter<string_view> {
  format_context::iterator format(tfkiln::DType dtype, format_context& context) const;
};

namespace tfkiln {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);

template <class... Args>
std::string text(fmt::format_string<Args...> pattern, Args&&... arguments) {
  return format_arguments(pattern.str, fmt::make_format_args(arguments...));
}

/// Throws an `E` with a formatted message.
template <class E = Error, class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> pattern, Args&&... arguments) {
  throw E(format_arguments(pattern.str, fmt::make_format_args(arguments...)));
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string joined;
  std::string_view gap;
  for (const auto& item : items) {
    joined += text("{}{}", gap, item);
    gap = separator;
  }
  return joined;
}

}  // namespace tfkiln
