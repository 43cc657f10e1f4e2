#pragma once

#include <string>
#include <string_view>

#include "cuda/codegen/kernel_writer.h"

namespace tfkiln::cuda {

/// A scalar program as a C++ struct, in the form that kernels/common.cuh describes.
std::string print_functor(KernelWriter& kernel, std::string_view name, const passes::Program& program,
                          const Access& access);

/// Static functions `identity` and `combine` for a reduction, whose parameter lists start with `tag`.
std::string print_monoid(ir::ScalarOp op, DType dtype, std::string_view tag = "");

}  // namespace tfkiln::cuda
