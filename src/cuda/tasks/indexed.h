#pragma once

#include "cuda/layout.h"

namespace tfkiln::cuda {

/// For a Scatter, Scan, ArgReduce or TopK.
Candidates indexed_candidates(const Layout& layout, const passes::Group& group);

}  // namespace tfkiln::cuda
