#include "quantize/layers.h"

#include <map>
#include <utility>

#include "ir/eight_bit.h"
#include "passes/access.h"
#include "passes/group.h"

namespace tfkiln::quantize {
namespace {

double multiply_adds(const ir::Graph& graph, const ir::Node& node) {
  const auto size = static_cast<double>(node.type.size());
  const ir::Type& first = graph[node.operands[0]].type;
  const ir::Type& second = graph[node.operands[1]].type;
  if (node.is<ir::Dot>()) return size * static_cast<double>(first.shape.back());
  if (node.is<ir::Conv>()) return size * static_cast<double>(second.size()) / second.shape.back();
  return (size + static_cast<double>(first.size())) * static_cast<double>(second.shape[1]);
}

}  // namespace

std::vector<Layer> layers_of(const ir::Graph& graph) {
  std::vector<Layer> layers;
  for (ir::NodeId id = 0; std::cmp_less(id, graph.nodes.size()); ++id) {
    const ir::Node& node = graph[id];
    if (!node.is<ir::Dot>() && !node.is<ir::Conv>() && !node.is<ir::Attention>()) continue;
    if (node.type.dtype != DType::float32 || node.type.size() == 0) continue;
    ir::NodeId source = node.operands[0];
    while (passes::is_movement(graph, graph[source])) source = graph[source].operands[0];
    layers.push_back({id, node.origin, tensor_name(graph[source].origin), multiply_adds(graph, node)});
  }
  return layers;
}

std::string_view obstacle_to_8_bits(const ir::Graph& graph, ir::NodeId layer) {
  constexpr std::int64_t min_channels = 8;
  const ir::Node& node = graph[layer];
  if (node.is<ir::Attention>()) return "attention";
  const ir::Node& weights = graph[node.operands[1]];
  if (!weights.is<ir::Constant>()) return "its weights are not constant";
  const std::int64_t depth = weights.type.size() / weights.type.shape.back();
  const std::int64_t channels = graph[node.operands[0]].type.shape.back();
  if (const auto* conv = node.as<ir::Conv>()) {
    if (conv->groups != 1) return "depthwise or grouped";
    if (channels < min_channels) return "too few channels";
  } else if (depth != channels) {
    return "a batch of weight matrices";
  }
  return depth > ir::max_eight_bit_depth ? "too long a sum" : "";
}

LayeredGraph::LayeredGraph(const ir::Graph& simplified) {
  passes::FusedGraph fused = passes::fuse(simplified);
  std::map<ir::NodeId, ir::NodeId> result_of;
  for (const passes::Group& group : fused.groups) result_of[group.anchor] = group.output;
  graph = std::move(fused.graph);
  layers = layers_of(graph);
  for (const Layer& layer : layers) {
    const auto result = result_of.find(layer.id);
    const bool is_float32 = result != result_of.end() && graph[result->second].type.dtype == DType::float32;
    results.push_back(is_float32 ? result->second : layer.id);
  }
}

std::string tensor_name(std::string_view name) {
  if (name.ends_with(":0")) name.remove_suffix(2);
  return std::string(name);
}

}  // namespace tfkiln::quantize
