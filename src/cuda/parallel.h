#pragma once

#include <cstddef>
#include <functional>

namespace tfkiln::cuda {

/// Calls `work(i)` for each i below `count`, on all cores, and rethrows the
/// first failure. `progress` is called on this thread alone, with the number done.
void parallel_for(std::size_t count, const std::function<void(std::size_t)>& work,
                  const std::function<void(std::size_t)>& progress = {});

}  // namespace tfkiln::cuda
