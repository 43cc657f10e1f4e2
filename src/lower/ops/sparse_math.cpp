// Arithmetic on sparse and ragged tensors. A sparse one is the first three operands: indices, values, shape.

#include <algorithm>

#include "lower/ops/index.h"

namespace tfkiln::lower {
namespace {

/// The coordinates along one axis, which a run checks against the dense shape.
Value coordinates_along(const Context& c, int axis, const Shape& shape) {
  const Value indices = c.ranked(0, 2);
  require(indices.shape() == Shape{c.ranked(1, 1).size(), std::ssize(shape)},
          "the indices have the shape {}, expected [{},{}]", to_string(indices.shape()), c[1].size(),
          shape.size());
  const Value column = cast(element_at(indices, 1, axis), DType::int64);
  c.check(in_range(column, shape[axis]), "an index is outside the shape " + to_string(shape));
  return column;
}

/// Each value's position in a tensor of the shape `target`, which broadcasts to the sparse tensor's.
Value positions_in(const Context& c, const Shape& target) {
  const Shape shape = shape_operand(c, 2);
  require(ir::broadcast_shapes(shape, target) == shape, "the shape {} does not broadcast to {}",
          to_string(target), to_string(shape));
  const Shape padded = joined({Shape(shape.size() - target.size(), 1), target});
  Value position = c.builder().full(DType::int64, c.ranked(1, 1).shape(), 0);
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const Value column = coordinates_along(c, axis, shape);
    if (padded[axis] != 1) position = position * padded[axis] + column;
  }
  return position;
}

void sparse_dense_add(Context& c) {
  require(shape_operand(c, 2) == c[3].shape(), "the shapes {} and {} differ", to_string(shape_operand(c, 2)),
          to_string(c[3].shape()));
  c.give(reshape(scatter_rows(c, flattened(c[3]), positions_in(c, c[3].shape()), c[1], ScalarOp::add),
                 c[3].shape()));
}

Value dense_at_indices(const Context& c) { return gather(flattened(c[3]), 0, positions_in(c, c[3].shape())); }

void sparse_dense_matmul(Context& c) {
  const Shape shape = shape_operand(c, 2);
  if (shape.size() != 2) c.reject(2, "must be that of a matrix");
  const int row_axis = c.flag("adjoint_a") ? 1 : 0;
  const Value dense = c.flag("adjoint_b") ? transposed(c.ranked(3, 2)) : c.ranked(3, 2);
  require(shape[1 - row_axis] == dense.extent(0), "the inner extents, {} and {}, differ", shape[1 - row_axis],
          dense.extent(0));
  const Value terms =
      widened(gather(dense, 0, coordinates_along(c, 1 - row_axis, shape))) * widened(insert_axis(c[1], 1));
  const Value zeros = c.builder().full(terms.dtype(), {shape[row_axis], dense.extent(1)}, 0);
  c.give(cast(scatter(zeros, coordinates_along(c, row_axis, shape), terms, ScalarOp::add), dense.dtype()));
}

/// For each of `count` groups, the greatest of its values; the lowest number for one that has none.
Value greatest_by_group(Value values, Value groups, std::int64_t count) {
  const Value floor = broadcast(lowest(values.builder(), values.dtype()), {count, 1});
  return flattened(scatter(floor, groups, insert_axis(values, 1), ScalarOp::max));
}

Value sum_by_group(Value values, Value groups, std::int64_t count) {
  const Value zeros = values.builder().full(values.dtype(), {count, 1}, 0);
  return flattened(scatter(zeros, groups, insert_axis(values, 1), ScalarOp::add));
}

Value greatest_or_zero(Value values, Value groups, std::int64_t count) {
  const Value members = sum_by_group(values.builder().full(DType::int32, values.shape(), 1), groups, count);
  return select(members > 0, greatest_by_group(values, groups, count), 0);
}

void sparse_softmax(Context& c) {
  Shape shape = shape_operand(c, 2);
  if (shape.size() < 2) c.reject(2, "must have two axes or more");
  shape.back() = 1;
  const Value rows = positions_in(c, shape), x = widened(c[1]);
  const Value terms = exp(x - gather(greatest_by_group(x, rows, element_count(shape)), 0, rows));
  c.give(cast(terms / gather(sum_by_group(terms, rows, element_count(shape)), 0, rows), c[1].dtype()));
}

template <Value (*Combine)(Value values, Value groups, std::int64_t count)>
void sparse_reduce(Context& c) {
  Shape shape = shape_operand(c, 2);
  Axes axes = c.known_integers(3);
  for (std::int64_t& axis : axes) shape[axis = resolve_axis(axis, std::ssize(shape))] = 1;
  const Value result = reshape(Combine(c.ranked(1, 1), positions_in(c, shape), element_count(shape)), shape);
  std::ranges::sort(axes);
  c.give(c.flag("keep_dims") ? result : drop_axes(result, axes));
}

/// Counts the values, operand 1, of each row. The number of bins and the weights are the last two operands.
Value count_in_rows(const Context& c, Value row_of_value, std::int64_t rows) {
  const Value values = cast(c.ranked(1, 1), DType::int64);
  const Value weights = flattened(c[c.count() - 1]);
  const std::int64_t bins = c.known_integer(c.count() - 2);
  require(bins >= 0, "the size, {}, is negative", bins);
  c.check(values >= 0, "a value to count is negative");
  const bool is_binary = c.flag("binary_output");
  const Value added =
      is_binary || weights.size() == 0 ? c.builder().full(weights.dtype(), values.shape(), 1) : weights;
  const Value counts = scatter(c.builder().full(weights.dtype(), {element_count(Shape{rows, bins}), 1}, 0),
                               select(values < bins, row_of_value * bins + values, -1), insert_axis(added, 1),
                               is_binary ? ScalarOp::max : ScalarOp::add);
  return reshape(counts, {rows, bins});
}

void sparse_bincount(Context& c) {
  const Shape shape = shape_operand(c, 2);
  if (shape.size() > 1) return c.give(count_in_rows(c, coordinates_along(c, 0, shape), shape[0]));
  c.give(flattened(count_in_rows(c, c.builder().scalar(DType::int64, 0), 1)));
}

void ragged_bincount(Context& c) {
  const Value splits = c.ranked(0, 1);
  if (splits.size() == 0) c.reject(0, "is empty");
  const std::int64_t rows = splits.size() - 1, count = c[1].size();
  c.check(equal(element_at(splits, 0, 0), 0) & equal(element_at(splits, 0, rows), count),
          "the row splits must ascend from 0 to the number of values");
  // A value's row is the number of rows that end at or before it.
  const Value ends = scatter(c.builder().full(DType::int64, {count, 1}, 0), slice_axis(splits, 0, 1, rows),
                             c.builder().full(DType::int64, {rows, 1}, 1), ScalarOp::add);
  c.give(count_in_rows(c, flattened(scan(insert_axis(ends, 0), ScalarOp::add)), rows));
}

using namespace dtypes;
constexpr std::string_view with_dense = "indices, *values, shape:constant, dense";

constexpr auto ops = std::to_array<Op>({
    {"RaggedBincount", "splits, values, size:constant, *weights", reals, ragged_bincount,
     "binary_output=false"},
    {"SparseBincount", "indices, values, dense_shape:constant, size:constant, *weights", reals,
     sparse_bincount, "binary_output=false"},
    {"SparseDenseCwiseAdd", with_dense, reals, [](Context& c) { c.give(c[1] + dense_at_indices(c)); }},
    {"SparseDenseCwiseDiv", with_dense, floats, [](Context& c) { c.give(c[1] / dense_at_indices(c)); }},
    {"SparseDenseCwiseMul", with_dense, reals, [](Context& c) { c.give(c[1] * dense_at_indices(c)); }},
    {"SparseReduceMax", "indices, *values, shape:constant, reduction_axes:constant", reals,
     sparse_reduce<greatest_or_zero>, "keep_dims=false"},
    {"SparseReduceSum", "indices, *values, shape:constant, reduction_axes:constant", reals,
     sparse_reduce<sum_by_group>, "keep_dims=false"},
    {"SparseSoftmax", "indices, *values, shape:constant", floats, sparse_softmax, "", Mode::device,
     "The indices must be in row-major order."},
    {"SparseTensorDenseAdd", with_dense, reals, sparse_dense_add},
    {"SparseTensorDenseMatMul", with_dense, reals, sparse_dense_matmul, "adjoint_a=false adjoint_b=false"},
});

}  // namespace

Family sparse_math_ops() { return ops; }

}  // namespace tfkiln::lower
