#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "plan/backend.h"

namespace tfkiln::runtime {

/// Compiles the graphs of steps, once for all that are equal: the passes of a loop, or the stages that the
/// plans for different shapes have in common. Thread-safe; one graph is compiled at a time.
class Executables {
 public:
  using Pointer = std::shared_ptr<const plan::Executable>;

  explicit Executables(std::shared_ptr<plan::Backend> backend) : backend_(std::move(backend)) {}

  /// A graph that is the whole of its plan is not compared with others.
  /// Null for a graph with no outputs.
  Pointer compile(const ir::Graph& graph, bool is_whole_plan);
  /// Lets an executable outlive its users for a while.
  void retain(Pointer executable);
  std::size_t memory_bytes() const;

 private:
  std::shared_ptr<plan::Backend> backend_;
  mutable std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const plan::Executable>> compiled_;
  std::uint64_t whole_plans_ = 0;
  /// Most recently used first.
  std::deque<Pointer> retained_;
};

}  // namespace tfkiln::runtime
