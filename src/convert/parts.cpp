#include "convert/parts.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <map>

#include "base/text.h"

namespace tfkiln::convert {
namespace {

template <class Item>
void deduplicate(std::vector<Item>& items) {
  std::ranges::sort(items);
  items.erase(std::ranges::unique(items).begin(), items.end());
}

const Tensor* weight_of(const FlatGraph& graph, int id) {
  const tf::Node& node = graph.main.nodes[id];
  if (node.op != "Const") return graph.frozen_value(node);
  return graph.traits_of(node).is_large ? &std::get<Tensor>(node.attributes.find("value")->second) : nullptr;
}

void find_crossings(const FlatGraph& graph, const Segmentation& segmentation, std::vector<Part>& parts) {
  const std::vector<int>& owners = segmentation.owners;
  const auto add_input = [&](tf::Edge edge, int reader) {
    const int owner = owners[edge.node];
    if (owner == reader || segmentation.marks[edge.node].role == Role::constant) return;
    if (owner >= 0) parts[owner].outputs.push_back(edge);
    if (reader >= 0) parts[reader].inputs.push_back(edge);
  };
  const auto add_control = [&](int node, int waiter) {
    if (owners[node] == waiter) return;
    if (owners[node] >= 0) parts[owners[node]].effects.push_back(node);
    if (waiter >= 0) parts[waiter].controls.push_back(node);
  };
  for (std::size_t id = 0; id < owners.size(); ++id) {
    for (const tf::Edge& input : graph.main.nodes[id].inputs) add_input(input, owners[id]);
    for (const int control : graph.main.nodes[id].controls) add_control(control, owners[id]);
  }
  for (const tf::Edge& result : graph.main.results) add_input(result, -1);
  for (const int effect : graph.main.effects) add_control(effect, -1);
}

class SubgraphMaker {
 public:
  SubgraphMaker(const Source& source, const Part& part) : source_(&source), part_(&part) {}

  tf::Function make(const Region& region) && {
    for (std::size_t i = 0; i < part_->inputs.size(); ++i) add_input(i);
    tf::Node initializer{.name = initializer_name, .op = "NoOp"};
    for (std::size_t i = 0; i < part_->weights.size(); ++i) add_weight(i, initializer);
    add(std::move(initializer));

    const std::size_t first_copy = function_.nodes.size();
    for (const int id : region.nodes) {
      if (!copies_.contains(id)) copies_[id] = add(source_->flat.main.nodes[id]);
    }
    for (std::size_t i = first_copy; i < function_.nodes.size(); ++i) connect(function_.nodes[i]);

    for (std::size_t i = 0; i < part_->outputs.size(); ++i) {
      add({.name = output_name(i),
           .op = "Identity",
           .inputs = {inside(part_->outputs[i])},
           .attributes = {{"T", part_->spec.output_types[i]}}});
    }
    tf::Node effects{.name = effects_name, .op = "NoOp"};
    for (const int effect : part_->effects) effects.controls.push_back(copies_.at(effect));
    add(std::move(effects));
    return std::move(function_);
  }

 private:
  int add(tf::Node node) {
    function_.nodes.push_back(std::move(node));
    return static_cast<int>(function_.nodes.size()) - 1;
  }

  int add_typed(std::string name, std::string op, tf::DataType type, const tf::PartialShape& shape) {
    return add(
        {.name = std::move(name), .op = std::move(op), .attributes = {{"dtype", type}, {"shape", shape}}});
  }

  void add_input(std::size_t position) {
    const tf::Edge edge = part_->inputs[position];
    const std::optional<std::size_t> feed = input_position(*source_, edge);
    inputs_[edge] = add_typed(input_name(position), "Placeholder", part_->spec.input_types[position],
                              feed ? source_->whole.feeds[*feed].shape : std::nullopt);
  }

  void add_weight(std::size_t position, tf::Node& initializer) {
    const int id = part_->weights[position];
    const tf::DataType type = part_->spec.weight_types[position];
    const Shape& shape = weight_of(source_->flat, id)->shape();
    const int value = copies_[id] = add_typed(weight_name(position), "Placeholder", type, shape);
    if (source_->flat.main.nodes[id].op != "VarHandleOp") return;
    const int variable = copies_[id] = add_typed(variable_name(position), "VarHandleOp", type, shape);
    function_.nodes[variable].attributes["shared_name"] = variable_name(position);
    initializer.controls.push_back(add({.name = variable_name(position) + "/assign",
                                        .op = "AssignVariableOp",
                                        .inputs = {{variable, 0}, {value, 0}},
                                        .attributes = {{"dtype", type}}}));
  }

  tf::Edge inside(tf::Edge edge) const {
    const auto copy = copies_.find(edge.node);
    return copy != copies_.end() ? tf::Edge{copy->second, edge.output} : tf::Edge{inputs_.at(edge), 0};
  }

  void connect(tf::Node& node) const {
    for (tf::Edge& input : node.inputs) input = inside(input);
    std::erase_if(node.controls, [&](int control) { return !copies_.contains(control); });
    for (int& control : node.controls) control = copies_.at(control);
  }

  const Source* source_;
  const Part* part_;
  tf::Function function_;
  /// What stands for the flat graph's nodes and tensors.
  absl::flat_hash_map<int, int> copies_;
  std::map<tf::Edge, int> inputs_;
};

}  // namespace

std::vector<Part> find_parts(const FlatGraph& graph, const Segmentation& segmentation,
                             const NodeSpec& settings) {
  std::vector<Part> parts(segmentation.regions.size(), {.spec = settings});
  find_crossings(graph, segmentation, parts);
  for (std::size_t number = 0; number < parts.size(); ++number) {
    Part& part = parts[number];
    deduplicate(part.inputs);
    deduplicate(part.outputs);
    deduplicate(part.controls);
    deduplicate(part.effects);
    part.spec.name = text("{}_{:03}", engine_op, number);
    for (const tf::Edge& input : part.inputs) part.spec.input_types.push_back(graph.type_of(input));
    for (const tf::Edge& output : part.outputs) part.spec.output_types.push_back(graph.type_of(output));
    for (const int id : segmentation.regions[number].nodes) {
      if (segmentation.marks[id].role != Role::constant || weight_of(graph, id) == nullptr) continue;
      part.weights.push_back(id);
      part.spec.weight_types.push_back(graph.main.nodes[id].get<tf::DataType>("dtype"));
    }
  }
  return parts;
}

tf::Function make_subgraph(const Source& source, const Region& region, const Part& part) {
  return SubgraphMaker(source, part).make(region);
}

std::vector<Tensor> weights_of(const FlatGraph& graph, const Part& part) {
  std::vector<Tensor> weights;
  for (const int id : part.weights) weights.push_back(*weight_of(graph, id));
  return weights;
}

std::optional<std::size_t> input_position(const Source& source, tf::Edge edge) {
  if (source.flat.main.nodes[edge.node].op != tf::argument_op) return std::nullopt;
  const std::vector<tf::Port>& feeds = source.whole.feeds;
  const auto found = std::ranges::find(feeds, tensor_name(source, edge), &tf::Port::tensor);
  return found == feeds.end() ? std::nullopt : std::optional<std::size_t>(found - feeds.begin());
}

std::string tensor_name(const Source& source, tf::Edge edge) {
  const tf::Node& node = source.flat.main.nodes[edge.node];
  return node.op == tf::argument_op ? source.feeds.at(node.get<std::int64_t>("index"))
                                    : text("{}:{}", node.name, edge.output);
}

}  // namespace tfkiln::convert
