#include "tfkiln/engine.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "engine/device.h"
#include "engine/embedding.h"
#include "engine/precision_search.h"
#include "engine/state.h"
#include "tf/load.h"

namespace tfkiln {
namespace {

Arrays on_host(const Tensors& tensors) {
  Arrays arrays;
  for (const auto& [key, tensor] : tensors) arrays.emplace_hint(arrays.end(), key, Array{tensor});
  return arrays;
}

bool overlap(const Array& a, const Array& b) {
  const auto start = [](const Array& array) { return reinterpret_cast<std::uintptr_t>(array.tensor.data()); };
  const auto end = [&](const Array& array) { return start(array) + array.tensor.byte_size(); };
  return a.on_device == b.on_device && std::max(start(a), start(b)) < std::min(end(a), end(b));
}

/// Kernels read their inputs while they write, so an output that shares memory would come out wrong.
void check_disjoint(std::span<const Array> inputs, const Arrays& outputs) {
  for (const auto& [key, output] : outputs) {
    const auto clashes = [&](const Array& other) { return &other != &output && overlap(output, other); };
    if (std::ranges::any_of(inputs, clashes) ||
        std::ranges::any_of(outputs, clashes, &Arrays::value_type::second)) {
      fail<InputError>("the buffer for the output \"{}\" overlaps an input or another output", key);
    }
  }
}

/// A saved plan outside the profiles, as all are in a file that has none, counts as a profile of its own.
std::vector<runtime::Profile> profiles_of(const engine::EngineFile& file) {
  std::vector<runtime::Profile> profiles = file.profiles;
  for (const engine::InputTypes& types : file.plans) {
    const auto has_it = [&](const runtime::Profile& profile) { return profile.contains(types); };
    if (std::ranges::none_of(profiles, has_it)) profiles.push_back({types, types});
  }
  return profiles;
}

Engine open_file(engine::EngineFile file, const LoadOptions& options, const std::string& path) {
  auto graph = tf::parse(std::exchange(file.archive, {}));
  engine::check_built_with(
      graph, {.tags = options.tags, .signature = options.signature, .fetches = options.fetch}, path);
  return engine::Embedding::load(std::move(graph), std::move(file), options);
}

engine::EngineFile file_of(const Engine& engine) {
  engine::EngineFile file = engine::Embedding::describe(engine);
  file.archive = tf::serialize(*engine::Embedding::state_of(engine).graph);
  return file;
}

std::unique_ptr<plan::Backend> open_device_for(const engine::EngineFile& file, const BuildOptions& options) {
  return engine::open_device(options.device, {.precision = file.precision,
                                              .threads = options.threads,
                                              .records = file.records,
                                              .workspace_bytes = file.workspace_bytes,
                                              .progress = options.progress,
                                              .fp32_layers = file.recipe.fp32_layers()});
}

}  // namespace

Engine::State::State(std::shared_ptr<const tf::FrozenGraph> frozen, std::shared_ptr<plan::Backend> device,
                     engine::EngineFile file)
    : graph(std::move(frozen)),
      backend(std::move(device)),
      inputs("input", graph->feeds),
      outputs("output", graph->fetches),
      saved(std::move(file)),
      rewriter(saved.recipe, std::bind_front(&plan::Backend::gains_from_8_bits, backend)),
      runner(graph, backend, runner_options(saved.policy)) {}

runtime::RunnerOptions Engine::State::runner_options(const runtime::ShapePolicy& shapes) const {
  runtime::RunnerOptions options{.shapes = shapes};
  if (backend->gpu()) options.host_backend = engine::open_device("cpu", {.threads = 1});
  if (saved.precision != Precision::fp32) options.rewrite = std::cref(rewriter);
  return options;
}

std::vector<Array> Engine::State::bind(const Tensors& tensors) const { return inputs.bind(on_host(tensors)); }

std::vector<engine::InputTypes> Engine::State::plans() const {
  std::vector<engine::InputTypes> all;
  for (runtime::PlanSummary& plan : runner.plans()) all.push_back(std::move(plan.inputs));
  for (const engine::InputTypes& types : saved.plans) {
    const bool has_room = all.size() < saved.policy.cached_plans;
    if (has_room && std::ranges::find(all, types) == all.end()) all.push_back(types);
  }
  return all;
}

std::string_view version() { return TFKILN_VERSION; }

Engine engine::Embedding::settle(const Graph& graph, EngineFile file, const BuildOptions& options,
                                 const Plan& plan) {
  // A missing device is reported before any calibration.
  const quantize::Recipe earlier = std::exchange(file.recipe, {});
  file.precision = options.precision;
  std::shared_ptr<plan::Backend> backend = open_device_for(file, options);
  PrecisionSearch search(graph, options, backend->gpu().has_value(), earlier);
  for (;;) {
    const quantize::Recipe opened_for = std::exchange(file.recipe, search.recipe());
    if (file.recipe.fp32_layers() != opened_for.fp32_layers()) backend = open_device_for(file, options);
    const auto state = std::make_shared<Engine::State>(graph, backend, file);
    state->asked_for = {.device = options.device, .threads = options.threads};
    plan(Engine(state));
    const auto on_planned = [&](const quantize::Sample& sample) { return state->runner.rehearse(sample); };
    std::optional<runtime::Runner> aside;
    const auto on_any = [&](const quantize::Sample& sample) {
      return (aside ? *aside : aside.emplace(graph, backend, state->runner_options({}))).rehearse(sample);
    };
    if (!search.confirm(on_planned, on_any)) continue;
    state->saved.recipe = search.recipe();
    return Engine(state);
  }
}

Engine engine::Embedding::build(tf::FrozenGraph graph, const BuildOptions& options) {
  EngineFile file{.policy = {.strategy = options.profile_strategy,
                             .implicit_batch = options.implicit_batch,
                             .build_at_runtime = options.build_at_runtime,
                             .cached_plans = options.cached_plans,
                             .cached_profiles = options.cached_profiles},
                  .workspace_bytes = options.workspace_bytes};
  return settle(std::make_shared<const tf::FrozenGraph>(std::move(graph)), std::move(file), options,
                [&](const Engine& built) {
                  if (!options.shape.empty()) {
                    built.prepare(options.shape);
                  } else if (options.plan_ahead && options.inputs.empty()) {
                    built.prepare();
                  }
                  built.add_profiles(options.inputs);
                });
}

Engine engine::Embedding::load(tf::FrozenGraph graph, EngineFile file, const LoadOptions& options) {
  runtime::ShapePolicy& policy = file.policy;
  policy.build_at_runtime = options.build_at_runtime.value_or(policy.build_at_runtime);
  policy.cached_plans = options.cached_plans.value_or(policy.cached_plans);
  policy.cached_profiles = options.cached_profiles.value_or(policy.cached_profiles);
  file.workspace_bytes = options.workspace_bytes.value_or(file.workspace_bytes);
  const auto shared = std::make_shared<const tf::FrozenGraph>(std::move(graph));
  const BuildOptions anew{.device = options.device,
                          .precision = options.precision.value_or(file.precision),
                          .threads = options.threads,
                          .inputs = options.inputs,
                          .progress = options.progress,
                          .calibration = options.calibration,
                          .guard = options.guard};
  const auto restore = [&](const Engine& loaded) {
    const Engine::State& state = *loaded.state_;
    state.runner.restore(profiles_of(state.saved), options.plan_ahead);
    if (!options.plan_ahead) return;
    const std::vector<InputTypes> plans = state.plans();
    std::for_each(plans.rbegin(), plans.rend(), [&](const auto& types) { state.runner.prepare(types); });
  };
  if (anew.precision != file.precision) {
    return settle(shared, std::move(file), anew, [&](const Engine& loaded) {
      restore(loaded);
      loaded.add_profiles(options.inputs);
    });
  }
  auto backend = open_device_for(file, anew);
  auto state = std::make_shared<State>(shared, std::move(backend), std::move(file));
  state->asked_for = {.device = options.device, .threads = options.threads};
  Engine loaded(std::move(state));
  restore(loaded);
  return loaded;
}

engine::EngineFile engine::Embedding::describe(const Engine& engine) {
  const Engine::State& state = *engine.state_;
  EngineFile file = state.saved;
  file.device = engine.device();
  file.plans = state.plans();
  file.profiles = state.runner.profiles().all();
  for (auto& [key, record] : state.backend->records()) file.records[key] = std::move(record);
  return file;
}

Engine Engine::build(const std::string& model, const BuildOptions& options) {
  if (is_saved_at(model)) fail<FileError>("{} is an engine file already; load it instead", model);
  return engine::Embedding::build(
      tf::load(model, {.tags = options.tags,
                       .signature = options.signature,
                       .fetches = options.fetch,
                       .feeds = engine::feeds_named(options.feed, options.shape, options.inputs)}),
      options);
}

Engine Engine::load(const std::string& path, const LoadOptions& options) {
  return open_file(engine::read_engine_file(path), options, path);
}

Engine Engine::from_bytes(std::string_view bytes, const LoadOptions& options) {
  const std::string name = "(in memory)";
  return open_file(
      engine::parse_engine_file(Tensor::copy_of(DType::uint8, {std::ssize(bytes)}, bytes.data()), name),
      options, name);
}

void Engine::save(const std::string& path) const { engine::write_engine_file(path, file_of(*this)); }
Tensor Engine::to_bytes() const { return engine::encode_engine_file(file_of(*this)); }
LoadOptions Engine::load_options() const { return state_->asked_for; }

bool Engine::is_saved_at(const std::string& path) { return engine::is_engine_file(path); }

Tensors Engine::run(const Tensors& inputs) const {
  Tensors outputs;
  for (auto& [key, array] : run(on_host(inputs), {})) {
    outputs.emplace_hint(outputs.end(), key, std::move(array.tensor));
  }
  return outputs;
}

Arrays Engine::run(const Arrays& inputs, const RunOptions& options, const Arrays& outputs) const {
  const std::vector<Array> arguments = state_->inputs.bind(inputs);
  const std::vector<TensorSpec>& specs = state_->outputs.specs();
  std::vector<std::optional<Array>> results(specs.size());
  if (!outputs.empty()) {
    check_disjoint(arguments, outputs);
    std::ranges::transform(state_->outputs.arrange(outputs), results.begin(),
                           [](const Array* given) { return given ? std::optional(*given) : std::nullopt; });
  }
  state_->runner.run(arguments, results, options);
  Arrays named;
  for (std::size_t i = 0; i < specs.size(); ++i) named.emplace(specs[i].key, std::move(*results[i]));
  return named;
}

std::vector<KernelProfile> Engine::profile(const Tensors& inputs) const {
  return state_->runner.profile(state_->bind(inputs));
}

std::string Engine::device() const { return state_->backend->name(); }
std::optional<int> Engine::gpu() const { return state_->backend->gpu(); }
Precision Engine::precision() const { return state_->saved.precision; }
const std::string& Engine::signature() const { return state_->graph->signature; }
const std::vector<TensorSpec>& Engine::inputs() const { return state_->inputs.specs(); }
const std::vector<TensorSpec>& Engine::outputs() const { return state_->outputs.specs(); }
std::size_t Engine::memory_bytes() const { return state_->runner.memory_bytes(); }

Array Engine::to_device(const Tensor& tensor, void* stream) const {
  if (tensor.dtype() == DType::string) fail<InputError>("strings stay on the host");
  plan::Backend& backend = *state_->backend;
  Tensor copy(tensor.dtype(), tensor.shape(), backend.allocate(tensor.byte_size(), stream));
  backend.copy({copy.data(), true}, {tensor.data(), false}, tensor.byte_size(), stream);
  return {std::move(copy), true};
}

Tensor Engine::to_host(const Array& array, void* stream) const {
  if (!array.on_device) return array.tensor;
  synchronize(stream);
  Tensor copy(array.tensor.dtype(), array.tensor.shape());
  state_->backend->copy({copy.data(), false}, {array.tensor.data(), true}, copy.byte_size(), stream);
  return copy;
}

void Engine::synchronize(void* stream) const { state_->backend->synchronize(stream); }

}  // namespace tfkiln
