#include "base/text.h"

#include <fmt/format.h>

fmt::format_context::iterator fmt::formatter<tfkiln::DType>::format(tfkiln::DType dtype,
                                                                    format_context& context) const {
  return formatter<string_view>::format(tfkiln::to_string(dtype), context);
}

namespace tfkiln {

std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

}  // namespace tfkiln
