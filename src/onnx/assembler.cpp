#include "onnx/assembler.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "ir/evaluate.h"
#include "passes/access.h"

namespace tfkiln::onnx {
namespace {

/// Without its axes of extent 1, which can move at no cost.
ir::Axes essential(ir::Axes order, const Shape& shape) {
  std::erase_if(order, [&](std::int64_t axis) { return shape[axis] == 1; });
  return order;
}

}  // namespace

ir::Axes natural_order(int rank) {
  ir::Axes order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

ir::Axes permuted(const ir::Axes& values, const ir::Axes& order) {
  ir::Axes result;
  for (const std::int64_t axis : order) result.push_back(values[axis]);
  return result;
}

Assembler::Assembler(const ir::Graph& graph, const std::vector<std::string>& inputs,
                     std::vector<std::string> outputs)
    : graph_(&graph),
      readers_(passes::count_readers(graph)),
      held_(graph.nodes.size()),
      names_(inputs.begin(), inputs.end()) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const ir::Type& type = graph[graph.inputs[i]].type;
    model_.inputs.push_back({inputs[i], type.dtype, type.shape});
    hold(graph.inputs[i], {inputs[i], natural_order(type.rank())});
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    while (!names_.insert(outputs[i]).second) outputs[i] += "_output";
    const ir::Type& type = graph[graph.outputs[i]].type;
    model_.outputs.push_back({outputs[i], type.dtype, type.shape});
  }
}

ir::Axes Assembler::order_of(ir::NodeId id) const {
  return held_[id].name.empty() ? natural_order((*this)[id].type.rank()) : held_[id].order;
}

ir::Axes Assembler::shared_order(const std::vector<ir::NodeId>& ids) const {
  // Among equals, a value that has been reordered is most likely on its way to another convolution.
  const auto weight = [&](ir::NodeId id) {
    const ir::Node& node = (*this)[id];
    return std::pair(node.is<ir::Constant>() ? -1 : node.type.size(), !std::ranges::is_sorted(order_of(id)));
  };
  return order_of(std::ranges::max(ids, {}, weight));
}

std::string Assembler::reordered(ir::NodeId id, const ir::Axes& order) {
  const ir::Type& type = (*this)[id].type;
  const ir::Type wanted{type.dtype, permuted(type.shape, order)};
  const bool keeps_its_elements = essential(order_of(id), type.shape) == essential(order, type.shape);
  if (const auto* known = (*this)[id].as<ir::Constant>()) {
    const Tensor elements = known->read();
    if (keeps_its_elements || type.size() == 0) return constant(elements.reshaped(wanted.shape));
    return constant(ir::evaluate({.operation = ir::Transpose{order}, .type = wanted}, {&elements, 1}));
  }
  const Held& value = held_[id];
  if (value.order == order) return value.name;
  if (keeps_its_elements) return add("Reshape", {value.name, extents(wanted.shape)});
  ir::Axes moves;
  for (const std::int64_t axis : order)
    moves.push_back(std::ranges::find(value.order, axis) - value.order.begin());
  return add("Transpose", {value.name}, {{"perm", moves}});
}

std::string Assembler::read(ir::NodeId id, const ir::Axes& order) {
  std::string& name = copies_[{id, order}];
  if (name.empty()) name = reordered(id, order);
  return name;
}

std::string Assembler::reshaped(ir::NodeId id, const Shape& shape) {
  const bool is_in_order = std::ranges::is_sorted(essential(order_of(id), (*this)[id].type.shape));
  return add("Reshape", {is_in_order ? read(id, order_of(id)) : read(id), extents(shape)});
}

std::string Assembler::fresh_name(std::string_view role) {
  const std::string stem = text("{}/{}", (*this)[current_].origin, role);
  for (;;) {
    const int count = name_counts_[stem]++;
    std::string name = count == 0 ? stem : text("{}_{}", stem, count);
    if (names_.insert(name).second) return name;
  }
}

std::string Assembler::add(std::string op, std::vector<std::string> inputs, Attributes attributes,
                           int results) {
  Node node{std::move(op), std::move(inputs), {}, std::move(attributes)};
  while (std::ssize(node.outputs) < results) node.outputs.push_back(fresh_name(node.op));
  return model_.nodes.emplace_back(std::move(node)).outputs.back();
}

std::string Assembler::constant(Tensor value) {
  return model_.initializers.emplace(fresh_name("constant"), Initializer{std::move(value)}).first->first;
}

std::string Assembler::extents(const ir::Axes& values) {
  const Initializer vector{Tensor::copy_of(DType::int64, {std::ssize(values)}, values.data()), true};
  return model_.initializers.emplace(fresh_name("extents"), vector).first->first;
}

std::string Assembler::extent(std::int64_t value) {
  const Initializer scalar{Tensor::copy_of(DType::int64, {}, &value), true};
  return model_.initializers.emplace(fresh_name("extent"), scalar).first->first;
}

Model Assembler::finish() {
  for (std::size_t i = 0; i < model_.outputs.size(); ++i) {
    begin(graph_->outputs[i]);
    std::string result = read(graph_->outputs[i]);
    model_.nodes.push_back({"Identity", {std::move(result)}, {model_.outputs[i].name}});
  }
  prune(model_);
  return std::move(model_);
}

}  // namespace tfkiln::onnx
