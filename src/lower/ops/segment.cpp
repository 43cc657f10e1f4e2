// Reductions over segments, and histograms.

#include "lower/ops/common.h"

namespace tfkiln::lower {
namespace {

enum class Statistic : std::uint8_t { sum, mean, sqrt_n, product, min, max };

/// Combines rows [n, inner] into `count` rows, which start as `initial`.
Value combine_rows(Value rows, Value ids, std::int64_t count, ScalarOp combine, Value initial) {
  return scatter(broadcast(initial, {count, rows.extent(1)}), ids, rows, combine);
}

/// [count, 1].
Value segment_sizes(Value ids, std::int64_t count, DType dtype) {
  return combine_rows(ids.builder().full(dtype, {ids.size(), 1}, 1), ids, count, ScalarOp::add,
                      ids.builder().scalar(dtype, 0));
}

/// `ids` has the shape of the leading axes of `data`. Rows with an id out of range are dropped.
Value segment_reduce(Statistic statistic, Value data, Value ids, std::int64_t count) {
  require(extents(data, 0, ids.rank()) == ids.shape(),
          "segment ids of shape {} do not match data of shape {}", to_string(ids.shape()),
          to_string(data.shape()));
  require(count >= 0, "the number of segments is negative");
  ir::Builder& builder = data.builder();
  const Value rows = as_matrix(widened(data), ids.rank());
  const auto combined = [&](ScalarOp combine, Value initial) {
    return combine_rows(rows, flattened(ids), count, combine, cast(initial, rows.dtype()));
  };
  Value result = statistic == Statistic::min       ? combined(ScalarOp::min, highest(builder, data.dtype()))
                 : statistic == Statistic::max     ? combined(ScalarOp::max, lowest(builder, data.dtype()))
                 : statistic == Statistic::product ? combined(ScalarOp::mul, builder.scalar(data.dtype(), 1))
                                                   : combined(ScalarOp::add, builder.scalar(data.dtype(), 0));
  if (statistic == Statistic::mean || statistic == Statistic::sqrt_n) {
    const Value sizes = maximum(segment_sizes(flattened(ids), count, rows.dtype()), 1);
    result = result / (statistic == Statistic::mean ? sizes : sqrt(sizes));
  }
  return reshape(cast(result, data.dtype()), joined({{count}, extents(data, ids.rank())}));
}

Value sorted_ids(const Context& c, int position) {
  c.ranked(position, 1);
  const Value ids = index_operand(c, position);
  c.check(pad_or_crop(ids, 0, 1, -1) <= ids, "the segment ids are negative or not sorted");
  return ids;
}

std::int64_t count_of_sorted(const Context& c, Value ids) {
  return ids.size() == 0 ? 0 : known_scalar(c, element_at(ids, 0, ids.size() - 1) + 1);
}

template <Statistic Kind>
void sorted_segments(Context& c) {
  const Value ids = sorted_ids(c, 1);
  const std::int64_t count = count_of_sorted(c, ids);
  if (Kind != Statistic::min && Kind != Statistic::max) return c.give(segment_reduce(Kind, c[0], ids, count));
  // These start from the segment's first row, and leave an empty segment at zero.
  const Value rows = as_matrix(c[0], 1);
  const Value any_row = combine_rows(rows, ids, count, ScalarOp::select, c.builder().scalar(rows.dtype(), 0));
  const Value extremes = scatter(any_row, ids, rows, Kind == Statistic::min ? ScalarOp::min : ScalarOp::max);
  c.give(reshape(extremes, joined({{count}, extents(c[0], 1)})));
}

Value bounded_ids(const Context& c, Value ids, std::int64_t count) {
  const Value greatest = reduce(flattened(ids), ScalarOp::max, {0});
  c.check(cast(greatest, DType::int64) < count, text("a segment id is not below {}", count));
  return ids;
}

template <Statistic Kind>
void unsorted_segments(Context& c) {
  const std::int64_t count = c.known_integer(2);
  c.give(segment_reduce(Kind, c[0], bounded_ids(c, index_operand(c, 1), count), count));
}

template <Statistic Kind>
void sparse_segments(Context& c) {
  const Value ids = sorted_ids(c, 2);
  const std::int64_t count = c.count() > 3 ? c.known_integer(3) : count_of_sorted(c, ids);
  const Value rows = gather(c[0], 0, c.ranked(1, 1), c.message("an index is out of range"));
  c.give(segment_reduce(Kind, rows, c.count() > 3 ? bounded_ids(c, ids, count) : ids, count));
}

/// Counts within each row of `values`, a matrix.
Value count_bins(const Context& c, Value values, bool is_binary) {
  const std::int64_t bins = c.known_integer(1);
  require(bins >= 0, "the number of bins is negative");
  c.check(reduce(values, ScalarOp::min, {0, 1}) >= 0, "a value is negative");
  const Value bin = values.extent(0) == 1 ? values : cast(values, DType::int64);
  const bool is_weighted = c[2].size() > 0 && !is_binary;
  if (is_weighted) require_same_shape(c, 2, 0);
  const Value weights =
      is_weighted ? reshape(c[2], bin.shape()) : c.builder().full(c[2].dtype(), bin.shape(), 1);
  const Value ids =
      bin.extent(0) == 1 ? bin : select(bin < bins, bin + coordinate(c.builder(), bin.shape(), 0) * bins, -1);
  const Value totals =
      segment_reduce(Statistic::sum, weights, ids, element_count(Shape{bin.extent(0), bins}));
  return reshape(is_binary ? minimum(totals, 1) : totals, {bin.extent(0), bins});
}

void bincount(Context& c) { c.give(flattened(count_bins(c, as_matrix(c[0], 0), false))); }

void dense_bincount(Context& c) {
  require(c[0].rank() <= 2, "the input must be a vector or a matrix, not of shape {}",
          to_string(c[0].shape()));
  const bool is_batch = c[0].rank() == 2;
  const Value counts = count_bins(c, as_matrix(c[0], is_batch ? 1 : 0), c.flag("binary_output"));
  c.give(is_batch ? counts : flattened(counts));
}

void histogram(Context& c) {
  const std::int64_t bins = c.known_integer(2);
  require(bins > 0 && c[1].shape() == Shape{2},
          "it needs a positive number of bins, and a range of two values");
  const Value low = element_at(c[1], 0, 0);
  const Value high = element_at(c[1], 0, 1);
  c.check(low < high, "the range is empty");
  c.check(equal(c[0], c[0]), "a value is NaN");
  const Value width = cast(high, DType::float64) / bins - cast(low, DType::float64) / bins;
  const Value bin = minimum(cast(maximum(c[0], low) - low, DType::float64) / width, bins - 1);
  c.give(flattened(segment_sizes(flattened(cast(bin, DType::int64)), bins, c.dtype("dtype"))));
}

using namespace dtypes;
constexpr Mode by_parts = Mode::by_parts;
constexpr std::string_view sorted = "data, segment_ids";
constexpr std::string_view unsorted = "data, segment_ids, num_segments:constant";
constexpr std::string_view sparse = "data, indices, segment_ids";
constexpr std::string_view sparse_counted = "data, indices, segment_ids, num_segments:constant";
constexpr std::string_view splits = "The last segment id is needed as a constant.";

constexpr auto ops = std::to_array<Op>({
    {"Bincount", "arr, size:constant, weights", indices, bincount},
    {"DenseBincount", "input, size:constant, weights", indices, dense_bincount, "binary_output=false"},
    {"HistogramFixedWidth", "values, value_range, nbins:constant", reals, histogram, "dtype=int32"},
    {"SegmentMax", sorted, reals, sorted_segments<Statistic::max>, "", Mode::device, splits},
    {"SegmentMean", sorted, numbers, sorted_segments<Statistic::mean>, "", by_parts, splits},
    {"SegmentMin", sorted, reals, sorted_segments<Statistic::min>, "", Mode::device, splits},
    {"SegmentProd", sorted, reals, sorted_segments<Statistic::product>, "", Mode::device, splits},
    {"SegmentSum", sorted, numbers, sorted_segments<Statistic::sum>, "", by_parts, splits},
    {"SparseSegmentMean", sparse, floats, sparse_segments<Statistic::mean>, "", Mode::device, splits},
    {"SparseSegmentMeanWithNumSegments", sparse_counted, floats, sparse_segments<Statistic::mean>},
    {"SparseSegmentSqrtN", sparse, floats, sparse_segments<Statistic::sqrt_n>, "", Mode::device, splits},
    {"SparseSegmentSqrtNWithNumSegments", sparse_counted, floats, sparse_segments<Statistic::sqrt_n>},
    {"SparseSegmentSum", sparse, reals, sparse_segments<Statistic::sum>, "", Mode::device, splits},
    {"SparseSegmentSumWithNumSegments", sparse_counted, reals, sparse_segments<Statistic::sum>},
    {"UnsortedSegmentMax", unsorted, reals, unsorted_segments<Statistic::max>},
    {"UnsortedSegmentMin", unsorted, reals, unsorted_segments<Statistic::min>},
    {"UnsortedSegmentProd", unsorted, reals, unsorted_segments<Statistic::product>},
    {"UnsortedSegmentSum", unsorted, numbers, unsorted_segments<Statistic::sum>, "", by_parts},
});

}  // namespace

Family segment_ops() { return ops; }

}  // namespace tfkiln::lower
