#pragma once

#include <string_view>

namespace tfkiln {

/// Throws the Error that is being handled again, with its type kept and "`subject`: " before its message.
[[noreturn]] void rethrow_about(std::string_view subject);

}  // namespace tfkiln
