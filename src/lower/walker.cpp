#include "lower/walker.h"

#include <algorithm>
#include <utility>

#include "base/rethrow.h"
#include "base/text.h"
#include "lower/variables.h"
#include "tf/rank.h"
#include "tf/rewrite.h"
#include "tfkiln/cancel.h"

namespace tfkiln::lower {
namespace {

/// Why there is no such op in the table.
std::string_view reason_for_lacking(std::string_view op) {
  const auto has_any = [&](std::initializer_list<std::string_view> words) {
    return std::ranges::any_of(words, [&](std::string_view word) { return op.find(word) != op.npos; });
  };
  if (has_any({"PyFunc"})) return "the op calls Python, which an engine never does";
  if (has_any({"File", "Reader", "Save", "Restore", "Checkpoint", "Summary", "ImmutableConst", "TFRecord",
               "TextLine", "LoadAndRemap", "Rpc", "Send", "Recv", "DataService"})) {
    return "the op touches files or the network, which an engine never does";
  }
  return "the op is not supported";
}

/// The outputs of a function's nodes, each held until its last reader has run.
class Outputs {
 public:
  explicit Outputs(const tf::Function& function) : function_(&function), nodes_(function.nodes.size()) {
    for (const tf::Node& node : function.nodes) {
      for (const tf::Edge& input : node.inputs) ++nodes_[input.node].readers;
    }
    for (const tf::Edge& result : function.results) ++nodes_[result.node].readers;
  }

  /// A node that never gets its outputs is dead.
  void set(int node, Items items) {
    nodes_[node].is_dead = false;
    if (nodes_[node].readers > 0) nodes_[node].items = std::move(items);
  }

  bool is_dead(int node) const { return nodes_[node].is_dead; }

  Items take(const std::vector<tf::Edge>& edges) {
    Items items;
    items.reserve(edges.size());
    for (const tf::Edge& edge : edges) {
      items.push_back(get(edge));
      if (--nodes_[edge.node].readers == 0) nodes_[edge.node].items.clear();
    }
    return items;
  }

 private:
  Item get(const tf::Edge& edge) const {
    const Items& items = nodes_[edge.node].items;
    if (is_dead(edge.node)) return nullptr;
    if (edge.output < std::ssize(items)) return items[edge.output];
    if (items.size() == 1 && items[0] == Walker::unknown()) return items[0];
    fail<ModelError>("{} has no output {}", tf::describe(function_->nodes[edge.node]), edge.output);
  }

  struct Entry {
    Items items;
    int readers = 0;
    bool is_dead = true;
  };
  const tf::Function* function_;
  std::vector<Entry> nodes_;
};

/// A ControlTrigger always runs, and a Merge if any input is alive; any other node only if all its inputs and
/// controls are.
bool is_alive(const tf::Node& node, const Items& inputs, const Outputs& outputs) {
  const auto is_there = [](const Item& item) { return item != nullptr; };
  if (node.op == "ControlTrigger") return true;
  if (node.op == "Merge" || node.op == "RefMerge") return std::ranges::any_of(inputs, is_there);
  return std::ranges::all_of(inputs, is_there) &&
         std::ranges::none_of(node.controls, [&](int control) { return outputs.is_dead(control); });
}

Items make_arguments(Tracer& tracer, const Walk& request) {
  const tf::FrozenGraph& graph = tracer.model().graph();
  Items arguments;
  for (const ir::Type& type : request.inputs) arguments.push_back(tracer.input(type));
  for (auto name = request.variables.rbegin(); name != request.variables.rend(); ++name) {
    tracer.unwritten[*name] = std::move(arguments.back());
    arguments.pop_back();
  }
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    tracer.builder().set_origin(graph.feeds[i].key);
    // Entering the IR now, an input is older than any loop, and so counts among the loop's invariants.
    const Term input = tracer.term(arguments[i]);
    if (input.dtype == DType::float16 && graph.feeds[i].dtype == DType::float32) {
      arguments[i] = tracer.hold(ir::cast(input.value, DType::float32));
    }
  }
  return arguments;
}

/// A result that is never stored would otherwise keep a kernel busy for hours.
void check_size(const Term& result) {
  constexpr std::size_t tebibyte = std::size_t{1} << 40;
  if (std::ssize(result.shape) > tf::max_rank)
    fail<InputError>("its result has more than {} axes", tf::max_rank);
  if (!result.is_opaque() && element_count(result.shape) * size_of(result.dtype) >= tebibyte) {
    fail<InputError>("its result, {}{}, would take 1 TiB or more", result.dtype, to_string(result.shape));
  }
}

}  // namespace

const Item& Walker::unknown() {
  static const Item item = std::make_shared<Object>();
  return item;
}

Item Walker::dereferenced(const Item& item) {
  const auto* variable = dynamic_cast<const Variable*>(item.get());
  return variable != nullptr && variable->is_reference ? read_variable(*tracer_, *variable) : item;
}

Items Walker::call(const tf::Function& function, Items arguments) {
  if (++depth_ > 2 * tf::max_nesting)
    fail<ModelError>("functions nest more than {} deep", 2 * tf::max_nesting);
  Outputs outputs(function);
  for (int id = 0; id < std::ssize(function.nodes); ++id) {
    check_cancelled();
    ++visits_;
    const tf::Node& node = function.nodes[id];
    Items inputs = outputs.take(node.inputs);
    if (!is_alive(node, inputs, outputs)) continue;
    if (node.op != tf::argument_op) {
      outputs.set(id,
                  verdicts_ != nullptr ? survey(node, std::move(inputs)) : visit(node, std::move(inputs)));
      continue;
    }
    const auto index = static_cast<std::size_t>(node.get<std::int64_t>("index"));
    if (index >= arguments.size()) fail<ModelError>("the function's argument \"{}\" is not given", node.name);
    if (arguments[index]) outputs.set(id, {std::move(arguments[index])});
  }
  --depth_;
  return outputs.take(function.results);
}

Items Walker::visit(const tf::Node& node, Items inputs) {
  if (observer_) observer_(node, inputs);
  try {
    const Handler handler = handler_of(node);
    return handler != nullptr ? (this->*handler)(node, std::move(inputs)) : lower(node, std::move(inputs));
  } catch (const std::exception&) {
    rethrow_about(tf::describe(node));
  }
}

Items Walker::lower(const tf::Node& node, Items inputs) {
  const Op* op = find_op(node.op);
  if (op == nullptr) fail<UnsupportedError>("{}", reason_for_lacking(node.op));
  tracer_->begin(node);
  bool all_known = true;
  bool varies = false;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (i > 0 || !takes_reference(node.op)) inputs[i] = dereferenced(inputs[i]);
    const Cell* cell = as_cell(inputs[i]);
    all_known &= cell != nullptr && cell->is_known();
    varies |= cell != nullptr && cell->varies;
  }
  std::vector<Term> operands;
  operands.reserve(inputs.size());
  for (const Item& input : inputs) {
    const bool is_literal = varies && !all_known && as_cell(input) != nullptr && as_cell(input)->varies;
    operands.push_back(is_literal ? tracer_->literal(input) : tracer_->term(input));
  }
  Items outputs;
  for (const Term& output : lower_node(*op, node, std::move(operands), *tracer_)) {
    check_size(output);
    Cell* cell = as_cell(outputs.emplace_back(tracer_->hold(output)));
    if (varies && all_known && cell != nullptr && cell->is_known()) cell->varies = true;
  }
  return outputs;
}

Verdict& Walker::verdict_of(const tf::Node& node) {
  const auto [entry, is_new] = verdict_positions_.emplace(&node, verdicts_->size());
  if (is_new) verdicts_->push_back({.node = node.name, .op = node.op});
  return (*verdicts_)[entry->second];
}

Items Walker::survey(const tf::Node& node, Items inputs) {
  using Kind = Verdict::Kind;
  const auto raise = [&](Kind kind) { verdict_of(node).kind = std::max(verdict_of(node).kind, kind); };
  raise(Kind::folded);
  const Handler handler = handler_of(node);
  const Op* op = find_op(node.op);
  const std::int64_t nodes = tracer_->node_count();
  const std::int64_t host_calls = tracer_->host_call_count();
  const std::int64_t reads = tracer_->step_count() - host_calls;
  const int depth = depth_;
  const auto note_reads = [&] {
    verdict_of(node).waits_for_data |= tracer_->step_count() - tracer_->host_call_count() > reads;
  };
  try {
    if (handler != nullptr) return (this->*handler)(node, std::move(inputs));
    if (op == nullptr || std::ranges::count(inputs, unknown()) == 0) {
      Items outputs = lower(node, std::move(inputs));
      const bool computes = std::ranges::any_of(outputs, [](const Item& output) {
        return as_cell(output) != nullptr && !as_cell(output)->is_known();
      });
      if (computes && tracer_->node_count() > nodes) raise(Kind::device);
      if (tracer_->host_call_count() > host_calls) raise(Kind::host);
      note_reads();
      return outputs;
    }
  } catch (const UnsupportedError& error) {
    raise(Kind::unsupported);
    verdict_of(node).reason = error.what();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
  } catch (const Error&) {           // NOLINT(bugprone-empty-catch)
    // Made-up shapes and data fail where real ones may not.
  } catch (const ExecutionFailure&) {  // NOLINT(bugprone-empty-catch)
  }
  depth_ = depth;
  if (handler == nullptr) note_reads();
  if (handler == nullptr && op != nullptr) raise(op->mode == Mode::host ? Kind::host : Kind::device);
  return {unknown()};
}

bool is_known_op(const tf::Node& node) {
  return node.op == tf::argument_op || Walker::handler_of(node) != nullptr || find_op(node.op) != nullptr;
}

void walk(Model& model, const Walk& request, Executor& executor) {
  Tracer tracer(model, executor);
  Walker walker(tracer, request);
  try {
    Items results = walker.call(*request.function, make_arguments(tracer, request));
    if (request.verdicts != nullptr) results.clear();
    for (std::size_t i = 0; i < results.size(); ++i) {
      const std::string& key = model.graph().fetches.at(i).key;
      if (!results[i])
        fail<InputError>("the output \"{}\" lies on a branch that these inputs do not take", key);
      results[i] = walker.dereferenced(results[i]);
      if (as_cell(results[i]) == nullptr)
        fail<UnsupportedError>("the output \"{}\" is a resource or a list", key);
    }
    tracer.finish(results);
  } catch (const ExecutionFailure& failure) {
    std::rethrow_exception(failure.cause);
  }
}

}  // namespace tfkiln::lower
