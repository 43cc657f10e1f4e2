#pragma once

#include <memory>
#include <vector>

#include "cuda/layout.h"

namespace tfkiln::cuda {

/// Takes a simplified graph through the GPU's own rewrites and through fusion.
std::unique_ptr<Layout> lay_out(ir::Graph graph, const Target& target);

/// All the ways to run a graph, in the order of running. Each task has at least one candidate.
std::vector<Task> make_tasks(const Layout& layout);

}  // namespace tfkiln::cuda
