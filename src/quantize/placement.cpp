#include "quantize/placement.h"

#include <algorithm>
#include <utility>

#include "passes/access.h"
#include "passes/rewriter.h"

namespace tfkiln::quantize {
namespace {

using ir::NodeId;

NodeId behind_reshapes(const ir::Graph& graph, NodeId id) {
  while (graph[id].is<ir::Reshape>()) id = graph[id].operands[0];
  return id;
}

/// What is known of a layer's input.
struct Source {
  std::optional<TensorRange> range;
  /// Where the model's own levels are to be kept.
  std::optional<Coding> exact;
};

Source source_of(const ir::Graph& graph, const Layer& layer, const Recipe& recipe, bool is_unsigned) {
  Source source;
  if (const auto found = recipe.ranges.find(layer.input); found != recipe.ranges.end())
    source.range = found->second;
  if (!source.range || !source.range->is_given) {
    if (std::optional<Grid> grid = grid_of(graph, graph[layer.id].operands[0])) {
      source = {TensorRange{grid->range}, recipe.precision == Precision::int8 ? grid->coding : std::nullopt};
    }
  }
  if (source.range && is_unsigned) source.range->kept.low = std::max(source.range->kept.low, 0.0F);
  return source;
}

std::string_view describe(Lift lift) { return lift == Lift::overflows ? "overflows fp16" : "sensitive"; }

LayerPrecision choose_precision(const ir::Graph& graph, const Layer& layer, const Source& source,
                                const Recipe& recipe, const Gains& gains) {
  LayerPrecision choice{layer.name, layer.input, recipe.precision, {}, {}, layer.multiply_adds};
  if (source.range) choice.range = source.range->kept;
  if (const auto lift = recipe.lifted.find(layer.name); lift != recipe.lifted.end()) {
    choice.precision = lift->second == Lift::sensitive ? Precision::fp16 : Precision::fp32;
    choice.reason = describe(lift->second);
    choice.is_lifted = true;
  } else if (is_eight_bit(recipe.precision)) {
    choice.reason = obstacle_to_8_bits(graph, layer.id);
    if (choice.reason.empty()) {
      choice.reason = !source.range || !coding_for(*source.range, recipe.precision, {})
                          ? "its input has no range"
                      : gains && !gains(graph, layer.id) ? "faster in floats"
                                                         : "";
    }
    if (!choice.reason.empty()) choice.precision = Precision::fp16;
  }
  return choice;
}

/// The reads of a node that its 8-bit form could serve, also through Reshapes and Slices.
struct Demand {
  int reads = 0;
  bool by_product = false, by_addition = false;
};

bool adds_tensors(const ir::Graph& graph, const ir::Node& node) {
  return passes::is_map(node, ir::ScalarOp::add) && std::ranges::all_of(node.operands, [&](NodeId operand) {
           return graph[operand].type == node.type && !graph[operand].is<ir::Constant>();
         });
}

std::vector<Demand> find_demands(const ir::Graph& graph, const std::map<NodeId, NodeId>& inputs,
                                 const std::vector<int>& readers) {
  std::vector<Demand> demands(graph.nodes.size());
  const auto add = [&](NodeId id, const Demand& more) {
    Demand& all = demands[id];
    all = {all.reads + 1, all.by_product || more.by_product, all.by_addition || more.by_addition};
  };
  for (auto id = static_cast<NodeId>(graph.nodes.size()); id-- > 0;) {
    const ir::Node& node = graph[id];
    if (readers[id] == 0) continue;
    if (inputs.contains(id)) {
      add(node.operands[0], {.by_product = true});
    } else if (adds_tensors(graph, node)) {
      for (const NodeId operand : node.operands) add(operand, {.by_addition = true});
    } else if (demands[id].reads == readers[id] &&
               (node.is<ir::Reshape>() || (node.is<ir::Slice>() && !demands[id].by_product))) {
      add(node.operands[0], demands[id]);
    }
  }
  return demands;
}

bool is_padded(const ir::Node& node) {
  const auto* conv = node.as<ir::Conv>();
  return conv != nullptr &&
         (std::ranges::max(conv->window.low) > 0 || std::ranges::max(conv->window.high) > 0);
}

/// A tensor with the 8-bit layers that read it.
struct Readership {
  Source source;
  bool signed_only = false;
  std::vector<NodeId> layers;
};

CodedTensor code(const ir::Graph& graph, NodeId tensor, const Readership& readership, Precision precision,
                 const Demand& demand, int readers) {
  const auto any_layer = [&](const auto& holds) {
    return std::ranges::any_of(readership.layers, [&](NodeId layer) { return holds(graph[layer]); });
  };
  const Shape& shape = graph[tensor].type.shape;
  const bool keeps_channels = !shape.empty() && !any_layer([&](const ir::Node& layer) {
    return graph[layer.operands[0]].type.shape.back() != shape.back();
  });
  const std::optional<Coding>& exact = readership.source.exact;
  CodedTensor coded{.is_explicit = exact && (exact->dtype == DType::int8 || !readership.signed_only) &&
                                   (exact->steps.size() == 1 || keeps_channels)};
  // The residual stream of a transformer is too uneven for 8 bits, and that of a convolutional network is
  // not.
  const bool is_image = any_layer([](const ir::Node& layer) { return layer.is<ir::Conv>(); });
  coded.replaces_floats = demand.reads == readers && (!demand.by_addition || is_image || coded.is_explicit);
  const bool is_residual = coded.replaces_floats && demand.by_addition;
  const Freedom freedom{.channels = keeps_channels && !graph[tensor].is<ir::Attention>() ? shape.back() : 0,
                        .unsigned_levels = !readership.signed_only,
                        .zero_point = !readership.signed_only && !is_residual && !any_layer(is_padded)};
  const TensorRange& range = readership.source.range.value();
  if (keeps_channels && std::ssize(range.channel_means) == shape.back()) coded.means = range.channel_means;
  coded.coding =
      coded.is_explicit
          ? *exact
          : coding_for(range, precision, freedom).value_or(coding_for(range, precision, {}).value());
  return coded;
}

}  // namespace

Placement::Placement(const ir::Graph& graph, const Recipe& recipe, const Gains& gains) {
  const bool quantizes = is_eight_bit(recipe.precision);
  const std::vector<bool> is_unsigned = find_unsigned(graph);
  std::map<NodeId, Readership> readerships;
  for (const Layer& layer : layers_of(graph)) {
    const NodeId tensor = behind_reshapes(graph, graph[layer.id].operands[0]);
    Source source = quantizes ? source_of(graph, layer, recipe, is_unsigned[tensor]) : Source{};
    layers.push_back(choose_precision(graph, layer, source, recipe, gains));
    if (!is_eight_bit(layers.back().precision)) continue;
    inputs[layer.id] = tensor;
    readerships.try_emplace(tensor, std::move(source), recipe.signed_only)
        .first->second.layers.push_back(layer.id);
  }
  const std::vector<int> readers = passes::count_readers(graph);
  const std::vector<Demand> demands = find_demands(graph, inputs, readers);
  for (const auto& [tensor, readership] : readerships)
    tensors[tensor] = code(graph, tensor, readership, recipe.precision, demands[tensor], readers[tensor]);
}

}  // namespace tfkiln::quantize
