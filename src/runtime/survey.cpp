#include "runtime/survey.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "base/dtype.h"
#include "ir/evaluate.h"
#include "runtime/run_once.h"

namespace tfkiln::runtime {
namespace {

/// Ones are valid in the most roles: as an extent, a count, a divisor or a mask. A large tensor has none of
/// those, and is zeros, which take no memory until they are read.
Tensor made_up(const ir::Type& type) {
  constexpr std::int64_t most_ones = 1 << 20;
  if (type.size() > most_ones && type.dtype != DType::string) {
    const std::shared_ptr<void> zeros(std::calloc(type.size(), size_of(type.dtype)), std::free);
    if (!zeros) fail<InputError>("a tensor of shape {} does not fit in memory", to_string(type.shape));
    return {type.dtype, type.shape, zeros};
  }
  Tensor tensor = Tensor::zeros(type.dtype, type.shape);
  if (type.dtype == DType::string || is_complex(type.dtype)) return tensor;
  const std::int32_t one = 1;
  const Tensor element = ir::cast(Tensor::copy_of(DType::int32, {}, &one), type.dtype);
  for (std::size_t at = 0; at < tensor.byte_size(); at += element.byte_size()) {
    std::memcpy(static_cast<char*>(tensor.data()) + at, element.data(), element.byte_size());
  }
  return tensor;
}

/// Makes up its outputs.
class Pretence final : public plan::Executable {
 public:
  explicit Pretence(const ir::Graph& graph) {
    for (const ir::NodeId output : graph.outputs) outputs_.push_back(made_up(graph[output].type));
  }

  void run(const plan::Call& call) const override {
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      std::memcpy(call.outputs[i].data, outputs_[i].data(), outputs_[i].byte_size());
    }
  }
  std::vector<KernelProfile> profile(const plan::Call& /*call*/) const override { return {}; }
  std::size_t memory_bytes() const override { return 0; }

 private:
  std::vector<Tensor> outputs_;
};

struct Pretender final : plan::Backend {
  std::string name() const override { return "survey"; }
  std::unique_ptr<plan::Executable> compile(ir::Graph graph, plan::Fit /*fit*/) override {
    return std::make_unique<Pretence>(graph);
  }
};

}  // namespace

std::vector<ir::Type> example_inputs(const tf::FrozenGraph& graph) {
  // Sequences and images must be large enough for a model's strides and windows.
  constexpr std::int64_t example_batch = 1;
  constexpr std::int64_t example_extent = 64;
  std::vector<ir::Type> types;
  for (const tf::Port& feed : graph.feeds) {
    Shape shape = feed.shape.value_or(Shape{-1});
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] < 0) shape[axis] = axis == 0 ? example_batch : example_extent;
    }
    types.push_back({feed.dtype.value_or(DType::float32), shape});
  }
  return types;
}

std::vector<Verdict> survey(const tf::FrozenGraph& graph, std::span<const ir::Type> inputs) {
  Pretender backend;
  const Compile compile = [&](const ir::Graph& stage) { return backend.compile(stage, plan::Fit::exact); };
  lower::Model model(graph);
  // What runs once, while the model loads, matters only if it cannot run.
  std::vector<Verdict> verdicts;
  for (const tf::Function& initializer : graph.initializers) {
    run_once(model, {.function = &initializer, .verdicts = &verdicts}, {}, backend, compile);
  }
  std::erase_if(verdicts, [](const Verdict& verdict) { return verdict.kind != Verdict::Kind::unsupported; });

  lower::Walk walk{.function = &graph.main, .inputs = {inputs.begin(), inputs.end()}, .verdicts = &verdicts};
  if (inputs.empty()) walk.inputs = example_inputs(graph);
  std::vector<Array> arrays;
  for (const ir::Type& type : walk.inputs) arrays.push_back({made_up(type)});
  for (const auto& [name, value] : model.initial_values) {
    if (!graph.written_variables.contains(name)) continue;
    walk.variables.push_back(name);
    walk.inputs.push_back({value.dtype(), value.shape()});
    arrays.push_back({value});
  }
  run_once(model, walk, arrays, backend, compile);
  return verdicts;
}

}  // namespace tfkiln::runtime
