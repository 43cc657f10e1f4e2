#pragma once

#include <cstdio>
#include <span>
#include <string>
#include <vector>

#include "base/text.h"
#include "tfkiln/engine.h"

// Words that several commands print.

namespace tfkiln::cli {

/// Prints a line on stdout.
template <class... Args>
void print(fmt::format_string<Args...> pattern, Args&&... arguments) {
  const std::string line = format_arguments(pattern.str, fmt::make_format_args(arguments...)) + '\n';
  std::fwrite(line.data(), 1, line.size(), stdout);
}

/// "x float32[?,3]".
inline std::string describe(const TensorSpec& spec) {
  if (!spec.dtype && !spec.shape) return spec.key;
  return text("{} {}{}", spec.key, spec.dtype ? to_string(*spec.dtype) : "?",
              spec.shape ? to_string(*spec.shape) : "[...]");
}

inline std::string describe(std::span<const TensorSpec> specs) {
  std::vector<std::string> described;
  for (const TensorSpec& spec : specs) described.push_back(describe(spec));
  return specs.empty() ? "none" : join(described);
}

/// "x=1..64,3", as --shape takes it.
inline std::string describe(const Shapes& profile) {
  std::vector<std::string> described;
  for (const auto& [key, extents] : profile) {
    std::vector<std::string> words;
    for (const auto [low, high] : extents)
      words.push_back(low == high ? text("{}", low) : text("{}..{}", low, high));
    described.push_back(text("{}={}", key, join(words, ",")));
  }
  return profile.empty() ? "none" : join(described, " ");
}

inline std::string megabytes(std::size_t bytes) {
  return text("{:.2f} MB", static_cast<double>(bytes) / 1e6);
}

}  // namespace tfkiln::cli
