// Rearranging ragged tensors.

#include <cmath>

#include "lower/host/common.h"

namespace tfkiln::lower {
namespace {

/// The row splits of each ragged axis, outermost first.
using Nesting = std::vector<Integers>;

std::int64_t row_count(const Tensor& values) {
  row_shape(values);  // Rejects a scalar.
  return values.shape()[0];
}

Nesting nesting_of(Arguments splits, const Tensor& values) {
  require(!splits.empty(), "it has no row splits");
  Nesting nesting(splits.size());
  std::int64_t count = row_count(values);
  for (std::size_t level = splits.size(); level-- > 0; count = std::ssize(nesting[level]) - 1) {
    nesting[level] = row_splits_of(splits[level], count);
  }
  return nesting;
}

/// The same, from partitions that may each be row splits or the row of each value.
Nesting nesting_of(Arguments partitions, std::span<const std::string> kinds, const Tensor& values) {
  require(!kinds.empty() && partitions.size() == kinds.size(),
          "its operands do not match row_partition_types");
  std::optional<std::int64_t> rows;
  Results splits;
  for (std::size_t i = 0; i < kinds.size(); ++i) {
    if (kinds[i] == "FIRST_DIM_SIZE" && i == 0) {
      rows = integer_of(partitions[0]);
      continue;
    }
    if (kinds[i] == "ROW_SPLITS") {
      splits.push_back(partitions[i]);
    } else {
      require(kinds[i] == "VALUE_ROWIDS" && rows, "row_partition_types cannot be [{}]", join(kinds));
      const Integers row_of_value = integers_of(partitions[i]);
      require(std::ranges::is_sorted(row_of_value), "the row ids are out of order");
      splits.push_back(integer_vector(splits_of_rows(row_of_value, *rows)));
    }
    rows = splits.back().size() == 0 ? 0 : integers_of(splits.back()).back();
  }
  return nesting_of(splits, values);
}

/// The smallest dense shape that holds the tensor.
Shape bounding_shape(const Nesting& nesting, const Tensor& values) {
  Shape shape{std::ssize(nesting[0]) - 1};
  for (const Integers& splits : nesting) shape.push_back(Ragged{.splits = splits}.longest());
  return joined({shape, row_shape(values)});
}

/// The shape asked for, where -1 stands for the tensor's own extent, or as a scalar for its whole shape.
Shape requested_shape(const Tensor& request, Shape shape) {
  if (request.shape().empty()) return shape;
  const Integers wanted = integers_of(request);
  require(wanted.size() == shape.size(), "the shape {} does not have the tensor's rank, {}",
          to_string(wanted), shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (wanted[axis] >= 0) shape[axis] = wanted[axis];
  }
  return shape;
}

Results to_dense(Arguments arguments, std::span<const std::string> kinds) {
  const Tensor& values = arguments[1];
  const Nesting nesting = nesting_of(arguments.subspan(3), kinds, values);
  const Shape shape = requested_shape(arguments[0], bounding_shape(nesting, values));
  const Shape inner = row_shape(values);
  require(std::equal(inner.rbegin(), inner.rend(), shape.rbegin()),
          "the shape {} does not end in that of a value, {}", to_string(shape), to_string(inner));
  element_count(std::span(shape).first(nesting.size() + 1));  // Rejects a shape that overflows.
  // Axis by axis, the row that each place of the dense tensor holds, or -1.
  Integers sources = axis_range(0, shape[0]);
  std::ranges::replace_if(sources, [&](std::int64_t row) { return row >= std::ssize(nesting[0]) - 1; }, -1);
  for (std::size_t level = 0; level < nesting.size(); ++level) {
    const Integers& splits = nesting[level];
    const std::int64_t extent = shape[level + 1];
    Integers next(sources.size() * extent, -1);
    for (std::size_t place = 0; place < sources.size(); ++place) {
      const std::int64_t row = sources[place];
      const std::int64_t kept = row < 0 ? 0 : std::min(extent, splits[row + 1] - splits[row]);
      for (std::int64_t i = 0; i < kept; ++i) next[place * extent + i] = splits[row] + i;
    }
    sources = std::move(next);
  }
  const Tensor filler = take_rows(arguments[2].reshaped({arguments[2].size()}),
                                  broadcast_positions(arguments[2].shape(), inner));
  return {take_rows(values, sources, filler).reshaped(shape)};
}

void ragged_tensor_to_tensor(Context& c) {
  c.give_host(
      [kinds = c.strings("row_partition_types")](Arguments arguments) { return to_dense(arguments, kinds); });
}

Results to_sparse(Arguments arguments) {
  const Tensor& values = arguments.back();
  Nesting nesting = nesting_of(arguments.first(arguments.size() - 1), values);
  const Shape shape = bounding_shape(nesting, values);
  // The axes of a value are ragged ones whose rows happen to be equal.
  for (const std::int64_t extent : row_shape(values)) {
    Integers splits = axis_range(0, nesting.back().back() + 1);
    for (std::int64_t& split : splits) split *= extent;
    nesting.push_back(std::move(splits));
  }
  Integers indices = axis_range(0, shape[0]);
  for (std::int64_t rank = 1; const Integers& splits : nesting) {
    Integers longer;
    for (std::int64_t row = 0; row + 1 < std::ssize(splits); ++row) {
      for (std::int64_t i = 0; i < splits[row + 1] - splits[row]; ++i) {
        longer.insert(longer.end(), indices.begin() + row * rank, indices.begin() + (row + 1) * rank);
        longer.push_back(i);
      }
    }
    indices = std::move(longer);
    ++rank;
  }
  const Tensor flat(values.dtype(), {values.size()});
  copy_elements(flat, 0, values, 0, values.size());
  return {integer_tensor(indices, {values.size(), std::ssize(shape)}), flat, integer_vector(shape)};
}

Results gather_ragged(Arguments arguments) {
  const Tensor& values = arguments[arguments.size() - 2];
  const Shape& index_shape = arguments.back().shape();
  const Nesting nesting = nesting_of(arguments.first(arguments.size() - 2), values);
  const DType splits_type = arguments[0].dtype();
  Results results;
  for (std::size_t axis = 1; axis < index_shape.size(); ++axis) {
    Integers splits = axis_range(0, element_count(std::span(index_shape).first(axis)) + 1);
    for (std::int64_t& split : splits) split *= index_shape[axis];
    results.push_back(integer_vector(splits, splits_type));
  }
  Integers rows = integers_of(arguments.back());
  for (const Integers& splits : nesting) {
    Integers children, new_splits{0};
    for (const std::int64_t row : rows) {
      require(row >= 0 && row < std::ssize(splits) - 1, "the index {} is not in [0, {})", row,
              splits.size() - 1);
      for (std::int64_t child = splits[row]; child < splits[row + 1]; ++child) children.push_back(child);
      new_splits.push_back(std::ssize(children));
    }
    results.push_back(integer_vector(new_splits, splits_type));
    rows = std::move(children);
  }
  // A scalar index takes one row out, and with it the outermost axis.
  if (index_shape.empty()) results.erase(results.begin());
  results.push_back(take_rows(values, rows));
  return results;
}

template <class T>
std::int64_t range_length(T start, T limit, T delta) {
  require(delta != 0, "a delta is zero");
  // Wide enough to hold the difference of any two int64 exactly.
  using Wide = std::conditional_t<std::is_integral_v<T>, long double, T>;
  const Wide steps =
      std::ceil((static_cast<Wide>(limit) - static_cast<Wide>(start)) / static_cast<Wide>(delta));
  require(steps < static_cast<Wide>(INT32_MAX), "the range from {} to {} is too long", start, limit);
  return steps > 0 ? static_cast<std::int64_t>(steps) : 0;
}

template <class T>
Results ranges_of(Arguments arguments, DType splits_type) {
  std::optional<std::int64_t> rows;
  for (const Tensor& bound : arguments) {
    require(bound.dtype() == arguments[0].dtype(), "the starts, limits and deltas differ in dtype");
    if (bound.shape().empty()) continue;
    require(bound.shape() == Shape{rows.value_or(bound.size())},
            "the starts, limits and deltas differ in shape");
    rows = bound.size();
  }
  std::vector<T> values;
  Integers splits{0};
  for (std::int64_t row = 0; row < rows.value_or(1); ++row) {
    const auto bound = [&](int which) {
      return arguments[which].values<T>()[arguments[which].shape().empty() ? 0 : row];
    };
    const std::int64_t length = range_length(bound(0), bound(1), bound(2));
    for (std::int64_t i = 0; i < length; ++i) values.push_back(i == 0 ? bound(0) : values.back() + bound(2));
    splits.push_back(std::ssize(values));
  }
  return {integer_vector(splits, splits_type),
          Tensor::copy_of(arguments[0].dtype(), {splits.back()}, values.data())};
}

void ragged_range(Context& c) {
  const DType dtype = c.term(0).dtype;
  const auto make = dtype == DType::int32     ? ranges_of<std::int32_t>
                    : dtype == DType::int64   ? ranges_of<std::int64_t>
                    : dtype == DType::float32 ? ranges_of<float>
                                              : ranges_of<double>;
  c.give_host(
      [make, splits_type = c.dtype("Tsplits")](Arguments arguments) { return make(arguments, splits_type); });
}

using namespace dtypes;

constexpr auto ops = std::to_array<Op>({
    {"RaggedGather", "nested_splits..., *values, indices", all, on_host<gather_ragged>, "", Mode::host},
    {"RaggedRange", "starts, limits, deltas", indices | DTypes{DType::float32, DType::float64}, ragged_range,
     "Tsplits=int64", Mode::host},
    {"RaggedTensorToSparse", "nested_splits..., *values", all, on_host<to_sparse>, "", Mode::host},
    {"RaggedTensorToTensor", "shape, *values, default_value, row_partitions...", all, ragged_tensor_to_tensor,
     "", Mode::host},
});

}  // namespace

Family ragged_ops() { return ops; }

}  // namespace tfkiln::lower
