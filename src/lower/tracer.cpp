#include "lower/tracer.h"

#include <algorithm>
#include <utility>

#include "base/dtype.h"
#include "base/rethrow.h"
#include "ir/cone.h"
#include "ir/evaluate.h"
#include "lower/list.h"

namespace tfkiln::lower {
namespace {

/// How the IR sees a tensor: a complex one as pairs of reals.
ir::Type in_ir(ir::Type type) {
  if (!is_complex(type.dtype)) return type;
  type.dtype = type.dtype == DType::complex64 ? DType::float32 : DType::float64;
  type.shape.push_back(2);
  return type;
}

Tensor viewed(const Tensor& tensor, const ir::Type& type) {
  return {type.dtype, type.shape, tensor.storage()};
}

Term to_term(ir::Value value, DType dtype) { return is_complex(dtype) ? Term::complex(value) : Term(value); }

/// The node that has the value's elements: a slot serves every shape.
ir::Value source(ir::Value value) {
  while (value.node().is<ir::Reshape>()) value = value.operand(0);
  return value;
}

/// The nodes that `roots` depend on, in order. The search does not go beyond a node that `is_boundary`.
std::vector<ir::NodeId> cone(const ir::Builder& builder, std::span<const ir::Value> roots,
                             const std::function<bool(ir::NodeId)>& is_boundary) {
  std::vector<ir::NodeId> ids(roots.size());
  std::ranges::transform(roots, ids.begin(), &ir::Value::id);
  return ir::cone(std::move(ids), [&](ir::NodeId id) {
    return is_boundary(id) ? std::span<const ir::NodeId>() : builder[id].operands;
  });
}

HostFunction blaming(HostFunction function, const tf::Node& node) {
  return [function = std::move(function), subject = tf::describe(node)](std::span<const Tensor> arguments) {
    try {
      return function(arguments);
    } catch (const std::exception&) {
      rethrow_about(subject);
    }
  };
}

}  // namespace

/// A step whose graph is yet to be cut out of the builder.
struct Tracer::Draft {
  Step step;
  /// One for each of the step's outputs.
  std::vector<ir::Value> values;
  /// The nodes that the step puts in slots.
  std::unordered_map<ir::NodeId, std::shared_ptr<Slot>> stored;

  void add(ir::Value value, Product product) {
    values.push_back(value);
    step.outputs.push_back(std::move(product));
  }
};

void Tracer::begin(const tf::Node& node) {
  node_ = &node;
  builder().set_origin(node.name);
}

std::shared_ptr<Slot> Tracer::make_slot() {
  return {new Slot{next_slot_++}, [released = released_](const Slot* slot) {
            released->push_back(slot->id);
            delete slot;
          }};
}

Item Tracer::input(ir::Type type) {
  auto cell = std::make_shared<Cell>();
  cell->type = std::move(type);
  cell->slot = make_slot();
  return cell;
}

Item Tracer::hold(Tensor value) {
  auto cell = std::make_shared<Cell>();
  cell->type = {value.dtype(), value.shape()};
  cell->constant = std::move(value);
  return cell;
}

Item Tracer::hold(const Term& term) {
  if (term.object) return term.object;
  auto cell = std::make_shared<Cell>();
  cell->type = {term.dtype, term.shape};
  cell->value = term.value;
  epoch_.cells.push_back(cell);
  return cell;
}

Term Tracer::term(const Item& item) {
  const auto cell = std::dynamic_pointer_cast<Cell>(item);
  if (!cell) {
    Term opaque = Term::opaque(item);
    if (const auto* variants = dynamic_cast<const Variants*>(item.get())) opaque.shape = {variants->size()};
    return opaque;
  }
  if (cell->type.dtype == DType::string) return Term::strings(cell->type.shape, cell);
  if (!cell->value) {
    const ir::Type type = in_ir(cell->type);
    cell->value = cell->constant ? builder().constant(viewed(*cell->constant, type)) : builder().input(type);
    if (!cell->constant) epoch_.stored[cell->value.id()] = cell->slot;
    epoch_.cells.push_back(cell);
  }
  return to_term(cell->value, cell->type.dtype);
}

Term Tracer::literal(const Item& item) {
  Term known_term = term(item);
  if (!known_term.value || known_term.value.size() == 0) return known_term;
  const ir::Value input = builder().input(known_term.value.type());
  epoch_.answers.emplace(input.id(), known_term.value.tensor());
  return to_term(input, known_term.dtype);
}

Term Tracer::constant(Tensor value) { return term(hold(std::move(value))); }

bool Tracer::is_ready(ir::Value value) const {
  return value.is_known() || epoch_.stored.contains(value.id()) || epoch_.answers.contains(value.id());
}

Operand Tracer::operand(ir::Value value, ir::Type type) const {
  if (value.is_known()) return {std::move(type), no_slot, value.tensor().storage()};
  if (const auto slot = epoch_.stored.find(value.id()); slot != epoch_.stored.end()) {
    return {std::move(type), slot->second->id};
  }
  return {std::move(type), no_slot, epoch_.answers.at(value.id()).storage()};
}

Operand Tracer::operand(const Term& strings) {
  const Cell& cell = *as_cell(strings.object);
  return cell.constant ? Operand{cell.type, no_slot, cell.constant->storage()}
                       : Operand{cell.type, cell.slot->id};
}

std::vector<ir::Value> Tracer::held_values() {
  std::erase_if(epoch_.cells, [](const std::weak_ptr<Cell>& cell) { return cell.expired(); });
  std::vector<ir::Value> values;
  for (const std::weak_ptr<Cell>& cell : epoch_.cells) values.push_back(cell.lock()->value);
  return values;
}

void Tracer::store(Draft& draft, ir::Value value, Product::Use use) {
  value = source(value);
  if (is_ready(value) || draft.stored.contains(value.id())) return;
  const SlotId slot = (draft.stored[value.id()] = make_slot())->id;
  draft.add(value, {value.type(), use, slot});
}

void Tracer::add_checks(Draft& draft) {
  for (const ir::Value check : std::exchange(epoch_.checks, {})) store(draft, check, Product::Use::later);
}

/// Also stores the nodes on the way that something still to come will read, so that none is computed twice.
void Tracer::share_intermediates(Draft& draft) {
  const auto is_there = [&](ir::NodeId id) { return is_ready({builder(), id}); };
  const std::vector<ir::NodeId> computed = cone(builder(), draft.values, is_there);
  const auto is_computed = [&](ir::NodeId id) { return std::ranges::binary_search(computed, id); };
  const auto ends_search = [&](ir::NodeId id) { return is_computed(id) || is_there(id); };
  for (const ir::NodeId id : cone(builder(), held_values(), ends_search)) {
    if (is_computed(id)) store(draft, {builder(), id}, Product::Use::later);
  }
}

/// Makes the step that has the values ready, and does the pending checks.
Tracer::Draft Tracer::compute(std::span<const ir::Value> values, Product::Use use) {
  Draft draft;
  for (const ir::Value value : values) store(draft, value, use);
  add_checks(draft);
  if (!draft.values.empty()) share_intermediates(draft);
  return draft;
}

/// Cuts out the draft's graph. The nodes that it stores count as ready from here on.
ir::Graph Tracer::cut(Draft& draft) {
  const auto is_input = [&](ir::NodeId id) {
    return epoch_.stored.contains(id) || builder()[id].is<ir::Input>();
  };
  ir::Graph graph;
  const std::vector<ir::NodeId> kept = cone(builder(), draft.values, is_input);
  graph.nodes.reserve(kept.size());
  for (const ir::NodeId id : kept) {
    ir::Node& node = graph.nodes.emplace_back(builder()[id]);
    if (is_input(id)) {
      node.operation = ir::Input{static_cast<int>(graph.inputs.size())};
      node.operands.clear();
      graph.inputs.push_back(ir::position_in(kept, id));
      draft.step.inputs.push_back(operand({builder(), id}, node.type));
    }
    for (ir::NodeId& operand : node.operands) operand = ir::position_in(kept, operand);
  }
  for (const ir::Value value : draft.values) graph.outputs.push_back(ir::position_in(kept, value.id()));
  epoch_.stored.merge(draft.stored);
  return graph;
}

Outcome Tracer::perform(Step step, ir::Graph graph) {
  step.released = std::exchange(*released_, {});
  ++step_count_;
  try {
    return executor_->perform(std::move(step), std::move(graph));
  } catch (...) {
    throw ExecutionFailure{std::current_exception()};
  }
}

Tensor Tracer::read(ir::Value value) {
  Draft draft = compute({&value, 1}, Product::Use::host);
  ir::Graph graph = cut(draft);
  draft.step.action = Read{operand(source(value), value.type())};
  return *perform(std::move(draft.step), std::move(graph)).value;
}

bool Tracer::is_invariant(ir::Value value) const {
  return earlier_nodes_ + value.id() < loop_start && value.size() == 1 && !is_float(value.dtype());
}

/// Whether a few small operations give the value from what is known and from the loop's invariants.
bool Tracer::can_deduce(ir::Value value, int& budget) const {
  constexpr std::int64_t most_elements = 64;
  if (value.is_known() || epoch_.answers.contains(value.id()) || is_invariant(value)) return true;
  if (--budget < 0 || value.size() > most_elements || value.node().is<ir::Input>()) return false;
  for (std::size_t i = 0; i < value.node().operands.size(); ++i) {
    if (!can_deduce(value.operand(i), budget)) return false;
  }
  return true;
}

Tensor Tracer::deduce(ir::Value value) {
  if (value.is_known()) return value.tensor();
  if (!epoch_.answers.contains(value.id())) {
    int budget = 32;
    std::vector<Tensor> operands;
    const bool is_read = is_invariant(value) || !can_deduce(value, budget);
    for (std::size_t i = 0; !is_read && i < value.node().operands.size(); ++i) {
      operands.push_back(deduce(value.operand(i)));
    }
    Tensor answer = is_read ? read(value) : ir::evaluate(value.node(), operands);
    epoch_.answers.emplace(value.id(), std::move(answer));
  }
  return epoch_.answers.at(value.id());
}

Tensor Tracer::known(const Term& term) {
  if (term.is_opaque()) fail<InputError>("a resource or a list stands where a tensor is needed");
  if (term.value) return viewed(deduce(term.value), {term.dtype, term.shape});
  Cell& strings = *as_cell(term.object);
  if (!strings.constant) strings.constant = perform({.action = Read{operand(term)}}, {}).value;
  return *strings.constant;
}

std::vector<Term> Tracer::host(HostFunction function, std::vector<Term> arguments, Effect effect) {
  std::vector<ir::Value> values;
  bool is_constant = effect == Effect::pure;
  for (const Term& argument : arguments) {
    if (argument.is_opaque()) fail<InputError>("a resource or a list stands where a tensor is needed");
    if (argument.value) values.push_back(argument.value);
    is_constant &= argument.value ? argument.value.is_known() : as_cell(argument.object)->is_known();
  }
  std::vector<Term> results;
  if (is_constant) {
    std::vector<Tensor> tensors(arguments.size());
    std::ranges::transform(arguments, tensors.begin(), [&](const Term& argument) { return known(argument); });
    for (Tensor& result : function(tensors)) results.push_back(constant(std::move(result)));
    return results;
  }

  Draft draft = compute(values, Product::Use::host);
  ir::Graph graph = cut(draft);
  HostCall call{blaming(std::move(function), *node_), {}, next_slot_, node_->name, node_->op, effect};
  for (const Term& argument : arguments) {
    call.arguments.push_back(argument.value
                                 ? operand(source(argument.value), {argument.dtype, argument.shape})
                                 : operand(argument));
  }
  draft.step.action = std::move(call);
  ++host_call_count_;
  for (ir::Type& type : perform(std::move(draft.step), std::move(graph)).types) {
    const Item result = input(std::move(type));
    as_cell(result)->slot->from_host = true;
    results.push_back(term(result));
  }
  return results;
}

void Tracer::keep(ir::Value value) {
  if (!value.is_known()) epoch_.checks.push_back(value);
}

std::shared_ptr<Object> Tracer::shared(const std::string& name,
                                       const std::function<std::shared_ptr<Object>()>& make) {
  return model_->shared(name, make);
}

std::string_view Tracer::asset(std::string_view filename) {
  const auto found = model_->graph().assets.find(filename);
  if (found == model_->graph().assets.end()) {
    fail<UnsupportedError>("it reads the file \"{}\", which is not one of the model's assets", filename);
  }
  return found->second;
}

void Tracer::restart() {
  Draft draft = compute(held_values(), Product::Use::later);
  if (!draft.values.empty()) {
    ir::Graph graph = cut(draft);
    perform(std::move(draft.step), std::move(graph));
  }
  for (const std::weak_ptr<Cell>& held : epoch_.cells) {
    Cell& cell = *held.lock();
    const ir::Value value = source(std::exchange(cell.value, {}));
    if (cell.constant) continue;
    if (value.is_known() || epoch_.answers.contains(value.id())) {
      cell.constant = viewed(deduce(value), cell.type);
    } else {
      cell.slot = epoch_.stored.at(value.id());
    }
  }
  earlier_nodes_ = node_count();
  epoch_ = {};
}

void Tracer::finish(std::span<const Item> results) {
  Draft draft;
  Finish finish;
  for (const Item& result : results) {
    const Term tensor = term(result);
    const std::size_t position = finish.result_types.size();
    const ir::Type& type = finish.result_types.emplace_back(tensor.dtype, tensor.shape);
    const auto slot = tensor.value ? epoch_.stored.find(source(tensor.value).id()) : epoch_.stored.end();
    if (!tensor.value) {
      finish.results[position] = operand(tensor);
    } else if (slot != epoch_.stored.end() && slot->second->from_host) {
      finish.results[position] = {type, slot->second->id};
    } else {
      draft.add(tensor.value, {type, Product::Use::result, static_cast<SlotId>(position)});
    }
  }
  for (const auto& [name, item] : written) {
    const Cell& cell = *as_cell(item);
    if (cell.is_known()) {
      finish.variables[name] = {cell.type, no_slot, known(term(item)).storage()};
    } else if (cell.type.dtype == DType::string) {
      finish.variables[name] = operand(term(item));
    } else {
      finish.variables[name] = {cell.type, next_slot_};
      draft.add(term(item).value, {cell.type, Product::Use::variable, next_slot_++});
    }
  }
  add_checks(draft);
  ir::Graph graph = cut(draft);
  draft.step.action = std::move(finish);
  perform(std::move(draft.step), std::move(graph));
}

std::vector<Term> lower_as(std::string_view op, const tf::Node& node, std::vector<Term> operands,
                           Stage& stage) {
  const Op* row = find_op(op);
  if (row == nullptr) fail<UnsupportedError>("it needs the op {}, which is not supported", op);
  return lower_node(*row, node, std::move(operands), stage);
}

}  // namespace tfkiln::lower
