#pragma once

#include "cuda/target.h"
#include "ir/graph.h"

namespace tfkiln::cuda {

/// The same function, in the forms that the GPU's kernels do best.
ir::Graph rewrite_for(const Target& target, ir::Graph graph);

}  // namespace tfkiln::cuda
