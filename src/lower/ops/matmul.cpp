// Matrix products and Einsum.

#include <algorithm>
#include <map>

#include "lower/ops/complex.h"
#include "lower/ops/nn.h"

namespace tfkiln::lower {
namespace {

Value transposed_if(bool condition, Value x) { return condition ? transposed(x) : x; }

void give_product(Context& c, bool transposes_a, bool transposes_b, bool conjugates) {
  const auto multiply = [&](Value a, Value b) {
    return matmul(transposed_if(transposes_a, a), transposed_if(transposes_b, b));
  };
  if (!is_complex(c.term(0).dtype)) {
    const DType dtype = c.has("Tout") ? c.dtype("Tout") : c[0].dtype();
    return c.give(c.has("Tout") ? multiply(cast(c[0], dtype), cast(c[1], dtype)) : multiply(c[0], c[1]));
  }
  const auto operand = [&](int position, bool adjoint) {
    return adjoint ? conjugate(parts_of(c.term(position))) : parts_of(c.term(position));
  };
  c.give(bilinear(operand(0, conjugates && transposes_a), operand(1, conjugates && transposes_b), multiply));
}

void mat_mul(Context& c) {
  for (const int position : {0, 1}) {
    const Shape& shape = c.term(position).shape;
    if (shape.size() != 2) c.reject(position, "must be a matrix, but has the shape " + to_string(shape));
  }
  give_product(c, c.flag("transpose_a"), c.flag("transpose_b"), false);
}

void batch_mat_mul(Context& c) { give_product(c, c.flag("adj_x"), c.flag("adj_y"), true); }

Value product_of_matrices(const Context& c, Value a, Value b) {
  return matmul(transposed_if(c.flag("transpose_a"), a), transposed_if(c.flag("transpose_b"), b));
}

void sparse_mat_mul(Context& c) {
  c.give(product_of_matrices(c, cast(c.ranked(0, 2), DType::float32), cast(c.ranked(1, 2), DType::float32)));
}

void fused_mat_mul(Context& c) {
  c.give(apply_fused_ops(c, product_of_matrices(c, c.ranked(0, 2), c.ranked(1, 2))));
}

void cross(Context& c) {
  require_same_shape(c, 1, 0);
  require(c[0].extent(-1) == 3, "the vectors have {} elements, not 3", c[0].extent(-1));
  const auto turned = [&](int position, const Axes& order) {
    return gather(c[position], c[0].rank() - 1, c.builder().integers(order));
  };
  c.give(turned(0, {1, 2, 0}) * turned(1, {2, 0, 1}) - turned(0, {2, 0, 1}) * turned(1, {1, 2, 0}));
}

/// One for each axis: a letter, or for an axis of the ellipsis its negative position from the ellipsis's end.
using Labels = std::vector<int>;

struct Labelled {
  Value value;
  Labels labels;

  int axis(int label) const { return static_cast<int>(std::ranges::find(labels, label) - labels.begin()); }
  bool has(int label) const { return axis(label) < std::ssize(labels); }

  Shape extents(const Labels& wanted) const {
    Shape shape;
    for (const int label : wanted) shape.push_back(value.extent(axis(label)));
    return shape;
  }

  Value arranged(std::initializer_list<Labels> groups) const {
    Axes order;
    for (const Labels& group : groups) {
      for (const int label : group) order.push_back(axis(label));
    }
    return transpose(value, order);
  }
};

constexpr std::string_view ellipsis = "...";

Labels read_labels(std::string_view subscripts, int ellipsis_axes) {
  Labels labels;
  while (!subscripts.empty()) {
    const bool expands = subscripts.starts_with(ellipsis);
    for (; expands && ellipsis_axes > 0; --ellipsis_axes) labels.push_back(-ellipsis_axes);
    require(expands || subscripts.front() != '.', "a dot in the equation is not part of an ellipsis");
    if (!expands) labels.push_back(static_cast<unsigned char>(subscripts.front()));
    subscripts.remove_prefix(expands ? ellipsis.size() : 1);
  }
  require(ellipsis_axes == 0, "the equation does not account for every axis");
  return labels;
}

/// Takes the diagonal wherever a label is repeated.
Labelled without_repeats(Labelled x) {
  for (int axis = x.value.rank() - 1; axis > 0; --axis) {
    const int first = x.axis(x.labels[axis]);
    if (first == axis) continue;
    const std::int64_t extent = x.value.extent(axis);
    const Value adjacent = move_axis(x.value, axis, first + 1);
    const Value merged = reshape(
        adjacent, joined({extents(adjacent, 0, first), {extent * extent}, extents(adjacent, first + 2)}));
    x.value = slice_axis(merged, first, 0, extent, extent + 1);
    x.labels.erase(x.labels.begin() + axis);
  }
  return x;
}

/// Sums over the labels that neither the output nor the other operand has.
Labelled without_unused(Labelled x, const Labelled& output, const Labelled& other) {
  const auto unused = [&](int label) { return !output.has(label) && !other.has(label); };
  Axes axes;
  for (const int label : x.labels) {
    if (unused(label)) axes.push_back(x.axis(label));
  }
  if (!axes.empty()) x.value = drop_axes(sum(x.value, axes), axes);
  std::erase_if(x.labels, unused);
  return x;
}

Labelled contract(Labelled a, Labelled b, const Labelled& output) {
  // A weight goes on the right. Otherwise the operand with the output's last axis does, to save a transpose.
  const bool ends_in_a = !output.labels.empty() && !b.has(output.labels.back());
  if (a.value.is_known() == b.value.is_known() ? ends_in_a : a.value.is_known()) std::swap(a, b);
  Labels batch;
  Labels inner;
  Labels rows;
  Labels columns;
  for (const int label : a.labels)
    (!b.has(label) ? rows : output.has(label) ? batch : inner).push_back(label);
  for (const int label : b.labels) {
    if (!a.has(label)) columns.push_back(label);
  }
  const auto matrices = [&](const Labelled& x, const Labels& first, const Labels& second) {
    return reshape(
        x.arranged({batch, first, second}),
        joined({x.extents(batch), {element_count(x.extents(first)), element_count(x.extents(second))}}));
  };
  const Value product = matmul(matrices(a, rows, inner), matrices(b, inner, columns));
  Labelled result{reshape(product, joined({extents(product, 0, product.rank() - 2), a.extents(rows),
                                           b.extents(columns)})),
                  batch};
  for (const Labels& group : {rows, columns})
    result.labels.insert(result.labels.end(), group.begin(), group.end());
  return result;
}

/// A label that the output repeats becomes a diagonal among zeros.
Value arrange_output(const Labelled& x, const Labelled& output) {
  Labels distinct;
  Shape narrow;
  for (const int label : output.labels) {
    require(x.has(label), "the output has a label that no input has");
    const bool is_first = output.axis(label) == std::ssize(narrow);
    if (is_first) distinct.push_back(label);
    narrow.push_back(is_first ? x.value.extent(x.axis(label)) : 1);
  }
  Value result = reshape(x.arranged({distinct}), narrow);
  const Shape shape = x.extents(output.labels);
  for (int axis = 0; axis < result.rank(); ++axis) {
    const int first = output.axis(output.labels[axis]);
    if (first == axis) continue;
    result =
        select(equal(coordinate(result.builder(), shape, axis), coordinate(result.builder(), shape, first)),
               result, 0);
  }
  return result;
}

Value einsum(std::string equation, const std::vector<Value>& values) {
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  require(arrow != std::string::npos && values.size() <= 2 &&
              std::ranges::count(equation, ',') + 1 == std::ssize(values),
          "the equation \"{}\" does not describe {} operands and a result", equation, values.size());
  std::string_view inputs = std::string_view(equation).substr(0, arrow);
  std::array<Labelled, 2> operands;
  std::map<int, std::int64_t> extent_of;
  int broadcast_axes = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::string_view subscripts = inputs.substr(0, inputs.find(','));
    inputs.remove_prefix(std::min(inputs.size(), subscripts.size() + 1));
    const int unnamed = values[i].rank() - static_cast<int>(read_labels(subscripts, 0).size());
    const Labels labels = read_labels(subscripts, unnamed);
    for (int axis = 0; axis < values[i].rank(); ++axis) {
      const std::int64_t extent = values[i].extent(axis);
      require(labels[axis] < 0 || extent_of.emplace(labels[axis], extent).first->second == extent,
              "the label '{}' stands for axes of different extents", static_cast<char>(labels[axis]));
    }
    operands.at(i) = without_repeats({values[i], labels});
    broadcast_axes = std::max(broadcast_axes, unnamed);
  }
  const Labelled output{.labels = read_labels(std::string_view(equation).substr(arrow + 2), broadcast_axes)};
  const Labelled first = without_unused(operands[0], output, operands[1]);
  return arrange_output(
      values.size() == 1 ? first : contract(first, without_unused(operands[1], output, first), output),
      output);
}

void lower_einsum(Context& c) {
  const std::string equation = c.string("equation");
  if (!is_complex(c.term(0).dtype)) return c.give(einsum(equation, c.values(0, c.count())));
  if (c.count() == 1)
    return c.give(parts_of(c.term(0)).each([&](Value part) { return einsum(equation, {part}); }));
  c.give(bilinear(parts_of(c.term(0)), parts_of(c.term(1)),
                  [&](Value a, Value b) { return einsum(equation, {a, b}); }));
}

using namespace dtypes;
constexpr std::string_view untransposed = "transpose_a=false transpose_b=false";
constexpr std::string_view no_adjoints = "adj_x=false adj_y=false";

constexpr auto ops = std::to_array<Op>({
    {"BatchMatMul", "x, y:either", numbers, batch_mat_mul, no_adjoints},
    {"BatchMatMulV2", "x, y:either", numbers, batch_mat_mul, no_adjoints},
    {"BatchMatMulV3", "x, y:either", numbers, batch_mat_mul, no_adjoints},
    {"Cross", "a, b", reals, cross},
    {"Einsum", "inputs...:either", numbers, lower_einsum},
    {"MatMul", "a, b:either", numbers, mat_mul, untransposed},
    {"SparseMatMul", "a, b:either", {DType::bfloat16, DType::float32}, sparse_mat_mul, untransposed},
    {"_FusedMatMul", "a, b:either, args...", floats, fused_mat_mul,
     "transpose_a=false transpose_b=false data_format=NHWC fused_ops= epsilon=0.0001 leakyrelu_alpha=0.2"},
});

}  // namespace

Family matmul_ops() { return ops; }

}  // namespace tfkiln::lower
