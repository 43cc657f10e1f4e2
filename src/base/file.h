#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "tfkiln/tensor.h"

// Whole files in and out. Failures are FileErrors that name the path and the system's reason.

namespace tfkiln {

/// A copy of a file's or a pipe's bytes, as a 64-byte-aligned uint8 vector. Nothing is mapped, since another
/// program could then change the bytes, or end this one by shortening the file.
Tensor read_file(const std::string& path);
/// The same for a part of a model, an engine or any other file that people keep in Git. Throws if Git LFS has
/// left a pointer in its place.
Tensor read_data_file(const std::string& path);
/// Only checks as read_data_file does.
void check_data_file(const std::string& path);
/// A copy of `count` bytes of a file from `offset` on, or of as many as it has.
Tensor read_file_part(const std::string& path, std::uint64_t offset, std::uint64_t count);

/// The memory of a numeric tensor.
std::string_view bytes_of(const Tensor& tensor);

/// Makes `path` hold the pieces, joined. It is replaced by an atomic rename, so a failure or a kill leaves
/// the previous file whole, and nothing beside it. Links are followed and permissions kept; a pipe or device
/// is written directly.
void write_file(const std::string& path, std::span<const std::string_view> pieces);

}  // namespace tfkiln
