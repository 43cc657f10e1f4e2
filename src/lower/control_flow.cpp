#include <algorithm>
#include <array>
#include <utility>

#include "base/text.h"
#include "ir/evaluate.h"
#include "lower/walker.h"
#include "tf/rewrite.h"

namespace tfkiln::lower {
namespace {

/// A loop is unrolled until it has made this many IR nodes: about a thousand steps of an LSTM.
constexpr std::int64_t max_unrolled_nodes = 1 << 15;
/// A survey gives up on a loop after this many passes.
constexpr std::int64_t max_surveyed_passes = 1 << 12;
/// A walk that has visited this many nodes is long.
constexpr std::int64_t max_brief_visits = 1 << 19;

/// Sets a variable for the length of a scope.
template <class T>
class Override {
 public:
  Override(T& variable, T value) : variable_(&variable), saved_(std::exchange(variable, value)) {}
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;
  ~Override() { *variable_ = saved_; }

 private:
  T* variable_;
  T saved_;
};

Item take_first(Items& items) {
  if (items.empty()) fail<ModelError>("an input is missing");
  Item first = std::move(items.front());
  items.erase(items.begin());
  return first;
}

std::int64_t to_index(const Tensor& value) {
  if (value.size() != 1)
    fail<InputError>("a branch index must be a scalar, not {}", to_string(value.shape()));
  return ir::cast(value, DType::int64).values<std::int64_t>()[0];
}

/// Whether the function computes nothing, as in the condition that TensorFlow puts around an assertion.
bool only_asserts(const tf::Function* function) {
  return std::ranges::all_of(function->nodes, [](const tf::Node& node) {
    return node.op == tf::argument_op || node.op == "Identity" || node.op == "Const" || node.op == "NoOp" ||
           node.op == "Assert";
  });
}

}  // namespace

bool is_true(const Tensor& condition) {
  if (!condition.shape().empty()) return condition.size() > 0;
  if (condition.dtype() == DType::string) return !condition.values<std::string>()[0].empty();
  return ir::cast(condition, DType::boolean).values<bool>()[0];
}

/// Decides, between the passes of a loop, when to stop unrolling it: once it is long, or needs the host on
/// each pass anyway. From then on each pass is a stage of its own, and equal passes share their code.
class Walker::Loop {
 public:
  explicit Loop(const Walker& walker)
      : walker_(&walker),
        tracer_(walker.tracer_),
        is_survey_(walker.verdicts_ != nullptr),
        first_node_(tracer_->node_count()),
        start_(tracer_->loop_start, first_node_) {}

  /// Replaces the variables by their next values.
  void advance(std::span<Item> variables, std::span<Item> next) {
    if (is_survey_ && passes_ == max_surveyed_passes) fail<InputError>("the loop is too long to survey");
    if (walker_->visits_ > max_brief_visits) tracer_->executor().on_long_loop();
    const std::int64_t steps = std::exchange(steps_, tracer_->step_count());
    is_rolled_ |=
        (passes_++ > 0 && steps_ > steps) || tracer_->node_count() - first_node_ > max_unrolled_nodes;
    std::vector<Cell*> changed;
    for (std::size_t i = 0; i < variables.size(); ++i) {
      if (next[i] != variables[i] && as_cell(next[i]) != nullptr) changed.push_back(as_cell(next[i]));
      variables[i] = std::move(next[i]);
    }
    if (!is_rolled_) return;
    tracer_->restart();
    for (Cell* cell : changed) cell->varies = cell->is_known();
  }

 private:
  const Walker* walker_;
  Tracer* tracer_;
  bool is_survey_;
  std::int64_t first_node_;
  Override<std::int64_t> start_;
  std::int64_t passes_ = 0, steps_ = 0;
  bool is_rolled_ = false;
};

const tf::Function& Walker::function_named(const tf::FunctionName& name) const {
  const tf::Functions& functions = tracer_->model().graph().functions;
  const auto found = functions.find(name.name);
  if (found == functions.end()) fail<ModelError>("the model lacks the function \"{}\"", name.name);
  return found->second;
}

std::optional<Tensor> Walker::decide(const tf::Node& node, const Item& item) {
  if (!item) fail<ModelError>("the condition lies on a branch that is not taken");
  const Item value = dereferenced(item);
  if (verdicts_ != nullptr && (as_cell(value) == nullptr || !as_cell(value)->is_known())) {
    verdict_of(node).waits_for_data = true;
    return std::nullopt;
  }
  return tracer_->known(tracer_->term(value));
}

Items Walker::take_branch(std::span<const tf::Function* const> branches, std::optional<std::size_t> taken,
                          Items arguments) {
  if (taken) return call(*branches[*taken], std::move(arguments));
  // Which results a survey goes on with is arbitrary, so none may pass for a constant.
  Items results;
  for (const tf::Function* branch : branches) results = call(*branch, arguments);
  std::ranges::transform(results, results.begin(), [&](const Item& result) { return obscured(result); });
  return results;
}

Item Walker::obscured(const Item& item) {
  const Cell* cell = as_cell(item);
  if (cell == nullptr || !cell->is_known()) return item;
  const auto same = [](std::span<const Tensor> values) { return std::vector{values[0]}; };
  return tracer_->hold(tracer_->host(same, {tracer_->term(item)}, Effect::stateful)[0]);
}

/// Lowers both branches and selects between their results, if that costs nothing; the plan then does not
/// split.
std::optional<Items> Walker::predicate(const Item& condition, std::span<const tf::Function* const> branches,
                                       const Items& arguments) {
  const Cell* cell = as_cell(condition);
  if (cell == nullptr || cell->is_known() || cell->type != ir::Type{DType::boolean, {}} ||
      !std::ranges::all_of(branches, only_asserts)) {
    return std::nullopt;
  }
  const ir::Value taken = tracer_->term(condition).value;
  const auto call_if = [&](ir::Value guard, const tf::Function& branch) {
    const Override<ir::Value> guarded(tracer_->guard, guard);
    return call(branch, arguments);
  };
  Items results = call_if(taken, *branches[0]);
  const Items others = call_if(~taken, *branches[1]);
  if (results.size() != others.size()) return std::nullopt;
  for (std::size_t i = 0; i < results.size(); ++i) {
    if (results[i] == others[i]) continue;
    const Term a = tracer_->term(results[i]);
    const Term b = tracer_->term(others[i]);
    if (!a.value || !b.value || a.dtype != a.value.dtype() || a.value.type() != b.value.type())
      return std::nullopt;
    results[i] = tracer_->hold(ir::select(taken, a.value, b.value));
  }
  return results;
}

// A reference to a variable stays one, since in TensorFlow such an output shares the variable's memory.
Items Walker::pass_on(const tf::Node& /*node*/, Items inputs) { return inputs; }

Items Walker::run_call(const tf::Node& node, Items inputs) {
  return call(function_named(node.get<tf::FunctionName>("f")), std::move(inputs));
}

Items Walker::run_if(const tf::Node& node, Items inputs) {
  const Item condition = take_first(inputs);
  const std::array branches{&function_named(node.get<tf::FunctionName>("then_branch")),
                            &function_named(node.get<tf::FunctionName>("else_branch"))};
  if (auto results = predicate(condition, branches, inputs)) return std::move(*results);
  const std::optional<Tensor> value = decide(node, condition);
  return take_branch(branches, value ? std::optional<std::size_t>(is_true(*value) ? 0 : 1) : std::nullopt,
                     std::move(inputs));
}

Items Walker::run_case(const tf::Node& node, Items inputs) {
  std::vector<const tf::Function*> branches;
  for (const auto& name : node.get<std::vector<tf::FunctionName>>("branches")) {
    branches.push_back(&function_named(name));
  }
  if (branches.empty()) fail<ModelError>("it has no branches");
  std::optional<std::size_t> taken;
  // An index out of range, also a negative one, takes the last branch.
  if (const auto index = decide(node, take_first(inputs)))
    taken = std::min<std::size_t>(to_index(*index), branches.size() - 1);
  return take_branch(branches, taken, std::move(inputs));
}

Items Walker::run_switch(const tf::Node& node, Items inputs) {
  const auto count = node.get<std::int64_t>("num_outs", 2);
  if (inputs.size() != 2 || count < 1 || count > 1 << 16) fail<ModelError>("it is malformed");
  const std::optional<Tensor> index = decide(node, inputs[1]);
  Items outputs(count, index ? nullptr : inputs[0]);
  if (index) outputs[std::min<std::size_t>(to_index(*index), count - 1)] = inputs[0];
  return outputs;
}

Items Walker::run_merge(const tf::Node& /*node*/, Items inputs) {
  const auto alive = std::ranges::find_if(inputs, [](const Item& input) { return input != nullptr; });
  const auto position = static_cast<std::int32_t>(alive - inputs.begin());
  const bool is_arbitrary =
      verdicts_ != nullptr && std::ranges::count(inputs, nullptr) + 1 < std::ssize(inputs);
  return {is_arbitrary ? obscured(*alive) : *alive,
          Tracer::hold(Tensor::copy_of(DType::int32, {}, &position))};
}

Items Walker::run_while(const tf::Node& node, Items inputs) {
  const tf::Function& condition = function_named(node.get<tf::FunctionName>("cond"));
  const tf::Function& body = function_named(node.get<tf::FunctionName>("body"));
  if (condition.results.size() != 1 || body.results.size() != inputs.size()) {
    fail<ModelError>("its functions do not fit its {} loop variables", inputs.size());
  }
  for (Loop loop(*this);;) {
    const std::optional<Tensor> goes_on = decide(node, call(condition, inputs)[0]);
    if (goes_on && !is_true(*goes_on)) return inputs;
    Items next = call(body, inputs);
    if (!goes_on) return after_any_passes(inputs, std::move(next));
    loop.advance(inputs, next);
  }
}

Items Walker::after_any_passes(const Items& first, Items next) {
  for (std::size_t i = 0; i < next.size(); ++i) {
    if (next[i] != first[i]) next[i] = obscured(next[i]);
  }
  return next;
}

Items Walker::run_frame(const tf::Node& node, Items inputs) {
  const tf::Function& body = function_named(node.get<tf::FunctionName>("body"));
  const auto carried = static_cast<std::size_t>(node.get<std::int64_t>("carried"));
  if (carried > std::min(inputs.size(), body.results.size())) fail<ModelError>("the loop is malformed");
  const auto is_dead = [](const Item& item) { return item == nullptr; };
  for (Loop loop(*this);;) {
    Items next = call(body, inputs);
    Items exits(next.begin() + static_cast<std::ptrdiff_t>(carried), next.end());
    next.resize(carried);
    if (std::ranges::all_of(next, is_dead)) return exits;
    if (verdicts_ != nullptr && !std::ranges::all_of(exits, is_dead)) {
      return after_any_passes(Items(exits.size()), exits);
    }
    loop.advance(std::span(inputs).first(carried), next);
  }
}

Walker::Handler Walker::handler_of(const tf::Node& node) {
  static const std::unordered_map<std::string_view, Handler> handlers{
      {"Identity", &Walker::pass_on},       {"IdentityN", &Walker::pass_on},
      {"RefIdentity", &Walker::pass_on},    {"PlaceholderWithDefault", &Walker::pass_on},
      {"LoopCond", &Walker::pass_on},       {"If", &Walker::run_if},
      {"StatelessIf", &Walker::run_if},     {"Case", &Walker::run_case},
      {"StatelessCase", &Walker::run_case}, {"Switch", &Walker::run_switch},
      {"RefSwitch", &Walker::run_switch},   {"_SwitchN", &Walker::run_switch},
      {"Merge", &Walker::run_merge},        {"RefMerge", &Walker::run_merge},
      {"While", &Walker::run_while},        {"StatelessWhile", &Walker::run_while},
      {tf::frame_op, &Walker::run_frame}};
  if (tf::is_call(node)) return &Walker::run_call;
  const auto found = handlers.find(node.op);
  return found == handlers.end() ? nullptr : found->second;
}

}  // namespace tfkiln::lower
