#pragma once

#include <span>
#include <string>

namespace tfkiln::lower {

/// Copies over strings that are still empty. Padding, which much of a batch of text is, then costs nothing.
inline void copy_to_new_strings(std::span<const std::string> from, std::string* to) {
  for (const std::string& item : from) {
    if (!item.empty()) *to = item;
    ++to;
  }
}

}  // namespace tfkiln::lower
