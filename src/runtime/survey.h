#pragma once

#include <span>
#include <vector>

#include "ir/graph.h"
#include "lower/walk.h"
#include "tf/graph.h"

// What would become of each node of a model, found with no device and no data.

namespace tfkiln::runtime {

using lower::Verdict;

/// One verdict for each node that can run, in order; branches that are never taken have none. `inputs`
/// defaults to example_inputs().
std::vector<Verdict> survey(const tf::FrozenGraph& graph, std::span<const ir::Type> inputs = {});

/// The feeds' declared types, with example extents where they are unknown.
std::vector<ir::Type> example_inputs(const tf::FrozenGraph& graph);

}  // namespace tfkiln::runtime
