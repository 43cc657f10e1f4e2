#pragma once

#include <string>
#include <string_view>

#include "tfkiln/tensor.h"

// NumPy's .npy format. bfloat16 goes as the two raw bytes ("V2") that ml_dtypes saves.

namespace tfkiln::cli {

bool is_npy(std::string_view bytes);
/// Takes either byte order and either axis order; text ("U") becomes UTF-8. Throws an Error with the reason.
Tensor decode_npy(std::string_view bytes);
/// Throws an Error if a string ends in a zero byte, which NumPy would drop.
std::string encode_npy(const Tensor& tensor);

}  // namespace tfkiln::cli
