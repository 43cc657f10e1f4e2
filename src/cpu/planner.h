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
using Packed = std::shared_ptr<const void>;
using Pack = std::function<void(void* packed)>;

/// Lets plans share their packed weights, which live as long as a plan holds them. Thread-safe.
class WeightCache {
 public:
  Packed get(const std::string& key, std::size_t bytes, const Pack& pack);
  /// Has bytes() count a weight that kernels read as it is.
  void count_in(const Tensor& weight);
  void forget_unused();
  std::size_t bytes() const;

 private:
  struct Entry {
    std::weak_ptr<const void> memory;
    std::size_t bytes = 0;
  };

  std::shared_ptr<std::byte> allocate(std::size_t bytes);

  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;
  /// Weights of middling size share huge pages, of which this is the latest run.
  std::weak_ptr<std::byte> slab_;
  std::size_t slab_used_ = 0;
};

/// What kernels ask for while they are compiled, one after another in the order in which they will run.
class Planner {
 public:
  Planner(const ir::Graph& graph, int threads, WeightCache& weights);

  const ir::Graph& graph() const { return graph_; }
  const ir::Node& node(ir::NodeId id) const { return graph_[id]; }
  /// Null for any other kind of buffer.
  const ir::Constant* constant(ir::NodeId buffer) const { return graph_[buffer].as<ir::Constant>(); }
  /// One thread for work of few cycles, which would not repay waking the others; else all.
  int threads_for(double cycles) const;

  /// Declares that the kernel reads or writes this buffer as it runs.
  Slot use(ir::NodeId buffer);
  /// Memory that lasts for this kernel only.
  Slot temporary(std::size_t bytes);
  /// Ensures that each thread has this much scratch memory.
  void reserve_scratch(std::size_t bytes);
  /// What `pack` writes, which must depend only on the Constant's elements and on what `layout` spells out.
  Packed packed(ir::NodeId buffer, const std::string& layout, std::size_t bytes, const Pack& pack);

  /// The buffer needs no memory of its own after all.
  void keep_in_scratch(Slot slot) { lifetimes_[slot].bytes = 0; }
  /// What the present kernel has reserved so far.
  std::size_t kernel_scratch_bytes() const { return kernel_scratch_bytes_; }

  void finish_kernel();
  /// For each slot; no bytes if no kernel uses it.
  const std::vector<plan::Lifetime>& lifetimes() const { return lifetimes_; }
  std::size_t scratch_bytes() const { return scratch_bytes_; }

 private:
  const ir::Graph& graph_;
  int threads_;
  WeightCache& weights_;
  int step_ = 0;
  std::vector<plan::Lifetime> lifetimes_;
  std::size_t kernel_scratch_bytes_ = 0, scratch_bytes_ = 0;
  std::map<std::pair<ir::NodeId, std::string>, Packed> packed_;
};

}  // namespace tfkiln::cpu
