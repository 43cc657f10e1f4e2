#pragma once

#include <string>
#include <string_view>

namespace tfkiln {

/// Throws an Error if the code is no character.
void append_utf8(std::string& encoded, char32_t code);

/// A text file's contents as UTF-8 with no byte order mark. Windows' tools write one, and often UTF-16 after
/// it. Throws an Error for malformed UTF-16. The result may be a view of `storage`.
std::string_view as_utf8(std::string_view bytes, std::string& storage);

}  // namespace tfkiln
