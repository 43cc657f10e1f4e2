#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

namespace tfkiln::lower {

/// The non-empty runs of characters between any of the `separators`.
inline std::vector<std::string_view> split(std::string_view source, std::string_view separators) {
  std::vector<std::string_view> pieces;
  while (!source.empty()) {
    const std::string_view piece = source.substr(0, source.find_first_of(separators));
    if (!piece.empty()) pieces.push_back(piece);
    source.remove_prefix(std::min(source.size(), piece.size() + 1));
  }
  return pieces;
}

}  // namespace tfkiln::lower
