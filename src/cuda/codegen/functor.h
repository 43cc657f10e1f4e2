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

/// The program that reads an operand.
passes::Program reading(const Layout& layout, const passes::Operand& operand);

/// The instructions that the one at `result` needs, and that one last.
passes::Program pruned(const passes::Program& program, int result);

/// Roughly how many instructions the program takes for each element.
double instruction_count(const passes::Program& program);

}  // namespace tfkiln::cuda
