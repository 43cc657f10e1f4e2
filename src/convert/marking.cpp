#include "convert/marking.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "base/text.h"
#include "lower/walk.h"
#include "tf/rewrite.h"

namespace tfkiln::convert {
namespace {

Mark cut(std::string reason) { return {Role::tensorflow, std::move(reason)}; }
Mark unsupported(std::string reason) { return {Role::tensorflow, std::move(reason), true}; }

bool is_supported_op(const tf::Node& node) {
  return lower::is_known_op(node) || is_flow_op(node, "Enter") || is_flow_op(node, "Exit") ||
         is_flow_op(node, "NextIteration");
}

/// Whether a stateful node leaves nothing behind, so that TensorFlow can run it again after an engine failed.
bool is_repeatable(const tf::Node& node) {
  return reads_variable(node.op) || node.op == "Assert" || node.op.starts_with("CheckNumerics") ||
         node.op.starts_with("TensorArray") || !tf::callees(node).empty();
}

class Judge {
 public:
  Judge(const FlatGraph& graph, const Rules& rules, std::span<const lower::Verdict> verdicts)
      : graph_(&graph), rules_(&rules) {
    for (const lower::Verdict& verdict : verdicts) {
      if (verdict.kind == lower::Verdict::Kind::unsupported)
        refusals_[{verdict.node, verdict.op}] = verdict.reason;
    }
  }

  /// For a node of the main function.
  Mark of_outermost(const tf::Node& node) {
    if (node.op == tf::argument_op) return cut("it is fed");
    if (rules_->asset_nodes.contains(node.name)) return cut("it is the path of an asset");
    if (node.op == "PlaceholderWithDefault" && rules_->defaults_may_be_fed) return cut("it may be fed");
    if (is_variable(node) && !rules_->denied_ops.contains(node.op)) {
      return graph_->frozen_value(node) != nullptr
                 ? Mark()
                 : cut("a signature may write this variable, or it is not a weight that the model stores");
    }
    const Mark mark = of(node);
    return mark.role == Role::engine ? by_operand_types(node) : mark;
  }

 private:
  Mark of(const tf::Node& node) {
    const Traits traits = graph_->traits_of(node);
    if (traits.is_added) return {};
    if (const auto found = refusals_.find({node.name, node.op}); found != refusals_.end()) {
      return unsupported(std::string(found->second));
    }
    if (!is_supported_op(node)) return unsupported("the op is not supported");
    if (const Mark inner = of_callees(node); inner.role != Role::engine) return inner;
    if (rules_->denied_ops.contains(node.op)) return cut("the op is on the deny list");
    if (tf::stays_a_call(node)) return cut("the call is marked for a TPU or for XLA, or holds a custom op");
    if (node.op == "Placeholder" || node.op == "PlaceholderV2") return unsupported("it is not fed");
    if (!traits.is_declared) return cut("the model does not declare the op's types");
    if (traits.is_deprecated) return cut("TensorFlow has retired the op");
    if (traits.takes_reference || node.op.starts_with("Inplace")) return cut("it may change its input");
    if (traits.is_stateful && !is_repeatable(node)) return cut("it has state or an effect, or is random");
    return {};
  }

  Mark of_callees(const tf::Node& node) {
    for (const std::string& name : tf::callees(node)) {
      if (!by_function_.contains(name)) by_function_[name] = of_function(name);
      if (const Mark& mark = by_function_[name]; mark.role != Role::engine) return mark;
    }
    return {};
  }

  Mark of_function(const std::string& name) {
    const auto found = graph_->functions.find(name);
    if (found == graph_->functions.end())
      return unsupported(text("the model lacks its function \"{}\"", name));
    Mark worst;
    for (const tf::Node& node : found->second.nodes) {
      Mark mark = of(node);
      if (mark.role == Role::engine || (worst.role != Role::engine && !mark.is_unsupported)) continue;
      mark.reason = text("its function has the {}: {}", tf::describe(node), mark.reason);
      worst = std::move(mark);
      if (worst.is_unsupported) break;
    }
    return worst;
  }

  /// A survey does not see the operands behind a node that it cannot lower.
  Mark by_operand_types(const tf::Node& node) const {
    for (const tf::Edge& input : node.inputs) {
      const tf::DataType type = graph_->type_of(input);
      if (!tf::to_dtype(type) && type != tf::DataType::resource && type != tf::DataType::variant) {
        return unsupported(text("an operand's type is {}", tf::to_string(type)));
      }
    }
    const lower::Op* op = lower::find_op(node.op);
    if (op == nullptr) return {};
    const std::vector<lower::Parameter> declared = lower::parameters(*op);
    for (std::size_t i = 0; i < std::min(declared.size(), node.inputs.size()); ++i) {
      const std::optional<DType> dtype = tf::to_dtype(graph_->type_of(node.inputs[i]));
      if (declared[i].typed && declared[i].role != lower::Role::resource && dtype &&
          !op->dtypes.contains(*dtype)) {
        return unsupported(text("the operand \"{}\" cannot be {}", declared[i].name, *dtype));
      }
      if (declared[i].repeated) break;
    }
    return {};
  }

  const FlatGraph* graph_;
  const Rules* rules_;
  /// By node and op.
  std::map<std::pair<std::string_view, std::string_view>, std::string_view> refusals_;
  std::map<std::string, Mark> by_function_;
};

}  // namespace

std::vector<Mark> mark_nodes(const FlatGraph& graph, const Rules& rules,
                             const std::vector<lower::Verdict>& verdicts) {
  Judge judge(graph, rules, verdicts);
  const std::vector<tf::Node>& nodes = graph.main.nodes;
  std::vector<Mark> marks(nodes.size());
  for (std::size_t id = 0; id < nodes.size(); ++id) {
    const tf::Node& node = nodes[id];
    marks[id] = judge.of_outermost(node);
    if (marks[id].role != Role::engine) continue;
    const auto is_constant = [&](tf::Edge input) { return marks[input.node].role == Role::constant; };
    // A reference shares the variable's memory, so that its readers see later writes.
    const auto is_changing = [&](tf::Edge input) {
      const tf::Node& source = nodes[input.node];
      return (is_variable(source) && !is_constant(input)) || graph.traits_of(source).takes_reference;
    };
    if (std::ranges::any_of(node.inputs, is_changing)) {
      marks[id] = cut("it reads a variable that stays in TensorFlow");
    } else if (node.controls.empty() && std::ranges::all_of(node.inputs, is_constant) &&
               graph.is_foldable(node)) {
      marks[id].role = Role::constant;
    }
  }
  return marks;
}

}  // namespace tfkiln::convert
