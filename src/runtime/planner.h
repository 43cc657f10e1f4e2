#pragma once

#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/machine.h"
#include "runtime/plan_cache.h"

namespace tfkiln::runtime {

/// What the runs of one model share.
struct Plans {
  Plans(std::span<const tf::Port> feeds, std::shared_ptr<plan::Backend> backend,
        const RunnerOptions& options);

  /// Those of a run's inputs that are not variables.
  std::span<const ir::Type> fed(std::span<const ir::Type> inputs) const { return inputs.first(feed_count); }
  /// Caches the first step for the inputs, and lets them make a profile.
  void add_first(InputTypes inputs, PlanCache::NodePointer node);

  const std::size_t feed_count;
  Profiles profiles;
  Executables executables;
  std::optional<Executables> host_executables;
  PlanCache cache;
  /// Held from looking for a step to adding it, so that threads which miss the same one compile it once.
  std::mutex adding;
};

/// A step that a run has performed.
struct Taken {
  PlanCache::NodePointer node;
  lower::Outcome outcome;
};

/// Takes over a run that has left the cached steps. Lowering starts again from the top, and is told the
/// outcomes of the steps taken so far; each step after those is compiled, cached and performed.
class Planner final : public lower::Executor {
 public:
  /// Thrown where a run with no machine needs data.
  struct NeedsData {};

  /// Only the types of `inputs` are read. With no machine, steps are compiled but not performed.
  Planner(Plans& plans, std::span<const Array> inputs, std::vector<Taken> taken, Machine* machine)
      : plans_(&plans), inputs_(inputs), taken_(std::move(taken)), machine_(machine) {}
  Planner(const Planner&) = delete;
  Planner& operator=(const Planner&) = delete;
  ~Planner() override;

  lower::Outcome perform(lower::Step step, ir::Graph graph) override;
  void on_long_loop() override {
    if (machine_ == nullptr) throw NeedsData{};
  }

 private:
  PlanCache::NodePointer find_or_add(lower::Step step, const ir::Graph& graph);
  plan::Fit next_fit() const;
  bool suits_host(const lower::Step& step, const ir::Graph& graph) const;
  Executables& compiler_of(const lower::Step& step) const;
  void summarize(const lower::Step& step);

  Plans* plans_;
  std::span<const Array> inputs_;
  std::vector<Taken> taken_;
  Machine* machine_;
  std::size_t position_ = 0;
  PlanSummary summary_;
};

std::vector<ir::Type> types_of(std::span<const Array> arrays);

}  // namespace tfkiln::runtime
