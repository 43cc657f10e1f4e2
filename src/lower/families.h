#pragma once

#include <span>

#include "lower/op.h"

// The built-in rows of the op table. Each family is a constexpr array in the file of its name; a new one is
// declared here and listed in table.cpp.

namespace tfkiln::lower {

using Family = std::span<const Op>;

Family array_ops();
Family beam_search_ops();
Family binary_ops();
Family color_ops();
Family complex_ops();
Family conv_ops();
Family conversion_ops();
Family diagonal_ops();
Family example_ops();
Family formatting_ops();
Family gradient_ops();
Family hashing_ops();
Family index_ops();
Family linalg_ops();
Family list_ops();
Family matmul_ops();
Family nn_ops();
Family pool_ops();
Family quantize_ops();
Family ragged_ops();
Family ragged_variant_ops();
Family random_ops();
Family recurrent_ops();
Family reduce_ops();
Family resize_ops();
Family segment_ops();
Family selection_ops();
Family shape_ops();
Family signal_ops();
Family slice_ops();
Family sparse_math_ops();
Family sparse_ops();
Family string_ops();
Family structure_ops();
Family suppression_ops();
Family table_ops();
Family token_ops();
Family unary_ops();
Family variable_ops();
Family warp_ops();

}  // namespace tfkiln::lower
