#include "runtime/runner.h"

#include <algorithm>
#include <iterator>
#include <mutex>
#include <set>
#include <utility>

#include "base/text.h"
#include "runtime/cover.h"
#include "runtime/first_stage.h"
#include "runtime/planner.h"
#include "runtime/run_once.h"
#include "runtime/survey.h"

namespace tfkiln::runtime {
namespace {

void check_input(const tf::Port& feed, const ir::Type& input) {
  const bool is_widened = feed.dtype == DType::float32 && input.dtype == DType::float16;
  if (feed.dtype && feed.dtype != input.dtype && !is_widened) {
    fail<InputError>("the input \"{}\" must be {}, not {}", feed.key, *feed.dtype, input.dtype);
  }
  if (!tf::matches(feed.shape, input.shape)) {
    fail<InputError>("the input \"{}\" must have the shape {}, not {}", feed.key, to_string(*feed.shape),
                     to_string(input.shape));
  }
}

bool has_unknown_op(const tf::FrozenGraph& graph) {
  const auto has_one = [](const tf::Function& function) {
    return !std::ranges::all_of(function.nodes, lower::is_known_op);
  };
  return has_one(graph.main) || std::ranges::any_of(graph.initializers, has_one) ||
         std::ranges::any_of(graph.functions, [&](const auto& entry) { return has_one(entry.second); });
}

bool may_change_tables(const tf::FrozenGraph& graph) {
  const auto does = [](const tf::Function& function) {
    return std::ranges::any_of(function.nodes, [](const tf::Node& node) {
      return node.op.starts_with("LookupTableInsert") || node.op.starts_with("LookupTableRemove") ||
             node.op.starts_with("LookupTableImport");
    });
  };
  return does(graph.main) ||
         std::ranges::any_of(graph.functions, [&](const auto& entry) { return does(entry.second); });
}

/// Throws if a survey finds nodes that cannot run.
void refuse_unsupported(const tf::FrozenGraph& graph, std::span<const ir::Type> inputs) {
  std::vector<std::string> lines;
  std::set<std::string> seen;
  for (const Verdict& verdict : survey(graph, inputs)) {
    if (verdict.kind != Verdict::Kind::unsupported) continue;
    std::string line = text("{}: {}", tf::describe({.name = verdict.node, .op = verdict.op}), verdict.reason);
    // A table's node is part of both an initializer and the signature.
    if (seen.insert(line).second) lines.push_back(std::move(line));
  }
  if (lines.empty()) return;
  fail<UnsupportedError>(
      "an engine cannot run these nodes; leave them to TensorFlow with `tfkiln convert`, fetch tensors that "
      "do not need them, feed their results to a GraphDef, or register their ops from C++:\n  {}",
      join(lines, "\n  "));
}

std::vector<Tensor> tensors_of(std::span<std::optional<Array>> outputs) {
  std::vector<Tensor> tensors;
  tensors.reserve(outputs.size());
  for (std::optional<Array>& output : outputs) tensors.push_back(std::move(output->tensor));
  return tensors;
}

}  // namespace

class Runner::Impl {
 public:
  Impl(std::shared_ptr<const tf::FrozenGraph> graph, std::shared_ptr<plan::Backend> backend,
       const RunnerOptions& options)
      : graph_(std::move(graph)),
        backend_(std::move(backend)),
        model_(*graph_),
        writes_state_(!graph_->written_variables.empty() || may_change_tables(*graph_)),
        plans_(graph_->feeds, backend_, options) {
    if (has_unknown_op(*graph_)) refuse_unsupported(*graph_, {});
    const Compile compile = [&](const ir::Graph& stage) { return plans_.executables.compile(stage, true); };
    for (const tf::Function& initializer : graph_->initializers) {
      run_once(model_, {.function = &initializer}, {}, *backend_, compile);
    }
    model_.settle(true);
    for (const std::string& name : graph_->written_variables) {
      if (auto entry = model_.initial_values.extract(name)) state_[name] = uploaded(entry.mapped());
    }
  }

  enum class Purpose : std::uint8_t { serve, rehearse, compile };

  void run(Request request, Purpose purpose) try {
    check_request(request);
    request.fetches = graph_->fetches;
    request.is_rehearsal = purpose != Purpose::serve;
    if (!writes_state_) {
      Machine machine(*backend_, spare_memory_, request);
      return follow(request.inputs, purpose == Purpose::compile ? nullptr : &machine);
    }
    const std::scoped_lock lock(state_mutex_);
    model_.settle(false);  // Undoes an earlier run that failed or only rehearsed.
    std::vector<Array> inputs(request.inputs.begin(), request.inputs.end());
    for (const auto& [name, value] : state_) inputs.push_back(value);
    request.inputs = inputs;
    Machine machine(*backend_, spare_memory_, request);
    follow(inputs, purpose == Purpose::compile ? nullptr : &machine);
    machine.wait();
    if (purpose != Purpose::serve) return;
    model_.settle(true);
    for (auto& [name, value] : machine.variables()) state_[name] = std::move(value);
  } catch (const std::bad_alloc&) {
    fail<InputError>("the model needs more memory for these inputs than there is");
  }

  /// Runs for the sake of planning or timing.
  void try_out(std::span<const Array> inputs, Purpose purpose,
               std::vector<KernelProfile>* profile = nullptr) {
    std::vector<std::optional<Array>> outputs(output_count());
    run({.inputs = inputs, .outputs = outputs, .profile = profile}, purpose);
  }

  std::vector<Tensor> run(std::span<const Tensor> inputs, Purpose purpose) {
    std::vector<Array> arrays;
    arrays.reserve(inputs.size());
    for (const Tensor& input : inputs) arrays.push_back({input});
    std::vector<std::optional<Array>> outputs(output_count());
    run({.inputs = arrays, .outputs = outputs}, purpose);
    return tensors_of(outputs);
  }

  std::function<std::vector<Tensor>()> detached(std::vector<Array> inputs) {
    if (writes_state_ || plans_.cache.first(inputs)) return nullptr;
    const lower::Walk walk{.function = &graph_->main, .inputs = types_of(inputs)};
    check_inputs(walk.inputs);
    plans_.profiles.admit(walk.inputs);
    std::optional<Stage> stage = first_stage(model_, walk);
    if (!stage || !std::holds_alternative<lower::Finish>(stage->step.action)) return nullptr;
    stage->graph = plans_.executables.finished(stage->graph);
    return
        [stage = *std::move(stage), inputs = std::move(inputs), backend = backend_, fetches = graph_->fetches,
         fit = plans_.profiles.fit(walk.inputs).value_or(plan::Fit::exact)]() mutable {
          std::vector<std::optional<Array>> outputs(fetches.size());
          SpareMemory memory;
          Machine machine(*backend, memory, {.inputs = inputs, .outputs = outputs, .fetches = fetches});
          machine.perform(stage.step, backend->compile(std::move(stage.graph), fit).get());
          return tensors_of(outputs);
        };
  }

  /// Adds the profiles and calls `prepare`; takes them back, with their plans, if that fails.
  void add_profiles(std::span<const Profile> profiles, bool covers, const std::function<void()>& prepare) {
    for (const Profile& profile : profiles) {
      check_inputs(profile.low);
      check_inputs(profile.high);
    }
    std::vector<Profile> added;
    std::ranges::copy_if(profiles, std::back_inserter(added),
                         [&](const Profile& profile) { return plans_.profiles.add(profile); });
    plans_.cache.drop([&](const InputTypes& types, const PlanCache::Node& first) {
      return first.fit == plan::Fit::ranged && plans_.profiles.fit(plans_.fed(types)) == plan::Fit::exact;
    });
    try {
      for (const Profile& profile : covers ? profiles : std::span<const Profile>())
        cover(profile, model_, walk_of_variables(), plans_.executables);
      prepare();
    } catch (...) {
      for (const Profile& profile : added) plans_.profiles.remove(profile);
      plans_.cache.drop([&](const InputTypes& types, const PlanCache::Node&) {
        const auto has_it = [&](const Profile& profile) { return profile.contains(plans_.fed(types)); };
        return std::ranges::any_of(added, has_it) && !plans_.profiles.fit(plans_.fed(types));
      });
      throw;
    }
  }

  const Profiles& profiles() const { return plans_.profiles; }
  std::size_t plans_built() const { return plans_.cache.added(); }
  const tf::FrozenGraph& graph() const { return *graph_; }
  lower::Model& model() { return model_; }
  std::size_t output_count() const { return graph_->fetches.size(); }
  std::size_t memory_bytes() const { return plans_.executables.memory_bytes(); }

  std::vector<PlanSummary> plans() const {
    std::vector<PlanSummary> summaries = plans_.cache.summaries();
    for (PlanSummary& summary : summaries) summary.inputs.resize(graph_->feeds.size());
    return summaries;
  }

 private:
  Array uploaded(const Tensor& tensor) const {
    if (!backend_->gpu() || tensor.dtype() == DType::string || tensor.size() == 0) return {tensor};
    const Tensor copy(tensor.dtype(), tensor.shape(), backend_->allocate(tensor.byte_size(), nullptr));
    backend_->copy({copy.data(), true}, {tensor.data()}, tensor.byte_size(), nullptr);
    return {copy, true};
  }

  void check_inputs(std::span<const ir::Type> inputs) const {
    if (inputs.size() != graph_->feeds.size())
      fail<InputError>("the model has {} inputs, not {}", graph_->feeds.size(), inputs.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) check_input(graph_->feeds[i], inputs[i]);
  }

  lower::Walk walk_of_variables() {
    const std::scoped_lock lock(state_mutex_);
    lower::Walk walk{.function = &graph_->main};
    for (const auto& [name, value] : state_) {
      walk.variables.push_back(name);
      walk.inputs.push_back({value.tensor.dtype(), value.tensor.shape()});
    }
    return walk;
  }

  void check_request(const Request& request) const {
    if (request.inputs.size() != graph_->feeds.size() || request.outputs.size() != output_count()) {
      fail<InputError>("the model has {} inputs and {} outputs, not {} and {}", graph_->feeds.size(),
                       output_count(), request.inputs.size(), request.outputs.size());
    }
    const auto is_misplaced = [&](const Array& array) {
      return array.on_device && (array.tensor.dtype() == DType::string || !backend_->gpu());
    };
    if (std::ranges::any_of(request.inputs, is_misplaced) ||
        std::ranges::any_of(request.outputs,
                            [&](const auto& output) { return output && is_misplaced(*output); })) {
      fail<InputError>("strings, and all tensors of an engine that is not on a GPU, must be in host memory");
    }
  }

  /// Performs cached steps for as long as there are any, and plans the rest.
  void follow(std::span<const Array> inputs, Machine* machine) {
    std::vector<Taken> taken;
    PlanCache::NodePointer node = plans_.cache.first(inputs);
    if (node && machine == nullptr) return;
    while (node) {
      lower::Outcome outcome = machine->perform(node->step, node->executable.get());
      if (node->is_last()) return;
      const Taken& last = taken.emplace_back(std::move(node), std::move(outcome));
      node = plans_.cache.next(*last.node, last.outcome);
    }
    plan(inputs, std::move(taken), machine);
  }

  void plan(std::span<const Array> inputs, std::vector<Taken> taken, Machine* machine) {
    // Variables only ever gain a value, so the number of inputs tells plans with different ones apart.
    lower::Walk walk{.function = &graph_->main, .inputs = types_of(inputs)};
    for (const auto& [name, value] : state_) walk.variables.push_back(name);
    check_inputs(plans_.fed(walk.inputs));
    plans_.profiles.admit(plans_.fed(walk.inputs));
    try {
      Planner planner(plans_, inputs, std::move(taken), machine);
      lower::walk(model_, walk, planner);
    } catch (const Planner::NeedsData&) {
      return;
    } catch (const UnsupportedError&) {
      refuse_unsupported(*graph_, plans_.fed(walk.inputs));
      throw;
    }
  }

  std::shared_ptr<const tf::FrozenGraph> graph_;
  std::shared_ptr<plan::Backend> backend_;
  SpareMemory spare_memory_;
  lower::Model model_;
  bool writes_state_;
  Plans plans_;
  /// The values of the variables that serving writes. A run that may write them holds the mutex.
  std::map<std::string, Array> state_;
  std::mutex state_mutex_;
};

Runner::Runner(std::shared_ptr<const tf::FrozenGraph> graph, std::shared_ptr<plan::Backend> backend,
               const RunnerOptions& options)
    : impl_(std::make_unique<Impl>(std::move(graph), std::move(backend), options)) {}

Runner::~Runner() = default;

void Runner::run(std::span<const Array> inputs, std::span<std::optional<Array>> outputs,
                 const RunOptions& options) const {
  impl_->run({.inputs = inputs, .outputs = outputs, .options = options}, Impl::Purpose::serve);
}

std::vector<Tensor> Runner::run(std::span<const Tensor> inputs) const {
  return impl_->run(inputs, Impl::Purpose::serve);
}

std::vector<Tensor> Runner::rehearse(std::span<const Tensor> inputs) const {
  return impl_->run(inputs, Impl::Purpose::rehearse);
}

std::function<std::vector<Tensor>()> Runner::detached(std::vector<Array> inputs) const {
  return impl_->detached(std::move(inputs));
}

void Runner::check(std::span<const ir::Type> inputs) const { refuse_unsupported(impl_->graph(), inputs); }

bool Runner::prepare(std::span<const ir::Type> inputs) const {
  std::vector<Array> arrays;
  arrays.reserve(inputs.size());
  for (const ir::Type& type : inputs) arrays.push_back({Tensor(type.dtype, type.shape, nullptr)});
  impl_->try_out(arrays, Impl::Purpose::compile);
  return std::ranges::any_of(plans(), [&](const PlanSummary& plan) {
    return !plan.outputs.empty() && std::ranges::equal(plan.inputs, inputs);
  });
}

void Runner::prepare(std::span<const Array> inputs) const { impl_->try_out(inputs, Impl::Purpose::rehearse); }

void Runner::add_profiles(std::span<const std::vector<Array>> samples) const {
  std::vector<InputTypes> types(samples.size());
  std::ranges::transform(samples, types.begin(), types_of);
  impl_->add_profiles(profiles().of_samples(types), true, [&] {
    for (const std::vector<Array>& sample : samples) prepare(sample);
  });
}

void Runner::add_profile(const InputTypes& low, const InputTypes& high) const {
  const Profile profile = profiles().of_range(low, high);
  impl_->add_profiles({&profile, 1}, true, [&] {
    if (!profile.is_point() && !prepare(low)) check(low);
    if (!prepare(high)) check(high);
  });
}

void Runner::restore(std::span<const Profile> profiles, bool covers) const {
  impl_->add_profiles(profiles, covers, [] {});
}

const Profiles& Runner::profiles() const { return impl_->profiles(); }

std::size_t Runner::plans_built() const { return impl_->plans_built(); }

lower::Model& Runner::model() const { return impl_->model(); }

std::vector<PlanSummary> Runner::plans() const { return impl_->plans(); }

std::vector<plan::KernelProfile> Runner::profile(std::span<const Array> inputs) const {
  prepare(inputs);
  std::vector<KernelProfile> rows;
  impl_->try_out(inputs, Impl::Purpose::rehearse, &rows);
  return rows;
}

std::size_t Runner::memory_bytes() const { return impl_->memory_bytes(); }

}  // namespace tfkiln::runtime
