#pragma once

#include <vector>

#include "cuda/layout.h"

namespace tfkiln::cuda {

/// All the ways to run a graph, in the order of running. Each task has at least one candidate.
std::vector<Task> make_tasks(const Layout& layout);

}  // namespace tfkiln::cuda
