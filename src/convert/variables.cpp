#include "convert/variables.h"

#include "base/text.h"
#include "convert/flat_graph.h"
#include "engine/device.h"
#include "runtime/run_once.h"

namespace tfkiln::convert {
namespace {

const Tensor& value_for(const tf::Node& variable, const Tensors& values) {
  auto found = values.find(variable.name);
  if (found == values.end()) found = values.find(variable.name + ":0");
  if (found == values.end()) fail<InputError>("no value is given for the variable \"{}\"", variable.name);
  const Tensor& value = found->second;
  const auto dtype = variable.get<DType>("dtype");
  const auto shape = variable.get<tf::PartialShape>("shape", std::nullopt);
  if (value.dtype() != dtype || !tf::matches(shape, value.shape())) {
    fail<InputError>("the variable \"{}\" is {}{}, and its value {}{}", variable.name, dtype,
                     shape ? to_string(*shape) : "", value.dtype(), to_string(value.shape()));
  }
  if (dtype == DType::string)
    fail<InputError>("the variable \"{}\" holds strings, not weights", variable.name);
  return value;
}

}  // namespace

void add_values(tf::FrozenGraph& graph, const Tensors& values,
                const std::function<bool(std::string_view name)>& has_node) {
  for (const auto& [key, value] : values) {
    if (!has_node(std::string_view(key).substr(0, key.size() - (key.ends_with(":0") ? 2 : 0)))) {
      fail<InputError>("a value is given for \"{}\", and the graph has no such variable", key);
    }
  }
  tf::Function& initializer = graph.initializers.emplace_back();
  for (const tf::Node& node : graph.main.nodes) {
    if (!is_variable(node)) continue;
    const Tensor& value = value_for(node, values);
    const int first = static_cast<int>(initializer.nodes.size());
    initializer.nodes.push_back({.name = node.name, .op = node.op, .attributes = node.attributes});
    // A copy, since the caller's memory may only be lent.
    initializer.nodes.push_back(
        {.name = node.name,
         .op = "Const",
         .attributes = {{"value", Tensor::copy_of(value.dtype(), value.shape(), value.data())}}});
    initializer.nodes.push_back(
        {.name = node.name, .op = "AssignVariableOp", .inputs = {{first, 0}, {first + 1, 0}}});
    initializer.effects.push_back(first + 2);
  }
}

Tensors initial_values(const tf::FrozenGraph& graph) {
  if (graph.initializers.empty()) return {};
  const std::shared_ptr<plan::Backend> backend = engine::open_device("cpu", {.threads = 1});
  runtime::Executables executables(backend);
  const runtime::Compile compile = [&](const ir::Graph& stage) { return executables.compile(stage, true); };
  lower::Model model(graph);
  for (const tf::Function& initializer : graph.initializers) {
    try {
      runtime::run_once(model, {.function = &initializer}, {}, *backend, compile);
    } catch (const ModelError&) {  // NOLINT(bugprone-empty-catch)
      // TensorFlow will run it. These values only serve to build; an engine node takes TensorFlow's.
    }
  }
  Tensors values;
  for (const auto& [name, value] : model.initial_values) {
    if (value.dtype() != DType::string) values.emplace(name, value);
  }
  return values;
}

}  // namespace tfkiln::convert
