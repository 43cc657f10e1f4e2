#include <array>

#include "base/text.h"
#include "lower/families.h"
#include "lower/walker.h"

// The ops that hold a graph together: constants, run-time checks, and what conditions pass around.

namespace tfkiln::lower {
namespace {

void nothing(Context& /*c*/) {}

void constant(Context& c) {
  const auto found = c.node().attributes.find("value");
  if (found != c.node().attributes.end() && std::holds_alternative<tf::DataType>(found->second)) {
    fail<UnsupportedError>("a constant of {} is not supported",
                           tf::to_string(std::get<tf::DataType>(found->second)));
  }
  c.give(c.stage().constant(c.node().get<Tensor>("value")));
}

void unfed(Context& /*c*/) {
  fail<ModelError>("the outputs need this placeholder, but the signature does not feed it");
}

/// The message is made of the data that are constant strings.
void assertion(Context& c) {
  std::string message = "assertion failed:";
  for (int i = 1; i < c.count(); ++i) {
    const Cell* cell = as_cell(c.term(i).object);
    if (cell == nullptr || !cell->is_known()) continue;
    for (const std::string& words : cell->constant->values<std::string>()) message += " " + words;
  }
  const ir::Value guard = Tracer::of(c).guard;
  c.check(guard ? c[0] | ~guard : c[0], message);
}

void to_bool(Context& c) {
  if (!c.term(0).shape.empty()) {
    c.give(c.builder().scalar(DType::boolean, element_count(c.term(0).shape) > 0));
  } else if (c.term(0).value) {
    c.give(ir::not_equal(c[0], 0));
  } else {
    c.give(c.builder().scalar(DType::boolean, is_true(c.known(0))));
  }
}

/// Stands for something that is never used: a lock, since a run that writes state runs alone, or the output
/// that only a condition's other branch has.
void placeholder_object(Context& c) { c.give(Term::opaque(std::make_shared<Object>())); }

void fake_parameter(Context& c) {
  const std::optional<DType> dtype = tf::to_dtype(c.node().get<tf::DataType>("dtype"));
  if (!dtype) return placeholder_object(c);
  Shape shape = c.shape("shape").value_or(Shape{});
  for (std::int64_t& extent : shape) extent = std::max<std::int64_t>(extent, 0);
  c.give(c.stage().constant(Tensor::zeros(*dtype, shape)));
}

struct Optional : Object {
  std::optional<Items> components;
};

void make_optional(Context& c) {
  auto optional = std::make_shared<Optional>();
  if (c.op().name != "OptionalNone") optional->components.emplace();
  for (const Term& component : c.terms()) optional->components->push_back(Tracer::of(c).hold(component));
  c.give(Term::opaque(optional));
}

void has_value(Context& c) {
  c.give(c.builder().scalar(DType::boolean, c.object<Optional>(0)->components.has_value()));
}

void get_value(Context& c) {
  const auto optional = c.object<Optional>(0);
  if (!optional->components) c.reject(0, "has no value");
  for (const Item& component : *optional->components) c.give(Tracer::of(c).term(component));
}

constexpr auto ops = std::to_array<Op>({
    {"Const", "", dtypes::all, constant},
    {"HostConst", "", dtypes::all, constant},
    {"Placeholder", "", dtypes::all, unfed},
    {"PlaceholderV2", "", dtypes::all, unfed},
    {"NoOp", "", dtypes::all, nothing},
    {"ControlTrigger", "", dtypes::all, nothing},
    {.name = "PrintV2", .lower = nothing, .limits = "Prints nothing."},
    {.name = "Assert",
     .operands = "condition, data...",
     .dtypes = dtypes::booleans,
     .lower = assertion,
     .limits = "The message has only the data that are constant strings."},
    {"ToBool", "input:either", dtypes::reals | dtypes::booleans | dtypes::strings, to_bool},
    {"FakeParam", "", dtypes::all, fake_parameter},
    {"MutexV2", "", dtypes::all, placeholder_object},
    {"MutexLock", "mutex:resource", dtypes::all, placeholder_object},
    {"ConsumeMutexLock", "lock:resource", dtypes::all, nothing},
    {"OptionalNone", "", dtypes::all, make_optional},
    {"OptionalFromValue", "components...", dtypes::all, make_optional},
    {"OptionalHasValue", "optional:resource", dtypes::all, has_value},
    {"OptionalGetValue", "optional:resource", dtypes::all, get_value},
});

}  // namespace

Family structure_ops() { return ops; }

}  // namespace tfkiln::lower
