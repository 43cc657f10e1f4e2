#include "lower/variables.h"

#include <array>
#include <utility>

#include "lower/ops/index.h"
#include "tf/rewrite.h"

namespace tfkiln::lower {
namespace {

/// Null if the variable has no value.
Item find_value(Tracer& tracer, const std::string& name) {
  if (const auto written = tracer.written.find(name); written != tracer.written.end()) return written->second;
  Item& value = tracer.unwritten[name];
  const auto initial = tracer.model().initial_values.find(name);
  if (!value && initial != tracer.model().initial_values.end()) value = Tracer::hold(initial->second);
  return value;
}

Term current(const Context& c) {
  Tracer& tracer = Tracer::of(c);
  return tracer.term(read_variable(tracer, *c.object<Variable>(0)));
}

/// An op on a reference gives that reference.
void assign(Context& c, const Term& value) {
  const auto variable = c.object<Variable>(0);
  if (value.is_opaque()) fail<UnsupportedError>("a variable cannot hold a resource or a list");
  Tracer::of(c).written[variable->name] = Tracer::of(c).hold(value);
  if (variable->is_reference) c.give(c.term(0));
}

/// The node as an `op` of the variable's value and of its other operands.
std::vector<Term> on_value(const Context& c, std::string_view op, std::vector<Term> more = {}) {
  std::vector<Term> operands = c.terms();
  operands[0] = current(c);
  operands.insert(operands.end(), more.begin(), more.end());
  return lower_as(op, c.node(), std::move(operands), c.stage());
}

void declare(Context& c) {
  auto variable = std::make_shared<Variable>();
  variable->name = tf::resource_name(c.node());
  variable->is_reference = c.node().op != "VarHandleOp";
  c.give(Term::opaque(variable));
}

void read(Context& c) { c.give(current(c)); }

void destroy(Context& c) {
  read(c);
  Tracer::of(c).written.erase(c.object<Variable>(0)->name);
}

void is_initialized(Context& c) {
  c.give(
      c.builder().scalar(DType::boolean, find_value(Tracer::of(c), c.object<Variable>(0)->name) != nullptr));
}

void require_shape_of(const Context& c, const Shape& shape) {
  if (c.term(1).shape != shape) {
    c.reject(1,
             text("has the shape {}, but the variable has {}", to_string(c.term(1).shape), to_string(shape)));
  }
}

void overwrite(Context& c) {
  const Cell* old = as_cell(find_value(Tracer::of(c), c.object<Variable>(0)->name));
  if (old != nullptr && c.flag("validate_shape")) require_shape_of(c, old->type.shape);
  assign(c, c.term(1));
}

void accumulate(Context& c) {
  require_shape_of(c, current(c).shape);
  assign(c, on_value(c, c.op().name.starts_with("AssignAdd") ? "AddV2" : "Sub")[0]);
}

void count_up(Context& c) {
  const Value count = current(c).value;
  if (!count) c.reject(0, "must hold a number");
  c.check(count < c.integer("limit"), "the count has reached its limit");
  c.give(count);
  assign(c, count + 1);
}

void gather(Context& c) {
  c.give(on_value(c, "GatherV2", {c.builder().scalar(DType::int32, c.integer("batch_dims"))})[0]);
}

Value current_reals(const Context& c) {
  const Term value = current(c);
  if (!value.value || is_complex(value.dtype)) fail<UnsupportedError>("the variable must hold real numbers");
  return value.value;
}

template <ScalarOp combine>
void scatter(Context& c) {
  const Value base = current_reals(c);
  require(base.rank() > 0, "the variable is a scalar");
  const Value updates = c[2].rank() == 0 ? broadcast(c[2], joined({c[1].shape(), extents(base, 1)})) : c[2];
  if constexpr (combine == ScalarOp::sub) {
    assign(c, scatter_rows(c, base, c[1], -updates, ScalarOp::add));
  } else if constexpr (combine == ScalarOp::div) {
    const Value ones = c.builder().full(base.dtype(), base.shape(), 1);
    assign(c, base / scatter_rows(c, ones, c[1], updates, ScalarOp::mul));
  } else {
    assign(c, scatter_rows(c, base, c[1], updates, combine));
  }
}

void scatter_at_coordinates(Context& c) {
  const std::string_view name = c.op().name;
  assign(c, on_value(c, text("TensorScatter{}", name.substr(name.find("Nd") + 2)))[0]);
}

void assign_slice(Context& c) { assign(c, on_value(c, "TensorStridedSliceUpdate")[0]); }

constexpr std::string_view handle = "variable:resource";
constexpr std::string_view with_value = "variable:resource, *value";
constexpr std::string_view with_updates = "variable:resource, indices, *updates";
constexpr std::string_view with_slice =
    "variable:resource, begin:constant, end:constant, strides:constant, *value";

constexpr auto ops = std::to_array<Op>({
    {"VarHandleOp", "", dtypes::all, declare},
    {"Variable", "", dtypes::all, declare},
    {"VariableV2", "", dtypes::all, declare},
    {"TemporaryVariable", "", dtypes::all, declare},
    {"DestroyTemporaryVariable", handle, dtypes::all, destroy},
    {"ReadVariableOp", handle, dtypes::all, read},
    {"DisableCopyOnRead", handle, dtypes::all, [](Context&) {}},
    {"VariableShape", handle, dtypes::all, [](Context& c) { c.give(on_value(c, "Shape")[0]); }},
    {"VarIsInitializedOp", handle, dtypes::all, is_initialized},
    {"IsVariableInitialized", handle, dtypes::all, is_initialized},
    {"ResourceGather", "variable:resource, *indices", dtypes::indices, gather, "batch_dims=0"},
    {"ResourceGatherNd", "variable:resource, *indices", dtypes::indices,
     [](Context& c) { c.give(on_value(c, "GatherNd")[0]); }},
    {"Assign", with_value, dtypes::all, overwrite, "validate_shape=true"},
    {"AssignVariableOp", with_value, dtypes::all, overwrite, "validate_shape=false"},
    {"AssignAdd", with_value, dtypes::numbers, accumulate},
    {"AssignAddVariableOp", with_value, dtypes::numbers, accumulate},
    {"AssignSub", with_value, dtypes::numbers, accumulate},
    {"AssignSubVariableOp", with_value, dtypes::numbers, accumulate},
    {"CountUpTo", handle, dtypes::all, count_up},
    {"ResourceCountUpTo", handle, dtypes::all, count_up},
    {"StridedSliceAssign", with_slice, dtypes::all, assign_slice},
    {"ResourceStridedSliceAssign", with_slice, dtypes::all, assign_slice},
    {"ScatterUpdate", with_updates, dtypes::reals | dtypes::booleans, scatter<ScalarOp::select>},
    {"ResourceScatterUpdate", with_updates, dtypes::reals | dtypes::booleans, scatter<ScalarOp::select>},
    {"ScatterAdd", with_updates, dtypes::reals, scatter<ScalarOp::add>},
    {"ResourceScatterAdd", with_updates, dtypes::reals, scatter<ScalarOp::add>},
    {"ScatterSub", with_updates, dtypes::reals, scatter<ScalarOp::sub>},
    {"ResourceScatterSub", with_updates, dtypes::reals, scatter<ScalarOp::sub>},
    {"ScatterMul", with_updates, dtypes::reals, scatter<ScalarOp::mul>},
    {"ResourceScatterMul", with_updates, dtypes::reals, scatter<ScalarOp::mul>},
    {"ScatterDiv", with_updates, dtypes::reals, scatter<ScalarOp::div>},
    {"ResourceScatterDiv", with_updates, dtypes::reals, scatter<ScalarOp::div>},
    {"ScatterMin", with_updates, dtypes::reals, scatter<ScalarOp::min>},
    {"ResourceScatterMin", with_updates, dtypes::reals, scatter<ScalarOp::min>},
    {"ScatterMax", with_updates, dtypes::reals, scatter<ScalarOp::max>},
    {"ResourceScatterMax", with_updates, dtypes::reals, scatter<ScalarOp::max>},
    {"ScatterNdUpdate", with_updates, dtypes::all, scatter_at_coordinates},
    {"ResourceScatterNdUpdate", with_updates, dtypes::all, scatter_at_coordinates},
    {"ScatterNdAdd", with_updates, dtypes::numbers, scatter_at_coordinates},
    {"ResourceScatterNdAdd", with_updates, dtypes::numbers, scatter_at_coordinates},
    {"ScatterNdSub", with_updates, dtypes::numbers, scatter_at_coordinates},
    {"ResourceScatterNdSub", with_updates, dtypes::numbers, scatter_at_coordinates},
    {"ScatterNdMin", with_updates, dtypes::reals, scatter_at_coordinates},
    {"ResourceScatterNdMin", with_updates, dtypes::reals, scatter_at_coordinates},
    {"ScatterNdMax", with_updates, dtypes::reals, scatter_at_coordinates},
    {"ResourceScatterNdMax", with_updates, dtypes::reals, scatter_at_coordinates},
});

}  // namespace

Family variable_ops() { return ops; }

Item read_variable(Tracer& tracer, const Variable& variable) {
  if (Item value = find_value(tracer, variable.name)) return value;
  fail<ModelError>(
      "the variable \"{}\" has no value; a GraphDef must be frozen, and a SavedModel must restore it",
      variable.name);
}

bool takes_reference(std::string_view op) {
  return tf::writes_variable(op) || op == "IsVariableInitialized" || op == "DestroyTemporaryVariable";
}

}  // namespace tfkiln::lower
