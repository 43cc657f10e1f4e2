#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "cuda/launch.h"

namespace tfkiln::cuda {

/// Below this, compiling the alternatives costs more than any of them could ever save.
inline bool is_trivial(const Task& task) { return task.flops < 1e5 && task.bytes < 1e5; }

/// A graph's tasks, and which of them each optional one would replace.
class TaskList {
 public:
  /// As a choice, leaves an optional task out.
  static constexpr int declined = -1;

  explicit TaskList(std::span<const Task> tasks);

  const std::vector<std::size_t>& parts(std::size_t task) const { return parts_[task]; }
  /// `choice` gives the position of a task's candidate. Of optional tasks that overlap, the first is taken.
  std::vector<Pick> picks(const std::function<int(std::size_t task)>& choice) const;

 private:
  std::span<const Task> tasks_;
  std::vector<std::vector<std::size_t>> parts_;
};

}  // namespace tfkiln::cuda
