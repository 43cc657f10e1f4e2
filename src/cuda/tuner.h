#pragma once

#include <span>
#include <vector>

#include "cuda/code_library.h"

namespace tfkiln::cuda {

/// Picks the fastest way to run a graph, by the records where they have it and by measurement otherwise.
std::vector<Pick> tune(std::span<const Task> tasks, const Device& device, const Target& target,
                       CodeLibrary& code, RecordStore& records, const Progress& progress);

}  // namespace tfkiln::cuda
