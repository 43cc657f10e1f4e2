#pragma once

#include <span>

#include "cpu/planner.h"

// Running a sequence of image layers depth first: a band of rows passes through all of them while it is in
// the cache, and the images between them are never stored whole.

namespace tfkiln::cpu {

/// Cuts the groups, in order, into the sequences that each become one kernel.
std::vector<std::span<const passes::Group>> find_chains(const Planner& planner,
                                                        const passes::FusedGraph& fused);

Kernel compile_chain(Planner& planner, std::span<const passes::Group> groups);

}  // namespace tfkiln::cpu
