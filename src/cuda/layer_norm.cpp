#include "cuda/layer_norm.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "cuda/codegen/addressing.h"

namespace tfkiln::cuda {
namespace {

using ir::ScalarOp;
using passes::Instruction;
using Kind = Instruction::Kind;
using Column = std::vector<double>;

enum Symbol { element, mean, mean_square, scale, symbols };
/// The power of each symbol. `scale` is 1 / sqrt(variance + epsilon).
using Monomial = std::array<int, symbols>;
/// Each coefficient has a value for every column.
using Polynomial = std::map<Monomial, Column>;

constexpr Monomial power(Symbol symbol, int exponent = 1) {
  Monomial monomial{};
  monomial[symbol] = exponent;
  return monomial;
}

constexpr Monomial operator*(Monomial a, const Monomial& b) {
  for (int i = 0; i < symbols; ++i) a[i] += b[i];
  return a;
}

/// Up to the rounding of constants such as 1 / columns.
bool is_near(double a, double b) { return std::abs(a - b) <= 1e-6 * std::max(std::abs(a), std::abs(b)); }

bool is_uniform(const Column& column, double value) {
  return std::ranges::all_of(column, [&](double each) { return is_near(each, value); });
}

class Expander {
 public:
  Expander(const ir::Graph& graph, const passes::Group& group)
      : graph_(graph), columns_(group.columns), size_(group.rows * group.columns) {}

  std::optional<LayerNorm> recognise(const passes::Program& program) {
    constexpr std::size_t most_terms = 8;
    for (const Instruction& step : program) {
      const auto value = step.dtype == DType::float32 ? expand(step) : std::nullopt;
      if (!value || value->size() > most_terms) return std::nullopt;
      values_.push_back(*value);
    }
    Polynomial result = values_.back();
    norm_.gain = take(result, power(element) * power(scale));
    norm_.shift = take(result, {});
    const Column by_mean = take(result, power(mean) * power(scale));
    const bool centred =
        std::ranges::equal(norm_.gain, by_mean, [](double a, double b) { return is_near(a, -b); });
    return has_root_ && centred && result.empty() ? std::optional(norm_) : std::nullopt;
  }

 private:
  Polynomial term(const Monomial& monomial, double coefficient = 1) const {
    return {{monomial, Column(columns_, coefficient)}};
  }

  Column take(Polynomial& polynomial, const Monomial& monomial) const {
    const auto node = polynomial.extract(monomial);
    return node ? node.mapped() : Column(columns_);
  }

  /// sum += a * b
  Polynomial multiply_add(Polynomial sum, const Polynomial& a, const Polynomial& b) const {
    for (const auto& [left, x] : a) {
      for (const auto& [right, y] : b) {
        Column& total = sum.try_emplace(left * right, columns_).first->second;
        for (std::int64_t i = 0; i < columns_; ++i) total[i] += x[i] * y[i];
      }
    }
    return sum;
  }

  std::optional<Polynomial> expand(const Instruction& step) {
    if (const auto constants = column_constants(graph_, step, columns_))
      return Polynomial{{Monomial{}, *constants}};
    if (step.kind == Kind::map) return expand_map(step);
    if (step.kind == Kind::reduce && step.op == ScalarOp::add) return row_sum(values_[step.arguments[0]]);
    if (step.kind != Kind::load || step.view != passes::View::identity(size_) ||
        (norm_.source >= 0 && norm_.source != step.buffer)) {
      return std::nullopt;
    }
    norm_.source = step.buffer;
    return term(power(element));
  }

  std::optional<Polynomial> expand_map(const Instruction& step) {
    const Polynomial &a = values_[step.arguments.front()], &b = values_[step.arguments.back()];
    switch (step.op) {
      case ScalarOp::add:
        return multiply_add(a, b, term({}));
      case ScalarOp::sub:
        return multiply_add(a, b, term({}, -1));
      case ScalarOp::neg:
        return multiply_add({}, a, term({}, -1));
      case ScalarOp::mul:
        return multiply_add({}, a, b);
      case ScalarOp::div:
        return b.size() == 1 ? std::optional(multiply_add({}, a, inverse(*b.begin()))) : std::nullopt;
      case ScalarOp::sqrt:
      case ScalarOp::rsqrt:
        return takes_root_of(a) ? std::optional(term(power(scale, step.op == ScalarOp::sqrt ? -1 : 1)))
                                : std::nullopt;
      default:
        return std::nullopt;
    }
  }

  static Polynomial inverse(std::pair<Monomial, Column> single) {
    for (int& exponent : single.first) exponent = -exponent;
    for (double& coefficient : single.second) coefficient = 1 / coefficient;
    return {single};
  }

  std::optional<Polynomial> row_sum(const Polynomial& summand) const {
    Polynomial sum;
    for (const auto& [monomial, coefficients] : summand) {
      const int degree = monomial[element];
      if (degree < 0 || degree > 2 || !is_uniform(coefficients, coefficients[0])) return std::nullopt;
      const Monomial average = degree == 0 ? Monomial{} : power(degree == 1 ? mean : mean_square);
      sum = multiply_add(sum, term(monomial * power(element, -degree), coefficients[0]),
                         term(average, static_cast<double>(columns_)));
    }
    return sum;
  }

  /// Whether this is the one root, that of the variance plus a positive number.
  bool takes_root_of(Polynomial radicand) {
    const Column epsilon = take(radicand, {});
    const bool is_variance =
        is_uniform(take(radicand, power(mean_square)), 1) && is_uniform(take(radicand, power(mean, 2)), -1);
    if (has_root_ || !is_variance || !radicand.empty() || epsilon[0] <= 0 || !is_uniform(epsilon, epsilon[0]))
      return false;
    norm_.epsilon = static_cast<float>(epsilon[0]);
    return has_root_ = true;
  }

  const ir::Graph& graph_;
  const std::int64_t columns_, size_;
  std::vector<Polynomial> values_;
  LayerNorm norm_;
  bool has_root_ = false;
};

}  // namespace

std::optional<LayerNorm> as_layer_norm(const ir::Graph& graph, const passes::Group& group) {
  if (group.kind != passes::Group::Kind::rows ||
      graph[group.output].type.size() != group.rows * group.columns)
    return std::nullopt;
  return Expander(graph, group).recognise(group.program);
}

std::optional<Column> column_constants(const ir::Graph& graph, const Instruction& step,
                                       std::int64_t columns) {
  if (step.dtype != DType::float32) return std::nullopt;
  if (step.kind == Kind::constant) return Column(columns, step.value.values<float>()[0]);
  if (step.kind != Kind::load || !is_per_column({step}, graph, columns)) return std::nullopt;
  const std::span<const float> values = graph[step.buffer].as<ir::Constant>()->value().values<float>();
  Column column(columns);
  for (std::int64_t i = 0; i < columns; ++i) column[i] = values[step.view(i)];
  return column;
}

}  // namespace tfkiln::cuda
