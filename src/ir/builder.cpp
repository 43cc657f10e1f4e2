#include "ir/builder.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "base/text.h"
#include "ir/algebra.h"
#include "ir/cone.h"
#include "ir/evaluate.h"
#include "ir/identity.h"
#include "ir/verify.h"

namespace tfkiln::ir {
namespace {

/// A known node is folded if it has at most this many elements, or `max_growth` times its constant operands'.
constexpr std::int64_t always_folded = 1 << 16;
constexpr std::int64_t max_growth = 4;

bool should_fold(const Node& node, std::span<const Value> operands) {
  if (node.is<Broadcast>() || !std::ranges::all_of(operands, &Value::is_known)) return false;
  std::int64_t stored = 0;
  for (const Value operand : operands) {
    if (operand.size() == 0) return true;
    if (operand.node().is<Constant>()) stored += operand.size();
  }
  return node.type.size() <= std::max(always_folded, max_growth * stored);
}

/// Whether to fold by evaluating at once: where that is quick, or may fail.
bool folds_at_once(const Node& node, std::span<const Value> operands) {
  if (node.is<Gather>() && !node.as<Gather>()->range_error.empty()) return true;
  const bool reads_a_part = node.is<Slice>() || node.is<Gather>();
  return node.type.size() <= Constant::small_size && std::ranges::all_of(operands, [&](Value operand) {
           const auto* constant = operand.node().as<Constant>();
           return operand.size() <= Constant::small_size ||
                  (reads_a_part && constant != nullptr && !constant->is_deferred());
         });
}

/// The one output of a graph that has no inputs.
Constant as_constant(Graph graph) {
  std::vector<Constant> sources;
  std::string recipe;
  for (NodeId id = 0; Node& node : graph.nodes) {
    if (const auto* constant = node.as<Constant>()) {
      sources.push_back(*constant);
      node.operation = Input{static_cast<int>(graph.inputs.size())};
      graph.inputs.push_back(id);
    }
    append_identity(recipe, node);
    ++id;
  }
  Type type = graph[graph.outputs.front()].type;
  return Constant::derive(
      std::move(type), std::move(recipe), std::move(sources),
      [graph = std::move(graph)](std::span<const Tensor> values) { return evaluate(graph, values).front(); });
}

}  // namespace

struct Builder::State {
  /// A deque, so that references to nodes last.
  std::deque<Node> nodes;
  std::vector<bool> known;
  std::vector<NodeId> inputs;
  NodeIndex ids;
  std::string origin;
  /// Only kept for its memory.
  std::vector<const Type*> operand_types;

  NodeId add(Node node) {
    NodeId& found = ids[node];
    if (found < 0) {
      found = static_cast<NodeId>(nodes.size());
      known.push_back(!node.is<Input>() &&
                      std::ranges::all_of(node.operands, [&](NodeId id) { return known[id]; }));
      node.origin = origin;
      nodes.push_back(std::move(node));
    }
    return found;
  }

  /// The graph of these inputs and of what the outputs need.
  Graph extract(const std::vector<NodeId>& kept_inputs, const std::vector<NodeId>& outputs) const {
    std::vector<NodeId> roots = outputs;
    roots.insert(roots.end(), kept_inputs.begin(), kept_inputs.end());
    const std::vector<NodeId> kept = cone(roots, [this](NodeId id) { return std::span(nodes[id].operands); });
    const auto renumber = [&](std::vector<NodeId>& list) {
      for (NodeId& id : list) id = position_in(kept, id);
    };
    Graph graph{.inputs = kept_inputs, .outputs = outputs};
    graph.nodes.reserve(kept.size() + 1);
    for (const NodeId id : kept) renumber(graph.nodes.emplace_back(nodes[id]).operands);
    renumber(graph.inputs);
    renumber(graph.outputs);
    return graph;
  }

  /// The value of a node whose operands are all known.
  Constant fold(const Node& node, std::span<const Value> operands) const {
    if (const auto* whole = node.is<Reshape>() ? operands[0].node().as<Constant>() : nullptr)
      return whole->reshaped(node.type.shape);
    if (folds_at_once(node, operands)) {
      std::vector<Tensor> values(operands.size());
      std::ranges::transform(operands, values.begin(), &Value::tensor);
      return Constant(evaluate(node, values));
    }
    Graph graph = extract({}, node.operands);
    const auto last = static_cast<NodeId>(graph.nodes.size());
    graph.nodes.emplace_back(node).operands = std::exchange(graph.outputs, {last});
    return as_constant(std::move(graph));
  }
};

const Node& Value::node() const { return (*builder_)[id_]; }

std::int64_t Value::extent(std::int64_t axis) const {
  if (axis < -rank() || axis >= rank())
    fail<InputError>("a tensor of shape {} has no axis {}", tfkiln::to_string(shape()), axis);
  return shape()[axis < 0 ? axis + rank() : axis];
}

const Tensor* Value::constant() const {
  const auto* constant = node().as<Constant>();
  return constant != nullptr ? &constant->value() : nullptr;
}

bool Value::is_known() const { return builder_->state_->known[id_]; }

Tensor Value::tensor() const {
  if (const Tensor* value = constant()) return *value;
  if (!is_known()) fail("the value of %{} depends on an input", id_);
  return evaluate(builder_->state_->extract({}, {id_}), {}).front();
}

std::optional<double> Value::splat() const {
  if (node().is<Broadcast>()) return operand(0).splat();
  if (size() != 1 || constant() == nullptr) return std::nullopt;
  return cast(*constant(), DType::float64).values<double>().front();
}

Builder::Builder() : state_(std::make_unique<State>()) {}
Builder::~Builder() = default;

void Builder::set_origin(std::string origin) { state_->origin = std::move(origin); }

const Node& Builder::operator[](NodeId id) const { return state_->nodes[id]; }

NodeId Builder::size() const { return static_cast<NodeId>(state_->nodes.size()); }

Value Builder::input(Type type) {
  Node node{.operation = Input{static_cast<int>(state_->inputs.size())}, .type = std::move(type)};
  infer(node.operation, {}, node.type);
  return {*this, state_->inputs.emplace_back(state_->add(std::move(node)))};
}

Value Builder::constant(Tensor value) { return constant(Constant(std::move(value))); }

Value Builder::constant(Constant value) { return make(std::move(value), {}, {}); }

Value Builder::fold(Value known) {
  if (!known.is_known()) fail("the value of %{} depends on an input", known.id());
  return known.node().is<Constant>() ? known : constant(as_constant(state_->extract({}, {known.id()})));
}

Value Builder::scalar(DType dtype, Number value) {
  return constant(cast(value.integer ? Tensor::copy_of(DType::int64, {}, &*value.integer)
                                     : Tensor::copy_of(DType::float64, {}, &value.real),
                       dtype));
}

Value Builder::full(DType dtype, const Shape& shape, Number value) {
  return broadcast(scalar(dtype, value), shape);
}

Value Builder::integers(std::span<const std::int64_t> values, DType dtype) {
  return constant(cast(Tensor::copy_of(DType::int64, {std::ssize(values)}, values.data()), dtype));
}

Value Builder::reals(std::span<const double> values, DType dtype) {
  return constant(cast(Tensor::copy_of(DType::float64, {std::ssize(values)}, values.data()), dtype));
}

Value Builder::iota(DType dtype, std::int64_t count) { return make(Iota{}, {}, {dtype, {count}}); }

Value Builder::make(Operation operation, std::span<const Value> operands, Type type) {
  Node node{.operation = std::move(operation), .type = std::move(type)};
  std::vector<const Type*>& types = state_->operand_types;
  types.clear();
  node.operands.reserve(operands.size());
  for (const Value operand : operands) {
    if (!operand || &operand.builder() != this) fail("an operand is not a value of this graph");
    node.operands.push_back(operand.id());
    types.push_back(&operand.type());
  }
  node.type = infer(node.operation, types, node.type);
  if (node.is<Input>()) return input(node.type);
  if (node.is<Constant>()) return {*this, state_->add(std::move(node))};
  if (node.type.size() == 0) return constant(Tensor(node.type.dtype, node.type.shape));
  if (const Value simpler = simpler_form(node.operation, operands, node.type)) return simpler;
  if (!should_fold(node, operands)) return {*this, state_->add(std::move(node))};

  // A loop that is unrolled asks for the same fold of its weights again and again.
  if (const NodeId folded = state_->ids[node]; folded >= 0) return {*this, folded};
  const Value result = constant(state_->fold(node, operands));
  state_->ids[node] = result.id();
  return result;
}

Value Builder::emit(const Node& node, std::span<const Value> operands) {
  state_->origin = node.origin;
  return make(node.operation, operands, node.type);
}

Graph Builder::finish(std::span<const Value> outputs) const {
  std::vector<NodeId> ids(outputs.size());
  std::ranges::transform(outputs, ids.begin(), &Value::id);
  return state_->extract(state_->inputs, ids);
}

}  // namespace tfkiln::ir
