#include "cuda/range_planner.h"

#include <algorithm>
#include <iterator>

#include "cuda/picks.h"
#include "cuda/tasks/tasks.h"

namespace tfkiln::cuda {

std::vector<Task> RangePlanner::tasks_for(Layout& layout, Search::Aim aim) const {
  layout.set_search({aim, &repertoire_});
  return make_tasks(layout);
}

void RangePlanner::admit(const Candidate& candidate) {
  std::ranges::move(repertoire_.admit(candidate), std::back_inserter(admitted_));
}

void RangePlanner::study(Layout& layout) {
  // A runner-up may well be the best at the sizes nearby.
  constexpr double close = 1.15;
  const std::vector<Task> tasks = tasks_for(layout, Search::Aim::explore);
  const std::vector<std::vector<double>> times = timer_(layout, tasks);
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    if (times[i].empty()) admit(tasks[i].candidates.front());
    for (std::size_t j = 0; j < times[i].size(); ++j) {
      repertoire_.note_time(tasks[i].candidates[j], times[i][j]);
      if (times[i][j] <= close * std::ranges::min(times[i])) admit(tasks[i].candidates[j]);
    }
  }
}

double RangePlanner::promise(Layout& layout) const {
  const auto is_known = [&](const Candidate& candidate) { return repertoire_.has(candidate); };
  double total = 0, saving = 0;
  for (const Task& task : tasks_for(layout, Search::Aim::explore)) {
    const Candidate& known = task.candidates[fastest(task, is_known)];
    const double now = repertoire_.microseconds(known.recipe, known.cycles);
    double best = now;
    for (const Candidate& other : task.candidates) {
      if (other.recipe.problem != known.recipe.problem) continue;
      best = std::min(best, repertoire_.is_timed(other.recipe)
                                ? repertoire_.microseconds(other.recipe, other.cycles)
                                : now * other.cycles / known.cycles);
    }
    total += now;
    saving += now - best;
  }
  return total > 0 ? saving / total : 0;
}

std::vector<Task> RangePlanner::timed_tasks(Layout& layout, Search::Aim aim) {
  std::vector<Task> tasks = tasks_for(layout, aim);
  const auto is_unknown = [&](const Task& task) {
    return !is_trivial(task) && !task.candidates.front().recipe.knobs.empty() &&
           std::ranges::none_of(task.candidates, [&](const Candidate& candidate) {
             return repertoire_.has_times_near(candidate);
           });
  };
  if (std::ranges::none_of(tasks, is_unknown)) return tasks;
  study(layout);
  return tasks_for(layout, aim);
}

int RangePlanner::fastest(const Task& task, const Usable& usable) const {
  std::vector<std::pair<double, int>> ranked;
  for (const Candidate& candidate : task.candidates)
    ranked.emplace_back(repertoire_.microseconds(candidate.recipe, candidate.cycles), ranked.size());
  std::ranges::sort(ranked);
  for (const auto& [time, position] : ranked) {
    if (usable(task.candidates[position])) return position;
  }
  // A library is never taken unseen: it may be missing.
  return std::ranges::find_if(
             ranked, [&](const auto& entry) { return !task.candidates[entry.second].uses_library(); })
      ->second;
}

std::vector<Pick> RangePlanner::choose(std::span<const Task> tasks, const Usable& usable) const {
  std::vector<int> choices;
  for (const Task& task : tasks) choices.push_back(fastest(task, usable));
  const auto time = [&](std::size_t task) {
    const Candidate& candidate = tasks[task].candidates[choices[task]];
    return repertoire_.microseconds(candidate.recipe, candidate.cycles);
  };
  const TaskList list(tasks);
  return list.picks([&](std::size_t task) {
    double apart = 0;
    for (const std::size_t part : list.parts(task)) apart += time(part);
    const bool is_taken =
        !tasks[task].optional || (time(task) < apart && usable(tasks[task].candidates[choices[task]]));
    return is_taken ? choices[task] : TaskList::declined;
  });
}

void RangePlanner::secure(Layout& layout) {
  const std::vector<Task> tasks = timed_tasks(layout, Search::Aim::secure);
  const auto is_safe = [&](const Candidate& candidate) {
    return !candidate.uses_library() ||
           std::ranges::count(repertoire_.tilings(candidate.recipe.problem), Shape()) > 0;
  };
  for (const Pick& pick : choose(tasks, is_safe)) admit(*pick.candidate);
  const auto is_general = [](const Candidate& candidate) { return candidate.is_general; };
  for (const Task& task : tasks) {
    const bool is_secure =
        task.optional || std::ranges::any_of(task.candidates, [&](const Candidate& candidate) {
          return candidate.is_general && repertoire_.has(candidate);
        });
    if (!is_secure) admit(task.candidates[fastest(task, is_general)]);
  }
}

RangePlanner::Plan RangePlanner::plan(Layout& layout, const Usable& usable) {
  Plan plan{.tasks = timed_tasks(layout, Search::Aim::recall)};
  plan.picks = choose(plan.tasks, [&](const Candidate& candidate) {
    return repertoire_.has(candidate) && usable(candidate);
  });
  for (const Pick& pick : plan.picks) admit(*pick.candidate);
  return plan;
}

}  // namespace tfkiln::cuda
