#include "quantize/names.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/dtype.h"
#include "base/file.h"
#include "quantize/layers.h"

namespace tfkiln::quantize {
namespace {

std::vector<const tf::Function*> served_functions(const tf::FrozenGraph& graph) {
  std::vector functions{&graph.main};
  for (const auto& [name, function] : graph.functions) functions.push_back(&function);
  return functions;
}

/// The ops that the loader adds, or takes out, as it inlines and freezes.
bool is_plumbing(std::string_view op) {
  constexpr auto ops =
      std::to_array<std::string_view>({"Const", "Identity", "IdentityN", "NoOp", "Placeholder",
                                       "PartitionedCall", "StatefulPartitionedCall"});
  return op.starts_with('_') || std::ranges::count(ops, op) > 0;
}

bool keeps_values(std::string_view op) {
  constexpr auto ops =
      std::to_array<std::string_view>({"Identity", "StopGradient", "Snapshot", "EnsureShape", "Reshape",
                                       "Squeeze", "ExpandDims", "Transpose", "Pad"});
  return std::ranges::count(ops, op) > 0;
}

std::string describe_arithmetic(const tf::Node& node) {
  std::string description = node.op;
  for (const auto& [key, attribute] : node.attributes) {
    if (key.starts_with('_')) continue;
    if (const auto* number = std::get_if<float>(&attribute)) description += text(" {}={}", key, *number);
    if (const auto* list = std::get_if<std::vector<std::int64_t>>(&attribute))
      description += text(" {}={}", key, join(*list, ","));
  }
  return description;
}

/// From the name of each tensor to those of the tensors whose values it only passes on.
std::multimap<std::string, std::string> find_sources(const tf::FrozenGraph& graph) {
  std::multimap<std::string, std::string> sources;
  for (const tf::Function* function : served_functions(graph)) {
    for (const tf::Node& node : function->nodes) {
      const bool passes_on = keeps_values(node.op) && !node.inputs.empty();
      sources.emplace(node.name, passes_on ? function->nodes[node.inputs[0].node].name : node.name);
    }
  }
  for (const tf::Node& node : graph.main.nodes) {
    if (node.op != tf::argument_op) continue;
    const tf::Port& feed = graph.feeds.at(node.get<std::int64_t>("index"));
    for (const std::string& alias : {node.name, tensor_name(feed.tensor), tensor_name(feed.key)})
      sources.emplace(alias, tensor_name(feed.key));
  }
  return sources;
}

}  // namespace

std::vector<const Tensor*> float_constants(const tf::FrozenGraph& graph) {
  std::vector<const tf::Function*> functions = served_functions(graph);
  for (const tf::Function& initializer : graph.initializers) functions.push_back(&initializer);
  std::set<std::pair<const void*, std::int64_t>> seen;
  std::vector<const Tensor*> constants;
  for (const tf::Function* function : functions) {
    for (const tf::Node& node : function->nodes) {
      const auto value = node.attributes.find("value");
      const Tensor* tensor = value != node.attributes.end() ? std::get_if<Tensor>(&value->second) : nullptr;
      if (tensor != nullptr && is_float(tensor->dtype()) &&
          seen.emplace(tensor->data(), tensor->size()).second)
        constants.push_back(tensor);
    }
  }
  return constants;
}

std::string model_fingerprint(const tf::FrozenGraph& graph) {
  std::set<std::string> parts;
  for (const Tensor* weight : float_constants(graph)) parts.insert(ir::fingerprint(bytes_of(*weight)));
  for (const tf::Function* function : served_functions(graph)) {
    for (const tf::Node& node : function->nodes) {
      if (!is_plumbing(node.op)) parts.insert(describe_arithmetic(node));
    }
  }
  return ir::fingerprint(join(parts, "\n"));
}

bool has_quantization_nodes(const tf::FrozenGraph& graph) {
  const auto quantizes = [](const tf::Node& node) {
    return node.op.starts_with("QuantizeAndDequantize") || node.op.starts_with("FakeQuantWithMinMax");
  };
  return std::ranges::any_of(served_functions(graph), [&](const tf::Function* function) {
    return std::ranges::any_of(function->nodes, quantizes);
  });
}

std::vector<std::string> enter_ranges(const tf::FrozenGraph& graph,
                                      const std::map<std::string, TensorRange>& ranges, Recipe& recipe) {
  const std::multimap<std::string, std::string> sources = find_sources(graph);
  std::set<std::string> entered;
  std::vector<std::string> unmatched;
  std::vector<std::pair<std::string, const TensorRange*>> pending;
  for (const auto& [spelling, range] : ranges) {
    const std::string name = tensor_name(spelling);
    if (sources.contains(name)) {
      pending.emplace_back(name, &range);
    } else if (!sources.contains(name.substr(0, name.rfind(':')))) {
      unmatched.push_back(spelling);
    }
  }
  for (std::size_t i = 0; i < pending.size(); ++i) {
    const auto [name, range] = pending[i];
    if (!entered.insert(name).second) continue;
    recipe.ranges[name] = *range;
    for (auto [source, end] = sources.equal_range(name); source != end; ++source)
      pending.emplace_back(source->second, range);
  }
  return unmatched;
}

}  // namespace tfkiln::quantize
