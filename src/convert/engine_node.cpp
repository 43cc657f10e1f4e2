#include "convert/engine_node.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <shared_mutex>
#include <utility>

#include "base/text.h"
#include "engine/embedding.h"
#include "tfkiln/convert.h"

namespace tfkiln::convert {
namespace {

struct Tally {
  std::atomic<std::uint64_t> engine_calls = 0, fallback_calls = 0, engines_built = 0;
};

/// What all the nodes of a process share. It is never destroyed, since TensorFlow may drop a node during
/// exit.
struct Registry {
  static Registry& instance() {
    static auto* const registry = new Registry;
    return *registry;
  }

  Tally& tally_of(const std::string& name) {
    const std::scoped_lock lock(mutex);
    return tallies[name];
  }

  std::mutex mutex;
  std::map<std::string, Tally> tallies;
  std::vector<Observer*> observers;
  std::atomic<bool> is_observed = false;
};

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

NodeSpec with_environment(NodeSpec spec) {
  if (const std::string_view device = environment("TFKILN_DEVICE"); !device.empty()) spec.device = device;
  if (const std::string_view count = environment("TFKILN_THREADS"); !count.empty()) {
    const auto [end, error] = std::from_chars(count.begin(), count.end(), spec.threads);
    if (error != std::errc() || end != count.end())
      fail<InputError>("TFKILN_THREADS is \"{}\", not a number", count);
  }
  return spec;
}

bool allows_fallback(const NodeSpec& spec) {
  const std::string_view choice = environment("TFKILN_FALLBACK");
  if (choice == "fail" || choice == "tensorflow") return choice != "fail";
  if (!choice.empty()) fail<InputError>("TFKILN_FALLBACK is \"{}\", not \"tensorflow\" or \"fail\"", choice);
  const std::string_view allowed = environment("TF_TRT_ALLOW_ENGINE_NATIVE_SEGMENT_EXECUTION");
  return spec.fallback && allowed != "0" && allowed != "false" && allowed != "False";
}

std::string describe_shapes(std::span<const Tensor> tensors) {
  std::vector<std::string> shapes;
  for (const Tensor& tensor : tensors) shapes.push_back(to_string(tensor.shape()));
  return join(shapes);
}

/// The latest shapes that an engine could not be planned for, so that each call does not try again.
class Failures {
 public:
  bool has(std::span<const Tensor> inputs) const {
    if (is_empty_) return false;
    const std::shared_lock lock(mutex_);
    return std::ranges::find(shapes_, describe_shapes(inputs)) != shapes_.end();
  }

  void add(std::span<const Tensor> inputs) {
    constexpr std::size_t most = 64;
    const std::scoped_lock lock(mutex_);
    if (shapes_.size() == most) shapes_.pop_front();
    shapes_.push_back(describe_shapes(inputs));
    is_empty_ = false;
  }

 private:
  mutable std::shared_mutex mutex_;
  std::deque<std::string> shapes_;
  std::atomic<bool> is_empty_ = true;
};

}  // namespace

class EngineNode::Impl {
 public:
  using Outputs = std::optional<std::vector<Tensor>>;

  Impl(std::string_view node_def, Log log)
      : spec(with_environment(parse_node(node_def))),
        graph_hash(std::hash<std::string>()(spec.graph)),
        log_(std::move(log)),
        tally_(&Registry::instance().tally_of(spec.name)) {
    for (const auto* types : {&spec.input_types, &spec.weight_types}) {
      for (const tf::DataType type : *types) dtypes.push_back(*tf::to_dtype(type));
    }
  }

  Outputs run(std::span<const Tensor> inputs, const Weights& weights) {
    if (!is_open_) open(weights);
    if (!engine_)
      return decline(Cause::no_engine, [&] { return text("its engine cannot be opened: {}", error_); });
    if (failures_.has(inputs))
      return decline(Cause::unsupported, [] { return "its engine cannot run these shapes"; });
    Arrays arrays;
    for (std::size_t i = 0; i < inputs.size(); ++i)
      arrays.emplace(engine_->inputs()[i].key, Array{inputs[i]});
    try {
      if (Outputs outputs = serve(arrays)) {
        ++tally_->engine_calls;
        return outputs;
      }
    } catch (const UnsupportedError& error) {
      failures_.add(inputs);
      return decline(Cause::unsupported, [&] { return error.what(); });
    } catch (const Error& error) {
      // A subgraph has no effects, so TensorFlow can run it again, and give its own result or error.
      return decline(Cause::failed, [&] { return text("its engine failed: {}", error.what()); });
    }
    return decline(Cause::outside_profiles, [&] { return explain_miss(inputs); });
  }

  const NodeSpec spec;
  const std::size_t graph_hash;
  std::vector<DType> dtypes;

 private:
  enum class Cause : std::uint8_t { no_engine, outside_profiles, unsupported, failed };

  void open(const Weights& weights) {
    const std::scoped_lock lock(building_);
    if (is_open_) return;
    try {
      engine_ = open_engine(spec, weights());
      has_profile_ = !engine_->profiles().empty();
    } catch (const Error& error) {
      error_ = error.what();
    }
    is_open_ = true;
  }

  /// Nothing if the shapes lie outside every profile, and the call may not add one.
  Outputs serve(const Arrays& inputs) {
    if (engine_->in_profile(inputs)) return execute(inputs);
    const auto may_build = [&] { return spec.build_at_runtime && (spec.implicit_batch || !has_profile_); };
    if (!may_build()) return engine_->in_profile(inputs) ? execute(inputs) : Outputs();
    std::unique_lock lock(building_);
    // Another call may have built in the meantime.
    if (engine_->in_profile(inputs)) {
      lock.unlock();
      return execute(inputs);
    }
    has_profile_ = !engine_->profiles().empty();
    if (!may_build()) return std::nullopt;
    Outputs outputs = execute(inputs);
    has_profile_ = true;
    ++tally_->engines_built;
    return outputs;
  }

  std::vector<Tensor> execute(const Arrays& inputs) const {
    Arrays named = engine_->run(inputs, {});
    std::vector<Tensor> outputs;
    for (const TensorSpec& output : engine_->outputs())
      outputs.push_back(std::move(named.at(output.key).tensor));
    return outputs;
  }

  std::string explain_miss(std::span<const Tensor> inputs) const {
    return text("no engine is built for the shapes {}{}; convert with samples that cover them",
                describe_shapes(inputs),
                spec.build_at_runtime ? ", and with dynamic shapes a call adds no further profile"
                                      : ", and building at run time is off");
  }

  template <class Explain>
  Outputs decline(Cause cause, const Explain& reason) {
    ++tally_->fallback_calls;
    if (!allows_fallback(spec)) {
      fail<FallbackRefused>("{} may not fall back to TensorFlow, and {}", spec.name, reason());
    }
    if (!is_logged_.at(static_cast<std::size_t>(cause)).exchange(true)) {
      log_(text("tfkiln: {} runs in TensorFlow, because {}. This is logged once.", spec.name, reason()));
    }
    return std::nullopt;
  }

  Log log_;
  Tally* tally_;
  std::array<std::atomic<bool>, 4> is_logged_{};
  std::mutex building_;
  /// Once it is set, `engine_` and `error_` do not change.
  std::atomic<bool> is_open_ = false;
  std::optional<Engine> engine_;
  std::string error_;
  std::atomic<bool> has_profile_ = false;
  Failures failures_;
};

EngineNode::EngineNode(std::string_view node_def, Log log)
    : impl_(std::make_unique<Impl>(node_def, std::move(log))) {}

EngineNode::~EngineNode() = default;

const NodeSpec& EngineNode::spec() const { return impl_->spec; }
std::span<const DType> EngineNode::dtypes() const { return impl_->dtypes; }

std::optional<std::vector<Tensor>> EngineNode::run(std::span<const Tensor> inputs,
                                                   const Weights& weights) const {
  if (inputs.size() != spec().input_types.size()) {
    fail<InputError>("{} takes {} inputs, not {}", spec().name, spec().input_types.size(), inputs.size());
  }
  if (Observer::report(impl_->graph_hash, inputs)) return std::nullopt;
  return impl_->run(inputs, weights);
}

Observer::Observer(const NodeSpec& spec) : graph_hash_(std::hash<std::string>()(spec.graph)) {
  Registry& registry = Registry::instance();
  const std::scoped_lock lock(registry.mutex);
  registry.observers.push_back(this);
  registry.is_observed = true;
}

Observer::~Observer() {
  Registry& registry = Registry::instance();
  const std::scoped_lock lock(registry.mutex);
  std::erase(registry.observers, this);
  registry.is_observed = !registry.observers.empty();
}

std::optional<std::vector<Tensor>> Observer::inputs() const {
  const std::scoped_lock lock(Registry::instance().mutex);
  return inputs_;
}

bool Observer::report(std::size_t graph_hash, std::span<const Tensor> inputs) {
  Registry& registry = Registry::instance();
  if (!registry.is_observed) return false;
  const std::scoped_lock lock(registry.mutex);
  bool is_observed = false;
  for (Observer* observer : registry.observers) {
    if (observer->graph_hash_ != graph_hash) continue;
    observer->inputs_.emplace();
    // TensorFlow may only have borrowed the memory.
    for (const Tensor& input : inputs)
      observer->inputs_->push_back(Tensor::copy_of(input.dtype(), input.shape(), input.data()));
    is_observed = true;
  }
  return is_observed;
}

engine::EngineFile parse_stored(const std::string& bytes, const NodeSpec& spec) {
  return engine::parse_engine_file(Tensor::copy_of(DType::uint8, {std::ssize(bytes)}, bytes.data()),
                                   "in " + spec.name);
}

Engine open_engine(const NodeSpec& spec, std::span<const Tensor> weights, const Progress& progress) {
  const std::string& stored = spec.engine.empty() ? spec.calibration : spec.engine;
  if (stored.empty()) return engine::Embedding::build(freeze(spec, weights), build_options(spec));
  return engine::Embedding::load(freeze(spec, weights), parse_stored(stored, spec),
                                 {.device = spec.device, .threads = spec.threads, .progress = progress});
}

}  // namespace tfkiln::convert

namespace tfkiln {

std::map<std::string, EngineNodeCounters> engine_node_counters() {
  auto& registry = convert::Registry::instance();
  const std::scoped_lock lock(registry.mutex);
  std::map<std::string, EngineNodeCounters> counters;
  for (const auto& [name, tally] : registry.tallies) {
    const EngineNodeCounters now{tally.engine_calls, tally.fallback_calls, tally.engines_built};
    if (now.engine_calls + now.fallback_calls > 0) counters.emplace(name, now);
  }
  return counters;
}

void reset_engine_node_counters() {
  auto& registry = convert::Registry::instance();
  const std::scoped_lock lock(registry.mutex);
  for (auto& [name, tally] : registry.tallies)
    tally.engine_calls = tally.fallback_calls = tally.engines_built = 0;
}

}  // namespace tfkiln
