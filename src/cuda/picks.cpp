#include "cuda/picks.h"

#include <algorithm>
#include <map>

namespace tfkiln::cuda {

TaskList::TaskList(std::span<const Task> tasks) : tasks_(tasks), parts_(tasks.size()) {
  std::map<int, std::size_t> doer;
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    if (!tasks[i].optional) doer[tasks[i].groups.back()] = i;
  }
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    for (const int group : tasks[i].groups) {
      if (tasks[i].optional && doer.contains(group)) parts_[i].push_back(doer[group]);
    }
  }
}

std::vector<Pick> TaskList::picks(const std::function<int(std::size_t)>& choice) const {
  std::vector<bool> chosen(tasks_.size());
  for (std::size_t i = 0; i < tasks_.size(); ++i) chosen[i] = !tasks_[i].optional;
  for (std::size_t i = 0; i < tasks_.size(); ++i) {
    if (!tasks_[i].optional || choice(i) == declined ||
        !std::ranges::all_of(parts_[i], [&](std::size_t part) { return chosen[part]; }))
      continue;
    chosen[i] = true;
    for (const std::size_t part : parts_[i]) chosen[part] = false;
  }
  std::vector<Pick> found;
  for (std::size_t i = 0; i < tasks_.size(); ++i) {
    if (chosen[i]) found.push_back({&tasks_[i], &tasks_[i].candidates[choice(i)]});
  }
  return found;
}

}  // namespace tfkiln::cuda
