#include <algorithm>

#include "base/dtype.h"
#include "ir/evaluate.h"
#include "onnx/translate.h"
#include "passes/rewriter.h"

namespace tfkiln::onnx {
namespace {

using ir::ScalarOp;
using passes::is_map;

std::string operator_name(ScalarOp op, DType dtype) {
  using enum ScalarOp;
  static const std::map<ScalarOp, std::string> irregular{
      {fmod, "Mod"},     {quotient, "Div"},        {less_equal, "LessOrEqual"},
      {select, "Where"}, {bit_and, "And"},         {bit_or, "Or"},
      {bit_xor, "Xor"},  {shift_left, "BitShift"}, {shift_right, "BitShift"}};
  const auto found = irregular.find(op);
  if (found != irregular.end()) {
    const bool is_logic = op == bit_and || op == bit_or || op == bit_xor;
    return (is_logic && dtype != DType::boolean ? "Bitwise" : "") + found->second;
  }
  // ONNX calls all the others what the IR does.
  std::string name(to_string(op));
  name.front() += 'A' - 'a';
  return name;
}

Attributes attributes_of(ScalarOp op, DType dtype) {
  if (op == ScalarOp::cast) return {{"to", type_number(dtype)}};
  if (op == ScalarOp::fmod) return {{"fmod", 1}};
  if (op == ScalarOp::shift_left) return {{"direction", "LEFT"}};
  return op == ScalarOp::shift_right ? Attributes{{"direction", "RIGHT"}} : Attributes{};
}

double number_in(const Tensor& scalar) { return ir::cast(scalar, DType::float64).values<double>()[0]; }

std::optional<WithConstant> match_with_scalar(const Assembler& out, const ir::Node& node, ScalarOp op) {
  std::optional<WithConstant> match = match_with_constant(out.graph(), node, op);
  return match && match->constant.size() == 1 ? match : std::nullopt;
}

Held apply(Assembler& out, const char* op, ir::NodeId x, std::vector<std::string> parameters = {}) {
  const ir::Axes order = out.order_of(x);
  parameters.insert(parameters.begin(), out.read(x, order));
  return {out.add(op, std::move(parameters)), order};
}

std::optional<Held> as_not(Assembler& out, const ir::Node& node) {
  const auto match = match_with_scalar(out, node, ScalarOp::bit_xor);
  if (!match || node.type.dtype != DType::boolean || number_in(match->constant) == 0) return std::nullopt;
  return apply(out, "Not", match->other);
}

/// Runtimes fuse Relu and Clip into a convolution, but not Max and Min.
std::optional<Held> as_activation(Assembler& out, const ir::Node& node) {
  if (node.type.dtype != DType::float32 && !is_half(node.type.dtype)) return std::nullopt;
  const bool ends_in_max = is_map(node, ScalarOp::max);
  const auto outer = match_with_scalar(out, node, ends_in_max ? ScalarOp::max : ScalarOp::min);
  if (!outer) return std::nullopt;
  if (const auto inner =
          match_with_scalar(out, out[outer->other], ends_in_max ? ScalarOp::min : ScalarOp::max)) {
    const Tensor& low = (ends_in_max ? outer : inner)->constant;
    const Tensor& high = (ends_in_max ? inner : outer)->constant;
    if (number_in(low) <= number_in(high)) {
      return apply(out, "Clip", inner->other,
                   {out.constant(low.reshaped({})), out.constant(high.reshaped({}))});
    }
  }
  if (ends_in_max && number_in(outer->constant) == 0) return apply(out, "Relu", outer->other);
  return std::nullopt;
}

/// The axes over which `total` combines `x`; none if it does anything else.
ir::Axes axes_reduced(const ir::Node& total, ScalarOp combine, ir::NodeId x) {
  const auto* reduce = total.as<ir::Reduce>();
  return reduce != nullptr && reduce->combine == combine && total.operands[0] == x ? reduce->axes
                                                                                   : ir::Axes{};
}

/// e / sum(e), where e = exp(x - max(x)).
std::optional<Held> as_softmax(Assembler& out, const ir::Node& node) {
  if (!is_map(node, ScalarOp::div) || !is_map(out[node.operands[0]], ScalarOp::exp)) return std::nullopt;
  const ir::Axes axes = axes_reduced(out[node.operands[1]], ScalarOp::add, node.operands[0]);
  const ir::Node& shifted = out[out[node.operands[0]].operands[0]];
  if (axes.size() != 1 || !is_map(shifted, ScalarOp::sub)) return std::nullopt;
  const ir::NodeId x = shifted.operands[0];
  if (axes_reduced(out[shifted.operands[1]], ScalarOp::max, x) != axes) return std::nullopt;
  const ir::Axes order = out.order_of(x);
  const std::int64_t axis = std::ranges::find(order, axes[0]) - order.begin();
  return Held{out.add("Softmax", {out.read(x, order)}, {{"axis", axis}}), order};
}

}  // namespace

Held translate_map(Assembler& out, const ir::Node& node) {
  for (const auto pattern : {as_not, as_activation, as_softmax}) {
    if (const std::optional<Held> whole = pattern(out, node)) return *whole;
  }
  const ScalarOp op = node.as<ir::Map>()->op;
  const ir::Axes order = out.shared_order(node.operands);
  std::vector<std::string> operands;
  for (const ir::NodeId operand : node.operands) operands.push_back(out.read(operand, order));
  if (op == ScalarOp::rsqrt) return {out.add("Reciprocal", {out.add("Sqrt", operands)}), order};
  if (op == ScalarOp::silu) return {out.add("Mul", {operands[0], out.add("Sigmoid", operands)}), order};
  return {out.add(operator_name(op, node.type.dtype), operands, attributes_of(op, node.type.dtype)), order};
}

}  // namespace tfkiln::onnx
