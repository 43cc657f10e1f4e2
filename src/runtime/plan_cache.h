#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "lower/step.h"
#include "runtime/executables.h"
#include "runtime/runner.h"

namespace tfkiln::runtime {

/// The steps that runs have taken: for each set of input types, a tree that forks where outcomes differ.
/// Thread-safe, and locked only to look a step up or to add one.
class PlanCache {
 public:
  class Node {
   public:
    Node(lower::Step made, Executables::Pointer compiled, plan::Fit compiled_as)
        : step(std::move(made)), executable(std::move(compiled)), fit(compiled_as) {}
    Node(const Node&) = delete;
    Node& operator=(const Node&) = delete;
    ~Node();

    bool is_last() const { return std::holds_alternative<lower::Finish>(step.action); }

    const lower::Step step;
    const Executables::Pointer executable;
    const plan::Fit fit;

   private:
    friend class PlanCache;
    /// By outcome.
    std::map<std::string, std::shared_ptr<Node>> next_;
    std::uint64_t last_use_ = 0;
  };
  using NodePointer = std::shared_ptr<Node>;

  explicit PlanCache(std::size_t max_plans) : max_plans_(max_plans) {}

  // These give null for a step that is not cached.
  NodePointer first(std::span<const Array> inputs);
  NodePointer next(const Node& node, const lower::Outcome& outcome);
  bool has_next(const Node& node) const;

  void add_first(std::vector<ir::Type> inputs, NodePointer node);
  void add_next(Node& previous, const lower::Outcome& outcome, NodePointer node);
  /// Notes the path that has been added to the plan that starts with `first`, and makes room for it.
  void complete(const Node& first, PlanSummary summary);

  /// Forgets the plans that `is_unwanted` picks by their inputs and their first step.
  void drop(const std::function<bool(const InputTypes&, const Node&)>& is_unwanted);

  std::vector<PlanSummary> summaries() const;
  /// How many plans have been added in all.
  std::size_t added() const;

 private:
  struct Plan {
    PlanSummary summary;
    NodePointer first;
  };

  static void drop_stale_paths(Node& first);

  std::size_t max_plans_;
  mutable std::mutex mutex_;
  /// Most recently used first.
  std::list<Plan> plans_;
  std::uint64_t clock_ = 0;
  std::size_t added_ = 0;
};

}  // namespace tfkiln::runtime
