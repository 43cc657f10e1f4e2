#pragma once

#include <string_view>

namespace tfkiln {

/// Throws the exception that is being handled again. An Error keeps its type, and gets "`subject`: " before
/// its message. A failed allocation becomes an InputError.
[[noreturn]] void rethrow_about(std::string_view subject);

}  // namespace tfkiln
