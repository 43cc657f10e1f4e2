#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <tuple>
#include <vector>

#include "cuda/layout.h"
#include "cuda/repertoire.h"

// Which of a family's many tilings become candidates.
//
// A planner has `tilings()`, all that fit; `estimate(tiling)`, which fills in the fields that follow from the
// knobs and says whether it fits; `candidate(tiling)`; and `problem()`, a name that no size changes. A tiling
// has `cycles`, `is_general`, `knobs()` and `kind()`.

namespace tfkiln::cuda {

template <class Planner>
class Shortlist {
  using Tiling = typename decltype(std::declval<Planner>().tilings())::value_type;
  using Tilings = std::vector<Tiling>;

 public:
  Shortlist(const Layout& layout, const Planner& planner) : search_(layout.search()), planner_(planner) {}

  Candidates make(std::size_t count) && {
    if (search_.aim == Search::Aim::exact) {
      for (const Tiling& tiling : likeliest(count)) add(tiling);
      return std::move(candidates_);
    }
    problem_ = planner_.problem();
    const Tilings known = known_by_speed();
    if (search_.aim == Search::Aim::explore) {
      constexpr std::size_t most_new = 4, most_known = 5;
      for (const Tiling& tiling : likeliest(std::min(count, most_new))) add(tiling);
      for (std::size_t i = 0; i < std::min(known.size(), most_known); ++i) add(known[i]);
    } else {
      add_best(known, count > 0, false);
      if (search_.aim == Search::Aim::secure) add_best(known, count > 0, true);
    }
    return std::move(candidates_);
  }

 private:
  /// The cheapest by their estimate, no two of one kind. It need only get a good one onto the list.
  Tilings likeliest(std::size_t count, bool only_general = false) const {
    if (count == 0) return {};
    Tilings all = planner_.tilings(), chosen;
    std::erase_if(all, [&](const Tiling& tiling) { return only_general && !tiling.is_general; });
    std::ranges::stable_sort(all, {}, &Tiling::cycles);
    for (const Tiling& tiling : all) {
      if (chosen.size() == count || tiling.cycles > 2.5 * all.front().cycles) break;
      if (std::ranges::count(chosen, tiling.kind(), &Tiling::kind) == 0) chosen.push_back(tiling);
    }
    return chosen;
  }

  Tilings known_by_speed() const {
    std::multimap<double, Tiling> ranked;
    for (const Shape& knobs : search_.repertoire->tilings(problem_)) {
      Tiling tiling{};
      std::size_t i = 0;
      std::apply([&](auto&... knob) { ((knob = knobs.at(i++)), ...); }, tiling.knobs());
      if (planner_.estimate(tiling))
        ranked.emplace(search_.repertoire->microseconds({problem_, knobs}, tiling.cycles), tiling);
    }
    Tilings known;
    for (const auto& [time, tiling] : ranked) known.push_back(tiling);
    return known;
  }

  /// Adds tilings, the fastest first, until one has its kernels. If none fits, and one is `needed`, a new
  /// one.
  void add_best(Tilings known, bool needed, bool only_general) {
    std::erase_if(known, [&](const Tiling& tiling) { return only_general && !tiling.is_general; });
    for (const Tiling& tiling : known.empty() ? likeliest(needed ? 1 : 0, only_general) : known) {
      if (search_.repertoire->has(add(tiling))) return;
    }
  }

  const Candidate& add(Tiling tiling) {
    const Shape knobs = std::apply([](auto... knob) { return Shape{knob...}; }, tiling.knobs());
    for (const Candidate& candidate : candidates_) {
      if (candidate.recipe.knobs == knobs) return candidate;
    }
    Candidate& candidate = candidates_.emplace_back(planner_.candidate(tiling));
    candidate.cycles = tiling.cycles;
    candidate.recipe = {problem_, knobs};
    candidate.is_general = tiling.is_general;
    return candidate;
  }

  const Search& search_;
  const Planner& planner_;
  std::string problem_;
  Candidates candidates_;
};

/// The few candidates worth compiling and timing: about `count`, or for a range what its search aims at.
template <class Planner>
Candidates shortlist(const Layout& layout, const Planner& planner, std::size_t count) {
  return Shortlist(layout, planner).make(count);
}

/// For a family with no tilings to compare: `make(false)`, which suits these sizes, and where a range may
/// need it `make(true)`, which serves all.
template <class Make>
Candidates with_fallback(const Layout& layout, const Make& make) {
  const Search& search = layout.search();
  Candidates candidates{make(false)};
  candidates[0].is_general = false;
  if (search.aim == Search::Aim::secure ||
      (search.aim == Search::Aim::recall && !search.repertoire->has(candidates[0]))) {
    candidates.push_back(make(true));
  }
  return candidates;
}

}  // namespace tfkiln::cuda
