#include <cmath>
#include <cstring>
#include <numbers>

#include "base/dtype.h"
#include "passes/access.h"
#include "passes/rewriter.h"

namespace tfkiln::passes {
namespace {

using ir::Value;
using Op = ir::ScalarOp;

/// factor * base
struct Scaled {
  Value base;
  double factor = 1;
};

/// Looks through a few negations, and products and quotients with numbers.
Scaled unscaled(Value x) {
  Scaled scaled{x};
  for (int depth = 0; depth < 3; ++depth) {
    const Value base = scaled.base;
    const bool is_product = is_map(base.node(), Op::mul);
    if (is_map(base.node(), Op::neg)) {
      scaled = {base.operand(0), -scaled.factor};
    } else if (is_product && base.operand(0).splat()) {
      scaled = {base.operand(1), scaled.factor * *base.operand(0).splat()};
    } else if ((is_product || is_map(base.node(), Op::div)) && base.operand(1).splat()) {
      const double number = *base.operand(1).splat();
      scaled = {base.operand(0), is_product ? scaled.factor * number : scaled.factor / number};
    }
  }
  return scaled;
}

/// 1 for a factor that differs from it only by the rounding of the model's constants.
double snapped(double factor, DType dtype) {
  const double precision = dtype == DType::float64 ? 1e-15 : is_half(dtype) ? 4e-3 : 2e-7;
  return std::abs(factor - 1) <= precision ? 1 : factor;
}

/// height * Phi(argument), where Phi is the standard normal distribution function.
struct NormalStep {
  Scaled argument;
  double height;
};

/// erfc(y), or c + c * erf(y).
std::optional<NormalStep> as_normal_step(Value x) {
  const auto step = [](Value function, double sign, double height) {
    Scaled argument = unscaled(function.operand(0));
    argument.factor *= sign * std::numbers::sqrt2;
    return NormalStep{argument, 2 * height};
  };
  if (is_map(x.node(), Op::erfc)) return step(x, -1, 1);
  for (int side = 0; side < 2 && is_map(x.node(), Op::add); ++side) {
    const Scaled term = unscaled(x.operand(side));
    if (is_map(term.base.node(), Op::erf) && x.operand(1 - side).splat() == term.factor)
      return step(term.base, 1, term.factor);
  }
  return std::nullopt;
}

Value as_gelu(Value linear, Value gate) {
  const Scaled x = unscaled(linear);
  const Scaled scaled_gate = unscaled(gate);
  const std::optional<NormalStep> step = as_normal_step(scaled_gate.base);
  if (!step || step->argument.base != x.base) return {};
  const double inner = snapped(step->argument.factor, linear.dtype());
  const double outer = snapped(x.factor * scaled_gate.factor * step->height / inner, linear.dtype());
  return std::isnormal(outer) ? ir::map(Op::gelu, x.base * inner) * outer : Value{};
}

Value simplify_product(Value a, Value b) {
  if (is_map(b.node(), Op::sigmoid) && b.operand(0) == a) return ir::map(Op::silu, a);
  // A GELU whose factor of a half comes last.
  const Scaled scaled = unscaled(a);
  if (is_map(scaled.base.node(), Op::gelu) && b.splat() == 1 / scaled.factor) return scaled.base;
  return as_gelu(a, b);
}

/// The builder then runs the following Maps on the small tensor.
Value reshape_before_broadcast(Value wide, const Shape& shape) {
  const Value narrow = wide.operand(0);
  const std::optional<View> view = broadcast_view(narrow.shape(), wide.shape()).split(shape);
  return view ? arranged(narrow, *view) : Value{};
}

bool is_uniform(const Tensor& tensor) {
  const auto* bytes = static_cast<const std::byte*>(tensor.data());
  const std::size_t element = size_of(tensor.dtype());
  return std::memcmp(bytes, bytes + element, tensor.byte_size() - element) == 0;
}

bool is_uniform(const ir::Constant& constant) {
  if (!constant.is_deferred()) return is_uniform(constant.value());
  const auto test = [](std::span<const Tensor> sources) {
    const bool answer = is_uniform(sources[0]);
    return Tensor::copy_of(DType::boolean, {}, &answer);
  };
  return ir::Constant::derive({DType::boolean}, "is uniform", {constant}, test).value().values<bool>()[0];
}

/// A constant whose elements are all the same as one element, and anything else as it is.
Value narrowed(Value x) {
  const auto* constant = x.node().as<ir::Constant>();
  if (constant == nullptr || x.size() <= 1 || !is_uniform(*constant)) return x;
  return ir::slice(x, ir::Axes(x.rank(), 0), ir::Axes(x.rank(), 1), Shape(x.rank(), 1));
}

Value rewrite_map(const ir::Node& node, std::vector<Value> operands) {
  for (Value& operand : operands) operand = narrowed(operand);
  if (is_map(node, Op::mul) && is_float(node.type.dtype)) {
    if (const Value result = simplify_product(operands[0], operands[1])) return result;
    if (const Value result = simplify_product(operands[1], operands[0])) return result;
  }
  return operands[0].builder().emit(node, operands);
}

Value rewrite(const ir::Node& node, const std::vector<Value>& operands) {
  if (node.type.size() == 0) return {};
  if (node.is<ir::Reshape>() && operands[0].node().is<ir::Broadcast>()) {
    return reshape_before_broadcast(operands[0], node.type.shape);
  }
  return node.is<ir::Map>() ? rewrite_map(node, operands) : Value{};
}

}  // namespace

ir::Graph recognize_activations(const ir::Graph& graph) {
  Rewriter rewriter(graph);
  return rewriter.run([&](ir::NodeId id) {
    const Value result = rewrite(graph[id], rewriter.operands(id));
    return result ? ir::broadcast(result, graph[id].type.shape) : result;
  });
}

}  // namespace tfkiln::passes
