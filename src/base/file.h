#pragma once

#include <span>
#include <string>
#include <string_view>

#include "tfkiln/tensor.h"

// Whole files in and out. Failures are FileErrors that name the path and the system's reason.

namespace tfkiln {

/// A file's bytes as a read-only, 64-byte-aligned uint8 vector: mapped, or for a pipe read to its end.
Tensor map_file(const std::string& path);

/// The memory of a numeric tensor.
std::string_view bytes_of(const Tensor& tensor);

/// Makes `path` hold the pieces, joined. It is replaced by an atomic rename, so a failure or a kill leaves
/// the previous file whole. Links are followed and permissions kept; a pipe or device is written directly.
void write_file(const std::string& path, std::span<const std::string_view> pieces);

}  // namespace tfkiln
