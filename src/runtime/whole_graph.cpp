#include "runtime/whole_graph.h"

#include <algorithm>
#include <unordered_map>

#include "base/dtype.h"
#include "ir/builder.h"

namespace tfkiln::runtime {
namespace {

bool is_real(const ir::Type& type) { return type.dtype != DType::string && !is_complex(type.dtype); }

/// Joins the graphs of a walk's steps, of which a long loop makes many.
class Stitcher final : public lower::Executor {
 public:
  struct NeedsHost {};

  explicit Stitcher(std::span<const ir::Type> inputs) {
    for (const ir::Type& type : inputs) slots_.emplace(slots_.size(), builder_.input(type));
  }

  lower::Outcome perform(lower::Step step, ir::Graph graph) override {
    const auto* finish = std::get_if<lower::Finish>(&step.action);
    if (finish == nullptr && !std::holds_alternative<std::monostate>(step.action)) throw NeedsHost{};
    if (finish != nullptr) begin_results(*finish);
    const std::vector<ir::Value> values = copy(graph, step.inputs);
    for (std::size_t i = 0; i < step.outputs.size(); ++i) {
      const lower::Product& product = step.outputs[i];
      (product.use == lower::Product::Use::result ? results_[product.slot] : slots_[product.slot]) =
          values[graph.outputs[i]];
    }
    return {};
  }

  void on_long_loop() override { throw NeedsHost{}; }

  ir::Graph graph() const { return builder_.finish(results_); }
  const std::vector<ir::Type>& result_types() const { return result_types_; }

 private:
  void begin_results(const lower::Finish& finish) {
    result_types_ = finish.result_types;
    if (!finish.variables.empty() || !std::ranges::all_of(finish.result_types, is_real)) throw NeedsHost{};
    results_.resize(finish.result_types.size());
    for (const auto& [position, operand] : finish.results) results_[position] = value_of(operand);
  }

  ir::Value value_of(const lower::Operand& operand) {
    if (operand.slot != lower::no_slot) return reshape(slots_.at(operand.slot), operand.type.shape);
    return builder_.constant(Tensor(operand.type.dtype, operand.type.shape, operand.constant));
  }

  std::vector<ir::Value> copy(const ir::Graph& graph, std::span<const lower::Operand> inputs) {
    std::vector<ir::Value> values;
    for (const ir::Node& node : graph.nodes) {
      std::vector<ir::Value> operands;
      for (const ir::NodeId operand : node.operands) operands.push_back(values[operand]);
      const auto* input = node.as<ir::Input>();
      values.push_back(input != nullptr ? value_of(inputs[input->position]) : builder_.emit(node, operands));
    }
    return values;
  }

  ir::Builder builder_;
  std::unordered_map<lower::SlotId, ir::Value> slots_;
  std::vector<ir::Value> results_;
  std::vector<ir::Type> result_types_;
};

}  // namespace

WholeGraph whole_graph(lower::Model& model, std::span<const ir::Type> inputs,
                       const lower::Observer& observer) {
  if (!model.graph().written_variables.empty() || !std::ranges::all_of(inputs, is_real)) return {};
  Stitcher stitcher(inputs);
  try {
    lower::walk(
        model,
        {.function = &model.graph().main, .inputs = {inputs.begin(), inputs.end()}, .observer = observer},
        stitcher);
    return {stitcher.graph(), stitcher.result_types()};
  } catch (const Stitcher::NeedsHost&) {
    return {std::nullopt, stitcher.result_types()};
  }
}

}  // namespace tfkiln::runtime
