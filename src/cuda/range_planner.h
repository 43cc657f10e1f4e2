#pragma once

#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "cuda/layout.h"
#include "cuda/repertoire.h"

namespace tfkiln::cuda {

/// Builds up a repertoire from sample shapes, and plans new shapes from it. It needs no GPU.
class RangePlanner {
 public:
  /// Gives each candidate's microseconds, by task; none for a trivial task.
  using Timer = std::function<std::vector<std::vector<double>>(const Layout&, std::span<const Task>)>;
  using Usable = std::function<bool(const Candidate&)>;

  struct Plan {
    std::vector<Task> tasks;
    /// These point into `tasks`.
    std::vector<Pick> picks;
  };

  RangePlanner(Repertoire& repertoire, Timer timer) : repertoire_(repertoire), timer_(std::move(timer)) {}

  /// Times the likeliest candidates at these sizes, and admits the fastest.
  void study(Layout& layout);
  /// The share of the time at these sizes that a study might save, by the estimates.
  double promise(Layout& layout) const;
  /// Admits the best recipes for these sizes, and general ones for sizes that are alike in their structure.
  void secure(Layout& layout);
  /// Takes the fastest kernels in the repertoire, and admits new ones only for tasks that none of it fits.
  Plan plan(Layout& layout, const Usable& usable);

  /// The tasks with the repertoire's best candidates of each family, admitting nothing.
  std::vector<Task> recall(Layout& layout) const { return tasks_for(layout, Search::Aim::recall); }
  /// The sources of the kernels that have been admitted since the last call, which the caller is to compile.
  std::vector<std::string> take_admitted() { return std::exchange(admitted_, {}); }

 private:
  std::vector<Task> tasks_for(Layout& layout, Search::Aim aim) const;
  /// Studies the layout first if a task is far from every size that was timed.
  std::vector<Task> timed_tasks(Layout& layout, Search::Aim aim);
  /// The position of the fastest candidate that is `usable`, or else of the fastest.
  int fastest(const Task& task, const Usable& usable) const;
  std::vector<Pick> choose(std::span<const Task> tasks, const Usable& usable) const;
  void admit(const Candidate& candidate);

  Repertoire& repertoire_;
  Timer timer_;
  std::vector<std::string> admitted_;
};

}  // namespace tfkiln::cuda
