#pragma once

#include <string>

#include "tfkiln/engine.h"

namespace tfkiln::cli {

/// Reads an .npz file, or an .npy file as one array under the empty key. Throws FileError.
Tensors read_arrays(const std::string& path);

/// The bytes of a file for `path`: .npy if it is named so, else .npz. Throws FileError if that format cannot
/// hold the arrays.
std::string encode_arrays(const std::string& path, const Tensors& arrays);

}  // namespace tfkiln::cli
