#include "cuda/repertoire.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <iterator>
#include <limits>
#include <sstream>

#include "base/text.h"
#include "cuda/codegen/nvrtc.h"

namespace tfkiln::cuda {
namespace {

double octaves_between(double a, double b) { return std::abs(std::log2(a / b)); }

}  // namespace

// Each line is `range NAME`, `kernel KEY` or `recipe "PROBLEM" "KNOBS" ADMITTED (CYCLES MICROSECONDS)...`.
Repertoire::Repertoire(Target target, const std::string& record) : target_(std::move(target)) {
  std::istringstream lines(record);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string kind, name, knobs;
    words >> kind >> std::quoted(name);
    if (kind != "recipe") {
      (kind == "range" ? ranges : kernels_).insert(name);
      continue;
    }
    words >> std::quoted(knobs);
    std::istringstream numbers(knobs);
    Experience& experience = problems_[name][Shape(std::istream_iterator<std::int64_t>(numbers), {})];
    words >> experience.is_admitted;
    for (double cycles = 0, time = 0; words >> cycles >> time;) experience.times[cycles] = time;
  }
}

std::string Repertoire::to_record() const {
  std::string record;
  for (const std::string& range : ranges) record += text("range {}\n", range);
  for (const std::string& kernel : kernels_) record += text("kernel {}\n", kernel);
  for (const auto& [problem, recipes] : problems_) {
    for (const auto& [knobs, experience] : recipes) {
      record += text(R"(recipe "{}" "{}" {:d})", problem, join(knobs, " "), experience.is_admitted);
      for (const auto& [cycles, time] : experience.times) record += text(" {} {}", cycles, time);
      record += '\n';
    }
  }
  return record;
}

const Repertoire::Experience* Repertoire::find(const Recipe& recipe) const {
  const auto problem = problems_.find(recipe.problem);
  if (problem == problems_.end()) return nullptr;
  const auto found = problem->second.find(recipe.knobs);
  return found != problem->second.end() ? &found->second : nullptr;
}

std::vector<Shape> Repertoire::tilings(const std::string& problem) const {
  const auto found = problems_.find(problem);
  if (found == problems_.end()) return {};
  std::vector<Shape> admitted;
  for (const auto& [knobs, experience] : found->second) {
    if (experience.is_admitted) admitted.push_back(knobs);
  }
  return admitted;
}

bool Repertoire::has(const Candidate& candidate) const {
  return std::ranges::all_of(candidate.launches, [&](const Launch& launch) {
    if (!launch.open_library) return kernels_.contains(kernel_key(launch.source, target_));
    const Experience* experience = find(candidate.recipe);
    return experience != nullptr && experience->is_admitted;
  });
}

std::vector<std::string> Repertoire::admit(const Candidate& candidate) {
  problems_[candidate.recipe.problem][candidate.recipe.knobs].is_admitted = true;
  std::vector<std::string> sources;
  for (const Launch& launch : candidate.launches) {
    if (!launch.open_library && kernels_.insert(kernel_key(launch.source, target_)).second)
      sources.push_back(launch.source);
  }
  return sources;
}

void Repertoire::note_time(const Candidate& candidate, double microseconds) {
  problems_[candidate.recipe.problem][candidate.recipe.knobs].times[candidate.cycles] = microseconds;
}

bool Repertoire::is_timed(const Recipe& recipe) const {
  const Experience* experience = find(recipe);
  return experience != nullptr && !experience->times.empty();
}

double Repertoire::microseconds(const Recipe& recipe, double cycles) const {
  constexpr double untimed_cycles_per_microsecond = 500, doubt_per_octave = 0.06;
  if (!is_timed(recipe)) return cycles / untimed_cycles_per_microsecond;
  double sum = 0, weights = 0, nearest = std::numeric_limits<double>::infinity();
  for (const auto& [tried, time] : find(recipe)->times) {
    const double distance = octaves_between(tried, cycles), weight = 1 / (distance * distance + 0.01);
    sum += weight * time / tried;
    weights += weight;
    nearest = std::min(nearest, distance);
  }
  return cycles * sum / weights * (1 + doubt_per_octave * nearest);
}

bool Repertoire::has_times_near(const Candidate& candidate) const {
  constexpr double most_octaves = 3;
  const auto problem = problems_.find(candidate.recipe.problem);
  return problem != problems_.end() && std::ranges::any_of(problem->second, [&](const auto& recipe) {
           return std::ranges::any_of(recipe.second.times, [&](const auto& time) {
             return octaves_between(time.first, candidate.cycles) < most_octaves;
           });
         });
}

}  // namespace tfkiln::cuda
