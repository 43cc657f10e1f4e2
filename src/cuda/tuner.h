#pragma once

#include <span>
#include <vector>

#include "cuda/code_library.h"
#include "cuda/layout.h"

namespace tfkiln::cuda {

/// Picks the fastest way to run a graph, by the records where they have it and by measurement otherwise.
///
/// Candidates are first timed alone. The close calls are then settled by timing the whole, since what a small
/// kernel costs depends on how it overlaps its neighbours, and what a large one costs on the power it draws.
std::vector<Pick> tune(const Layout& layout, std::span<const Task> tasks, const Device& device,
                       CodeLibrary& code, RecordStore& records, const Progress& progress);

/// Each candidate's microseconds alone, by task; none for a trivial task.
std::vector<std::vector<double>> time_candidates(const Layout& layout, std::span<const Task> tasks,
                                                 const Device& device, CodeLibrary& code,
                                                 RecordStore& records, const Progress& progress);

}  // namespace tfkiln::cuda
