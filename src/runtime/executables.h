#pragma once

#include <cstdint>
#include <deque>
#include <functional>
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

  using Rewrite = std::function<ir::Graph(ir::Graph)>;

  explicit Executables(std::shared_ptr<plan::Backend> backend, Rewrite rewrite = {})
      : backend_(std::move(backend)), rewrite_(std::move(rewrite)) {}

  plan::Backend& backend() const { return *backend_; }
  /// A step's graph as the backend takes it.
  ir::Graph finished(const ir::Graph& graph) const;

  /// A graph that is the whole of its plan is not compared with others.
  /// Null for a graph with no outputs.
  Pointer compile(const ir::Graph& graph, bool is_whole_plan, plan::Fit fit = plan::Fit::exact);
  /// Lets an executable outlive its users for a while.
  void retain(Pointer executable);
  std::size_t memory_bytes() const;

 private:
  std::shared_ptr<plan::Backend> backend_;
  Rewrite rewrite_;
  mutable std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const plan::Executable>> compiled_;
  std::uint64_t whole_plans_ = 0;
  /// Most recently used first.
  std::deque<Pointer> retained_;
};

}  // namespace tfkiln::runtime
