#include "runtime/planner.h"

#include <algorithm>

namespace tfkiln::runtime {
namespace {

/// Later steps are lowered again on each run, so that a very long loop takes bounded memory.
constexpr std::size_t max_cached_steps = 1 << 14;

/// Whether a CPU runs the graph in about the time of a round trip to a GPU.
bool is_light(const ir::Graph& graph) {
  constexpr std::int64_t most_elements = 1 << 17;
  std::int64_t elements = 0;
  for (const ir::Node& node : graph.nodes) {
    if (node.is<ir::Dot>() || node.is<ir::Conv>() || node.is<ir::Pool>()) return false;
    if (!node.is<ir::Constant>() && !node.is<ir::Reshape>()) elements += node.type.size();
  }
  return elements <= most_elements;
}

/// Whether the outcome may set the sizes of what follows, as opposed to choosing between two branches.
bool may_set_sizes(const lower::Outcome& outcome) {
  return !outcome.value || outcome.value->dtype() != DType::boolean;
}

}  // namespace

Plans::Plans(std::span<const tf::Port> feeds, std::shared_ptr<plan::Backend> backend,
             const RunnerOptions& options)
    : feed_count(feeds.size()),
      profiles(feeds, options.shapes),
      executables(std::move(backend), options.rewrite),
      cache(options.shapes.cached_plans) {
  if (options.host_backend) host_executables.emplace(options.host_backend);
}

void Plans::add_first(InputTypes inputs, PlanCache::NodePointer node) {
  const InputTypes feeds(inputs.begin(), inputs.begin() + feed_count);
  if (!profiles.fit(feeds)) {
    std::vector<InputTypes> planned;
    for (PlanSummary& plan : cache.summaries())
      planned.emplace_back(std::move(plan.inputs)).resize(feed_count);
    if (const std::optional<Profile> evicted = profiles.adopt(feeds, planned)) {
      cache.drop([&](const InputTypes& types, const PlanCache::Node&) {
        return evicted->contains(fed(types)) && !profiles.fit(fed(types));
      });
    }
  }
  cache.add_first(std::move(inputs), std::move(node));
}

std::vector<ir::Type> types_of(std::span<const Array> arrays) {
  std::vector<ir::Type> types;
  types.reserve(arrays.size());
  for (const Array& array : arrays) types.push_back({array.tensor.dtype(), array.tensor.shape()});
  return types;
}

Planner::~Planner() {
  if (!taken_.empty()) plans_->cache.complete(*taken_.front().node, std::move(summary_));
}

void Planner::summarize(const lower::Step& step) {
  summary_.stages += step.outputs.empty() ? 0 : 1;
  summary_.host_calls += std::holds_alternative<lower::HostCall>(step.action) ? 1 : 0;
  if (const auto* finish = std::get_if<lower::Finish>(&step.action)) summary_.outputs = finish->result_types;
}

bool Planner::suits_host(const lower::Step& step, const ir::Graph& graph) const {
  const auto is_on_host = [&](const lower::Operand& input) {
    return machine_ != nullptr ? !machine_->binding_of(input).on_device : input.slot < std::ssize(inputs_);
  };
  const bool ends_on_host = std::holds_alternative<lower::HostCall>(step.action) ||
                            std::holds_alternative<lower::Read>(step.action);
  return plans_->host_executables && ends_on_host && std::ranges::all_of(step.inputs, is_on_host) &&
         is_light(graph);
}

Executables& Planner::compiler_of(const lower::Step& step) const {
  return step.stays_on_host ? *plans_->host_executables : plans_->executables;
}

/// Sizes that depend on data get kernels of their own the first time, and a range's from then on.
plan::Fit Planner::next_fit() const {
  if (taken_.empty()) return plans_->profiles.fit(plans_->fed(types_of(inputs_))).value_or(plan::Fit::exact);
  const auto& [node, outcome] = taken_.back();
  return may_set_sizes(outcome) && plans_->cache.has_next(*node) ? plan::Fit::ranged : node->fit;
}

PlanCache::NodePointer Planner::find_or_add(lower::Step step, const ir::Graph& graph) {
  PlanCache& cache = plans_->cache;
  const std::scoped_lock lock(plans_->adding);
  PlanCache::NodePointer node =
      taken_.empty() ? cache.first(inputs_) : cache.next(*taken_.back().node, taken_.back().outcome);
  if (node) return node;
  const bool is_whole_plan = taken_.empty() && std::holds_alternative<lower::Finish>(step.action);
  const plan::Fit fit = next_fit();
  Executables::Pointer executable = compiler_of(step).compile(graph, is_whole_plan, fit);
  node = std::make_shared<PlanCache::Node>(std::move(step), std::move(executable), fit);
  if (taken_.empty()) {
    plans_->add_first(types_of(inputs_), node);
  } else {
    cache.add_next(*taken_.back().node, taken_.back().outcome, node);
  }
  return node;
}

lower::Outcome Planner::perform(lower::Step step, ir::Graph graph) {
  summarize(step);
  if (position_++ < taken_.size()) return taken_[position_ - 1].outcome;
  step.stays_on_host = suits_host(step, graph);
  if (taken_.size() == max_cached_steps) {
    if (machine_ == nullptr) throw NeedsData{};
    const Executables::Pointer executable = compiler_of(step).compile(graph, false, next_fit());
    compiler_of(step).retain(executable);
    return machine_->perform(step, executable.get());
  }
  const PlanCache::Node& node = *taken_.emplace_back(find_or_add(std::move(step), graph)).node;
  graph = {};
  if (machine_ != nullptr) return taken_.back().outcome = machine_->perform(node.step, node.executable.get());
  if (!node.is_last() && !std::holds_alternative<std::monostate>(node.step.action)) throw NeedsData{};
  return {};
}

}  // namespace tfkiln::runtime
