#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace tfkiln::plan {

/// A block of memory that is in use from step `first` to step `last`, both included.
struct Lifetime {
  std::size_t bytes = 0;
  int first = 0, last = 0;
};

struct Arena {
  /// One for each lifetime, a multiple of the alignment.
  std::vector<std::size_t> offsets;
  std::size_t bytes = 0;
};

/// Places the blocks so that two overlap only if their lifetimes do not.
Arena plan_arena(std::span<const Lifetime> lifetimes, std::size_t alignment);

}  // namespace tfkiln::plan
