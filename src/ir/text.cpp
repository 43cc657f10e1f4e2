#include "ir/text.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <random>
#include <utility>

#include "base/dtype.h"
#include "ir/evaluate.h"
#include "ir/fields.h"
#include "ir/verify.h"

namespace tfkiln::ir {
namespace {

constexpr std::array<std::string_view, std::variant_size_v<Operation>> kind_names{
    "input", "constant", "iota",   "map",    "reshape", "transpose", "broadcast",
    "slice", "pad",      "concat", "gather", "scatter", "reduce",    "arg_reduce",
    "scan",  "top_k",    "pool",   "dot",    "conv",    "attention"};

constexpr std::int64_t max_printed_elements = 16;

std::string spell(const Axes& axes) { return join(axes, ","); }
std::string spell(const std::string& message) { return '"' + message + '"'; }
std::string spell(ScalarOp op) { return std::string(to_string(op)); }
template <class Scalar>
std::string spell(Scalar value) {
  return text("{}", value);
}

bool has_fractions(DType dtype) { return is_float(dtype) || dtype == DType::float8; }

std::string spell_elements(const Constant& constant) {
  if (constant.type().size() > max_printed_elements) return "...";
  const Tensor& tensor = constant.value();
  if (tensor.dtype() == DType::float64) return join(tensor.values<double>(), ",");
  if (tensor.dtype() == DType::uint64) return join(tensor.values<std::uint64_t>(), ",");
  if (has_fractions(tensor.dtype())) return join(cast(tensor, DType::float32).values<float>(), ",");
  return join(cast(tensor, DType::int64).values<std::int64_t>(), ",");
}

std::string spell_references(const std::vector<NodeId>& ids) {
  return ids.empty() ? "" : "%" + join(ids, ", %");
}

std::string spell_node(const Node& node) {
  std::string line(kind_name(node.operation));
  if (!node.operands.empty()) line += "(" + spell_references(node.operands) + ")";
  line += " " + to_string(node.type);
  if (const auto* constant = node.as<Constant>()) line += " {" + spell_elements(*constant) + "}";
  for_each_field(node.operation, [&](std::string_view name, const auto& field) {
    if (const std::string value = spell(field); value != "\"\"") line += text(" {}={}", name, value);
  });
  return line;
}

template <std::size_t... Index>
std::array<Operation, sizeof...(Index)> blank_operations(std::index_sequence<Index...> /*kinds*/) {
  return {Operation(std::in_place_index<Index>)...};
}

/// Values in [-1, 1] for floats, and from 0 to 7 otherwise.
Tensor pseudo_random(const Type& type, std::size_t seed) {
  std::mt19937 generator(seed);
  const Tensor values(DType::float32, type.shape);
  for (float& value : values.values<float>()) {
    const auto draw = static_cast<float>(generator() % 2001);
    value = has_fractions(type.dtype) ? draw / 1000 - 1 : draw / 251;
  }
  return cast(values, type.dtype);
}

class Parser {
 public:
  Graph parse(std::string_view source) {
    for (int number = 1; !source.empty(); ++number) {
      rest_ = source.substr(0, source.find('\n'));
      source.remove_prefix(std::min(source.size(), rest_.size() + 1));
      try {
        read_line();
      } catch (const Error& error) {
        fail("IR text, line {}: {}", number, error.what());
      }
    }
    verify(graph_);
    return std::move(graph_);
  }

 private:
  bool at_end() {
    rest_.remove_prefix(std::min(rest_.size(), rest_.find_first_not_of(" \t\r")));
    return rest_.empty();
  }

  bool accept(std::string_view token) {
    if (at_end() || !rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail("expected '{}' at '{}'", token, rest_);
  }

  std::string_view take_until(std::string_view stops) {
    const std::string_view taken = rest_.substr(0, rest_.find_first_of(stops));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view word() {
    if (at_end()) fail("the line ends too soon");
    return take_until(" \t\r=(),[]{}");
  }

  template <class Scalar>
  void read(Scalar& value) {
    const std::string_view digits = word();
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
    if (error != std::errc{} || end != digits.end()) fail("'{}' is not a number", digits);
  }

  template <class Scalar>
  void read(std::vector<Scalar>& values) {
    if (rest_.empty() || std::string_view(" ]}").find(rest_.front()) != std::string_view::npos) return;
    read(values.emplace_back());
    while (accept(",")) read(values.emplace_back());
  }

  void read(bool& value) { value = word() == "true"; }

  void read(std::string& message) {
    expect("\"");
    message = take_until("\"");
    expect("\"");
  }

  void read(ScalarOp& op) { op = named(word(), ScalarOp::quantize); }

  /// The enumerator, up to `last`, that prints as `name`.
  template <class Enum>
  static Enum named(std::string_view name, Enum last) {
    using tfkiln::to_string;
    for (int i = 0; i <= static_cast<int>(last); ++i) {
      if (to_string(static_cast<Enum>(i)) == name) return static_cast<Enum>(i);
    }
    fail("unknown name '{}'", name);
  }

  std::vector<NodeId> references() {
    std::vector<NodeId> ids;
    for (bool more = !at_end(); more; more = accept(",")) {
      const std::string_view name = word();
      if (!ids_.contains(name)) fail("'{}' is not defined", name);
      ids.push_back(ids_[name]);
    }
    return ids;
  }

  template <class Scalar>
  Tensor read_elements(DType wide, const Type& type) {
    std::vector<Scalar> listed;
    read(listed);
    const Tensor tensor(wide, type.shape);
    if (std::ssize(listed) > tensor.size() || listed.empty() != (tensor.size() == 0))
      fail("wrong number of values");
    for (std::int64_t i = 0; i < tensor.size(); ++i) tensor.values<Scalar>()[i] = listed[i % listed.size()];
    return cast(tensor, type.dtype);
  }

  Tensor read_constant(const Type& type) {
    expect("{");
    Tensor value = accept("...")                 ? pseudo_random(type, graph_.nodes.size())
                   : has_fractions(type.dtype)   ? read_elements<double>(DType::float64, type)
                   : type.dtype == DType::uint64 ? read_elements<std::uint64_t>(DType::uint64, type)
                                                 : read_elements<std::int64_t>(DType::int64, type);
    expect("}");
    return value;
  }

  static Operation operation_named(std::string_view name) {
    const auto* const kind = std::ranges::find(kind_names, name);
    if (kind == kind_names.end()) return Map{named(name, ScalarOp::quantize)};
    return blank_operations(std::make_index_sequence<kind_names.size()>{}).at(kind - kind_names.begin());
  }

  void read_fields(Operation& operation) {
    while (!at_end()) {
      const std::string_view key = word();
      expect("=");
      bool found = false;
      for_each_field(operation, [&](std::string_view name, auto& field) {
        if (name != key) return;
        read(field);
        found = true;
      });
      if (!found) fail("unknown field '{}'", key);
    }
  }

  static void complete(Window& window) {
    for (Axes* field : {&window.stride, &window.dilation}) field->resize(window.size.size(), 1);
    for (Axes* field : {&window.low, &window.high}) field->resize(window.size.size(), 0);
  }

  Node read_node() {
    Node node{.operation = operation_named(word())};
    if (accept("(")) {
      node.operands = references();
      expect(")");
    }
    node.type.dtype = named(word(), DType::float8);
    expect("[");
    read(node.type.shape);
    expect("]");
    if (node.is<Constant>()) node.operation = Constant{read_constant(node.type)};
    read_fields(node.operation);
    if (auto* pool = std::get_if<Pool>(&node.operation)) complete(pool->window);
    if (auto* conv = std::get_if<Conv>(&node.operation)) complete(conv->window);
    return node;
  }

  void read_line() {
    if (at_end()) return;
    if (accept("return")) {
      graph_.outputs = references();
      return;
    }
    const std::string_view name = word();
    expect("=");
    const auto id = static_cast<NodeId>(graph_.nodes.size());
    Node node = read_node();
    if (node.is<Input>()) {
      node.operation = Input{static_cast<int>(graph_.inputs.size())};
      graph_.inputs.push_back(id);
    }
    if (!ids_.emplace(name, id).second) fail("'{}' is defined twice", name);
    graph_.nodes.push_back(std::move(node));
  }

  Graph graph_;
  std::map<std::string_view, NodeId> ids_;
  std::string_view rest_;
};

}  // namespace

std::string_view kind_name(const Operation& operation) {
  const auto* map = std::get_if<Map>(&operation);
  return map != nullptr ? to_string(map->op) : kind_names.at(operation.index());
}

std::string to_string(const Type& type) { return text("{}[{}]", type.dtype, join(type.shape, ",")); }

std::string print(const Graph& graph) {
  std::string lines;
  for (std::size_t id = 0; id < graph.nodes.size(); ++id)
    lines += text("%{} = {}\n", id, spell_node(graph.nodes[id]));
  return lines + "return " + spell_references(graph.outputs) + "\n";
}

Graph parse(std::string_view source) { return Parser().parse(source); }

}  // namespace tfkiln::ir
