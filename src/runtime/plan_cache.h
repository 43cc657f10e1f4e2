#pragma once

#include <cstdint>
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
    Node(lower::Step made, Executables::Pointer compiled)
        : step(std::move(made)), executable(std::move(compiled)) {}
    Node(const Node&) = delete;
    Node& operator=(const Node&) = delete;
    ~Node();

    bool is_last() const { return std::holds_alternative<lower::Finish>(step.action); }

    const lower::Step step;
    const Executables::Pointer executable;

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

  void add_first(std::vector<ir::Type> inputs, NodePointer node);
  void add_next(Node& previous, const lower::Outcome& outcome, NodePointer node);
  /// Notes the path that has been added to the plan that starts with `first`, and makes room for it.
  void complete(const Node& first, PlanSummary summary);

  std::vector<PlanSummary> summaries() const;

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
};

}  // namespace tfkiln::runtime
