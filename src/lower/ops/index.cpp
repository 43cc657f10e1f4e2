// Gathers, scatters and searches.

#include "lower/ops/index.h"

#include <algorithm>

namespace tfkiln::lower {
namespace {

std::string index_complaint(const Shape& shape) {
  return text("an index is out of range for the extents {}", to_string(shape));
}

/// The flat position that each row of coordinates names, or -1 if it is outside the leading axes of `table`.
Value flat_index(Value coordinates, Value table) {
  require(
      coordinates.rank() >= 1 && is_integer(coordinates.dtype()) && coordinates.extent(-1) <= table.rank(),
      "indices of shape {} cannot address a tensor of shape {}", to_string(coordinates.shape()),
      to_string(table.shape()));
  const int last = coordinates.rank() - 1;
  Value flat = table.builder().full(DType::int64, extents(coordinates, 0, last), 0);
  Value inside = table.builder().scalar(DType::boolean, true);
  for (int axis = 0; axis < coordinates.extent(last); ++axis) {
    const Value position = cast(element_at(coordinates, last, axis), DType::int64);
    flat = flat * table.extent(axis) + position;
    inside = inside & in_range(position, table.extent(axis));
  }
  return select(inside, flat, -1);
}

void lower_gather(Context& c) {
  const int axis = resolve_axis(c.count() > 2 ? c.known_integer(2) : 0, c[0].rank());
  const std::int64_t batch_axes = c.integer("batch_dims");
  require(std::abs(batch_axes) <= c[1].rank(), "batch_dims is {}, but the indices have rank {}", batch_axes,
          c[1].rank());
  c.give(gather_batched(c[0], axis, index_operand(c, 1),
                        static_cast<int>(batch_axes < 0 ? batch_axes + c[1].rank() : batch_axes),
                        c.message(index_complaint({c[0].extent(axis)}))));
}

bool ignores_bad_indices(const Context& c) {
  return c.has("bad_indices_policy") && c.string("bad_indices_policy") == "IGNORE";
}

void gather_nd(Context& c) {
  const Value rows = flat_index(c[1], c[0]);
  const auto depth = static_cast<int>(c[1].extent(-1));
  const std::string error = ignores_bad_indices(c) ? "" : c.message(index_complaint(extents(c[0], 0, depth)));
  c.give(
      reshape(gather(as_matrix(c[0], depth), 0, rows, error), joined({rows.shape(), extents(c[0], depth)})));
}

void lower_scatter_nd(Context& c) {
  const ScalarOp combine = c[1].dtype() == DType::boolean ? ScalarOp::max : ScalarOp::add;
  c.give(scatter_nd(c, c.builder().full(c[1].dtype(), shape_operand(c, 2), 0), c[0], c[1], combine));
}

template <ScalarOp Combine>
void tensor_scatter(Context& c) {
  c.give(scatter_nd(c, c[0], c[1], c[2], Combine));
}

void inplace(Context& c, Value updates, ScalarOp combine) {
  const Value rows = floor_mod(c.ranked(1, 1), c.builder().scalar(c[1].dtype(), c[0].extent(0)));
  c.give(scatter_rows(c, c[0], rows, updates, combine));
}

void invert_permutation(Context& c) {
  const Value order = c.ranked(0, 1);
  const Value unset = c.builder().full(order.dtype(), order.shape(), -1);
  const Value inverse =
      scatter_rows(c, unset, order, c.builder().iota(order.dtype(), order.size()), ScalarOp::select);
  c.check(inverse >= 0, "the permutation repeats an index");
  c.give(inverse);
}

void dynamic_stitch(Context& c) {
  const int count = c.count() / 2;
  const Shape row_shape = extents(c[count], c[0].rank());
  std::vector<Value> indices;
  std::vector<Value> rows;
  for (int i = 0; i < count; ++i) {
    if (c[count + i].shape() != joined({c[i].shape(), row_shape}))
      c.reject(count + i, "does not match the shape of its indices");
    indices.push_back(flattened(cast(index_operand(c, i), DType::int64)));
    rows.push_back(reshape(c[count + i], joined({{c[i].size()}, row_shape})));
  }
  const Value index = concat(indices, 0);
  const std::int64_t length = known_scalar(c, maximum(reduce(index, ScalarOp::max, {0}), -1) + 1);
  const Value zeros = c.builder().full(rows[0].dtype(), joined({{length}, row_shape}), 0);
  c.give(scatter_rows(c, zeros, index, concat(rows, 0), ScalarOp::select));
}

void one_hot(Context& c) {
  const int rank = c[0].rank() + 1;
  const int axis = resolve_axis(c.integer("axis"), rank);
  // float32 holds every class exactly, and a device compares and selects it in one step.
  const std::int64_t depth = c.known_integer(1);
  const DType dtype = depth <= 1 << 24 ? DType::float32 : DType::int64;
  const Value classes = along(c.builder().fold(c.builder().iota(dtype, depth)), axis, rank);
  c.give(select(equal(insert_axis(cast(c[0], dtype), axis), classes), scalar_operand(c, 2),
                scalar_operand(c, 3)));
}

/// For each row, how many of the `sorted` numbers come before each of the `values`: a binary search.
Value search_sorted(Value sorted, Value values, bool counts_equals) {
  const std::int64_t length = sorted.extent(1);
  Value count = sorted.builder().full(length < 1 << 30 ? DType::int32 : DType::int64, values.shape(), 0);
  // The answer lies from `count` to `count + open`, so no probe leaves the row.
  for (std::int64_t open = length; open > 0; open /= 2) {
    const Value index = count + (open - 1) / 2;
    const Value probe =
        sorted.extent(0) == 1 ? gather(flattened(sorted), 0, index) : gather_batched(sorted, 1, index, 1);
    const Value further = count + (open + 1) / 2;
    count = counts_equals ? select(values < probe, count, further) : select(probe < values, further, count);
  }
  return count;
}

template <bool Upper>
void bound(Context& c) {
  c.give(cast(search_sorted(c.ranked(0, 2), c.ranked(1, 2), Upper), c.dtype("out_type")));
}

void bucketize(Context& c) {
  // Few boundaries are compared one by one, which fuses with the neighbouring ops.
  constexpr std::size_t most_compared = 16;
  const std::vector<float> listed = c.numbers("boundaries");
  require(std::ranges::is_sorted(listed), "the boundaries are not sorted");
  const Value x = c[0].dtype() == DType::float64 ? c[0] : cast(c[0], DType::float32);
  if (listed.size() > most_compared) {
    const Value boundaries = c.builder().reals(std::vector<double>(listed.begin(), listed.end()), x.dtype());
    return c.give(cast(reshape(search_sorted(as_matrix(boundaries, 0), as_matrix(x, 0), true), x.shape()),
                       DType::int32));
  }
  Value bucket = c.builder().full(DType::int32, x.shape(), 0);
  for (const float boundary : listed) bucket = bucket + cast(~(x < boundary), DType::int32);
  c.give(bucket);
}

using namespace dtypes;
constexpr Mode by_parts = Mode::by_parts;
constexpr std::string_view scatter_operands = "tensor, indices, updates";

constexpr auto ops = std::to_array<Op>({
    {"Bucketize", "input", reals, bucketize},
    {"DynamicStitch", "indices..., *data...", all, dynamic_stitch, "", by_parts},
    {"Gather", "params, indices", all, lower_gather, "batch_dims=0", by_parts},
    {"GatherNd", "params, indices", all, gather_nd, "", by_parts},
    {"GatherV2", "params, indices, axis:constant", all, lower_gather, "batch_dims=0", by_parts},
    {"InplaceAdd", "x, i, v", numbers, [](Context& c) { inplace(c, c[2], ScalarOp::add); }, "", by_parts,
     "Returns a new tensor."},
    {"InplaceSub", "x, i, v", numbers, [](Context& c) { inplace(c, -c[2], ScalarOp::add); }, "", by_parts,
     "Returns a new tensor."},
    {"InplaceUpdate", "x, i, v", all, [](Context& c) { inplace(c, c[2], ScalarOp::select); }, "", by_parts,
     "Returns a new tensor."},
    {"InvertPermutation", "x", indices, invert_permutation},
    {"LowerBound", "sorted_inputs, values", reals, bound<false>, "out_type=int32"},
    {"OneHot", "indices, depth:constant, *on_value, off_value", all, one_hot, "axis=-1", by_parts},
    {"ParallelDynamicStitch", "indices..., *data...", all, dynamic_stitch, "", by_parts},
    {"ScatterNd", "indices, *updates, shape:constant", numbers | booleans, lower_scatter_nd, "", by_parts},
    {"ScatterNdNonAliasingAdd", "input, indices, updates", numbers, tensor_scatter<ScalarOp::add>, "",
     by_parts},
    {"TensorScatterAdd", scatter_operands, numbers, tensor_scatter<ScalarOp::add>, "", by_parts},
    {"TensorScatterMax", scatter_operands, reals, tensor_scatter<ScalarOp::max>},
    {"TensorScatterMin", scatter_operands, reals, tensor_scatter<ScalarOp::min>},
    {"TensorScatterSub", scatter_operands, numbers,
     [](Context& c) { c.give(scatter_nd(c, c[0], c[1], -c[2], ScalarOp::add)); }, "", by_parts},
    {"TensorScatterUpdate", scatter_operands, all, tensor_scatter<ScalarOp::select>, "", by_parts},
    {"UpperBound", "sorted_inputs, values", reals, bound<true>, "out_type=int32"},
});

Value scatter_slices(const Context& c, Value base, int depth, Value rows, Value updates, ScalarOp combine) {
  const Shape expected = joined({rows.shape(), extents(base, depth)});
  require(updates.shape() == expected, "the updates have the shape {}, expected {}",
          to_string(updates.shape()), to_string(expected));
  const Value table = as_matrix(base, depth);
  if (!ignores_bad_indices(c))
    c.check(in_range(rows, table.extent(0)), index_complaint(extents(base, 0, depth)));
  return reshape(scatter(table, flattened(rows), as_matrix(updates, rows.rank()), combine), base.shape());
}

}  // namespace

Value scatter_rows(const Context& c, Value base, Value index, Value updates, ScalarOp combine) {
  return scatter_slices(c, base, 1, index, updates, combine);
}

Value scatter_nd(const Context& c, Value base, Value index, Value updates, ScalarOp combine) {
  // A vector lists single coordinates, unless the updates say that it is one tuple of them.
  if (index.rank() == 1 && updates.shape() == joined({index.shape(), extents(base, 1)}))
    index = insert_axis(index, 1);
  const Value rows = flat_index(index, base);
  return scatter_slices(c, base, static_cast<int>(index.extent(-1)), rows, updates, combine);
}

Family index_ops() { return ops; }

}  // namespace tfkiln::lower
