#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "cpu/kernel.h"
#include "passes/group.h"
#include "plan/arena.h"

namespace tfkiln::cpu {

/// Weights in a kernel's own layout.
using Packed = std::shared_ptr<const Tensor>;

/// Lets plans share their packed weights, which live as long as a plan holds them. Thread-safe.
class WeightCache {
 public:
  Packed get(const std::string& key, const std::function<Tensor()>& pack);

 private:
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const Tensor>> entries_;
};

/// What kernels ask for while they are compiled, one after another in the order in which they will run.
class Planner {
 public:
  Planner(const ir::Graph& graph, int threads, WeightCache& weights);

  const ir::Graph& graph() const { return graph_; }
  const ir::Node& node(ir::NodeId id) const { return graph_[id]; }
  /// The elements of a Constant; null for any other buffer.
  const Tensor* constant(ir::NodeId buffer) const;
  /// One thread for work of few cycles, which would not repay waking the others; else all.
  int threads_for(double cycles) const;

  /// Declares that the kernel reads or writes this buffer as it runs.
  Slot use(ir::NodeId buffer);
  /// Memory that lasts for this kernel only.
  Slot temporary(std::size_t bytes);
  /// Ensures that each thread has this much scratch memory.
  void reserve_scratch(std::size_t bytes);
  /// The result of `pack`, which must depend only on the Constant's elements and on what `layout` spells out.
  Packed packed(ir::NodeId buffer, const std::string& layout, const std::function<Tensor()>& pack);

  void finish_kernel() { ++step_; }
  /// For each slot; no bytes if no kernel uses it.
  const std::vector<plan::Lifetime>& lifetimes() const { return lifetimes_; }
  std::size_t scratch_bytes() const { return scratch_bytes_; }
  std::size_t packed_bytes() const;

 private:
  const ir::Graph& graph_;
  int threads_;
  WeightCache& weights_;
  int step_ = 0;
  std::vector<plan::Lifetime> lifetimes_;
  std::size_t scratch_bytes_ = 0;
  std::map<std::pair<ir::NodeId, std::string>, Packed> packed_;
};

}  // namespace tfkiln::cpu
