#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

namespace tfkiln::cuda {

/// The few tilings worth compiling and timing: the cheapest by their `cycles`, a rough estimate, of which no
/// two have the same `kind()`. The estimate need only get a good one onto the list.
template <class Tiling>
std::vector<Tiling> shortlist(std::vector<Tiling> tilings, std::size_t count) {
  std::ranges::stable_sort(tilings, {}, &Tiling::cycles);
  std::vector<Tiling> chosen;
  for (const Tiling& tiling : tilings) {
    if (chosen.size() == count || tiling.cycles > 2.5 * tilings.front().cycles) break;
    if (std::ranges::count(chosen, tiling.kind(), &Tiling::kind) == 0) chosen.push_back(tiling);
  }
  return chosen;
}

}  // namespace tfkiln::cuda
