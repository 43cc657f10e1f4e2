#pragma once

#include <string>
#include <string_view>

namespace tfkiln::cuda {

/// 32 hexadecimal digits that stand for the bytes. Proof against accidents, not against forgery.
std::string fingerprint(std::string_view bytes);

}  // namespace tfkiln::cuda
