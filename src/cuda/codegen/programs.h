#pragma once

#include "cuda/layout.h"

// Making and reshaping scalar programs.

namespace tfkiln::cuda {

/// The program that reads an operand.
passes::Program reading(const Layout& layout, const passes::Operand& operand);

/// The instructions that the one at `result` needs, and that one last.
passes::Program pruned(const passes::Program& program, int result);

/// Roughly how many instructions the program takes for each element.
double instruction_count(const passes::Program& program);

/// `outer`, with the result of `inner` wherever it loaded `buffer`.
passes::Program spliced(const passes::Program& outer, ir::NodeId buffer, passes::Program inner);

/// The program with its anchor wherever it loaded `buffer`.
passes::Program as_epilogue(passes::Program program, ir::NodeId buffer);

/// The program, with a cast unless it already computes in the type that `dtype` is computed in.
passes::Program converted(passes::Program program, DType dtype);

/// The position of the program's anchor instruction.
int anchor_of(const passes::Program& program);

}  // namespace tfkiln::cuda
