// Reductions, running totals and rankings.

#include <algorithm>
#include <limits>

#include "ir/evaluate.h"
#include "lower/ops/complex.h"

namespace tfkiln::lower {
namespace {

Axes reduced_axes(const Context& c) {
  Axes axes = c.known_integers(1);
  for (std::int64_t& axis : axes) axis = resolve_axis(axis, static_cast<int>(c.term(0).shape.size()));
  std::ranges::sort(axes);
  require(std::ranges::adjacent_find(axes) == axes.end(), "an axis is listed twice");
  return axes;
}

Value finish_reduction(const Context& c, Value reduced, const Axes& axes) {
  return c.flag("keep_dims") ? reduced : drop_axes(reduced, axes);
}

template <Value (*Reduce)(Value, Axes)>
void reduction(Context& c) {
  const Axes axes = reduced_axes(c);
  c.give(finish_reduction(c, Reduce(c[0], axes), axes));
}

template <ScalarOp Combine>
Value extreme(Value x, Axes axes) {
  return reduce(x, Combine, std::move(axes));
}

Value product(Value x, Axes axes) {
  return cast(reduce(widened(x), ScalarOp::mul, std::move(axes)), x.dtype());
}

void prod(Context& c) {
  if (!is_complex(c.term(0).dtype)) return reduction<product>(c);
  const Axes axes = reduced_axes(c);
  const Complex z = parts_of(c.term(0));
  const Value length = product(abs(z), axes);
  c.give(
      unit(sum(angle(z), axes)).each([&](Value part) { return finish_reduction(c, part * length, axes); }));
}

Value euclidean_norm(Value x, Axes axes) {
  const Value squares = sum(widened(x) * widened(x), std::move(axes));
  return cast(sqrt(is_float(x.dtype()) ? squares : cast(squares, DType::float64)), x.dtype());
}

template <ScalarOp Combine>
void arg_extreme(Context& c) {
  const int axis = resolve_axis(c.known_integer(1), c[0].rank());
  const Value x = move_axis(c[0], axis, -1);
  require(x.extent(-1) > 0, "axis {} of the shape {} is empty", axis, to_string(c[0].shape()));
  const Value found = arg_reduce(as_matrix(x, x.rank() - 1), Combine);
  c.give(cast(reshape(found, extents(x, 0, x.rank() - 1)), c.dtype("output_type")));
}

/// `running` takes [outer, n, inner] to its inclusive totals.
void cumulative(Context& c, Value (*running)(Value), double identity) {
  Value x = around_axis(widened(c[0]), resolve_axis(c.known_integer(1), c[0].rank()));
  if (c.flag("reverse")) x = reversed(x, 1);
  if (c.flag("exclusive")) x = pad_or_crop(x, 1, 1, -1, identity);
  x = running(x);
  c.give(cast(reshape(c.flag("reverse") ? reversed(x, 1) : x, c[0].shape()), c[0].dtype()));
}

template <ScalarOp Combine>
Value running(Value x) {
  return scan(x, Combine);
}

constexpr double log_of_zero = -std::numeric_limits<double>::infinity();

Value running_log_sum_exp(Value x) {
  for (std::int64_t distance = 1; distance < x.extent(1); distance *= 2) {
    const Value earlier = pad_or_crop(x, 1, distance, -distance, log_of_zero);
    const Value peak = maximum(x, earlier);
    x = select(is_finite(peak), peak + log1p(exp(minimum(x, earlier) - peak)), peak);
  }
  return x;
}

/// The positions of each row's k greatest elements, in the order in which TensorFlow leaves them when it is
/// told not to sort: that of a heap with the least of them on top.
Tensor heap_order(const Tensor& rows, std::int64_t k) {
  const Tensor wide = ir::cast(rows, is_float(rows.dtype())          ? DType::float64
                                     : rows.dtype() == DType::uint64 ? DType::uint64
                                                                     : DType::int64);
  const auto greater = [&](std::int64_t a, std::int64_t b) {
    const auto compare = [&](auto values) {
      return values[a] > values[b] || (!(values[a] < values[b]) && a < b);
    };
    return wide.dtype() == DType::float64 ? compare(wide.values<double>())
           : wide.dtype() == DType::int64 ? compare(wide.values<std::int64_t>())
                                          : compare(wide.values<std::uint64_t>());
  };
  const std::int64_t width = rows.shape()[1];
  Tensor result(DType::int64, {rows.shape()[0], k});
  auto position = result.values<std::int64_t>().begin();
  for (std::int64_t first = 0; first < rows.size(); first += width) {
    Axes heap = axis_range(first, first + k + 1);
    std::make_heap(heap.begin(), heap.end(), greater);
    std::pop_heap(heap.begin(), heap.end(), greater);
    heap.pop_back();
    for (std::int64_t next = first + k + 1; next < first + width; ++next) {
      if (!greater(next, heap.front())) continue;
      std::pop_heap(heap.begin(), heap.end(), greater);
      heap.back() = next;
      std::push_heap(heap.begin(), heap.end(), greater);
    }
    position =
        std::transform(heap.begin(), heap.end(), position, [&](std::int64_t flat) { return flat - first; });
  }
  return result;
}

void lower_top_k(Context& c) {
  require_rank_at_least(c, 0, 1);
  const std::int64_t k = c.count() > 1 ? c.known_integer(1) : c.integer("k");
  require(k >= 0 && k <= c[0].extent(-1), "k is {}, but the last axis has {} elements", k, c[0].extent(-1));
  const int last = c[0].rank() - 1;
  const Shape shape = joined({extents(c[0], 0, last), {k}});
  const Value rows = as_matrix(c[0], last);
  const auto unsorted = [k](std::span<const Tensor> arguments) {
    return std::vector{heap_order(arguments[0], k)};
  };
  const bool is_sorted = c.flag("sorted") || k <= 1 || k == rows.extent(1);
  const Value best =
      is_sorted ? top_k(rows, k) : c.stage().host(unsorted, {rows}, Effect::pure).front().value;
  c.give(reshape(gather_batched(rows, 1, best, 1), shape));
  c.give(cast(reshape(best, shape), c.dtype("index_type")));
}

void approximate_top_k(Context& c) {
  const int axis = resolve_axis(c.integer("reduction_dimension"), c[0].rank()), last = c[0].rank() - 1;
  const Value x = move_axis(c[0], axis, last);
  const std::int64_t k = c.integer("k");
  require(k >= 0 && k <= x.extent(-1), "k is {}, but the axis has {} elements", k, x.extent(-1));
  if (!c.flag("aggregate_to_topk")) fail<UnsupportedError>("aggregate_to_topk must be true");
  const Value rows = as_matrix(x, last);
  const Value best = top_k(c.flag("is_max_k") ? rows : -rows, k);
  const Shape shape = joined({extents(x, 0, last), {k}});
  c.give(move_axis(reshape(gather_batched(rows, 1, best, 1), shape), last, axis));
  c.give(move_axis(reshape(best, shape), last, axis));
}

void nth_element(Context& c) {
  require_rank_at_least(c, 0, 1);
  const int last = c[0].rank() - 1;
  const Value rows = as_matrix(c[0], last);
  const std::int64_t n = c.known_integer(1);
  require(n >= 0 && n < rows.extent(1), "n is {}, but the last axis has {} elements", n, rows.extent(1));
  const std::int64_t k = c.flag("reverse") ? n + 1 : rows.extent(1) - n;
  c.give(
      reshape(gather_batched(rows, 1, slice_axis(top_k(rows, k), 1, k - 1, 1), 1), extents(c[0], 0, last)));
}

void in_top_k(Context& c) {
  const Value scores = c.ranked(0, 2);
  const Value targets = insert_axis(c.ranked(1, 1), 1);
  const Value k = c.count() > 2 ? cast(scalar_operand(c, 2), DType::int64)
                                : c.builder().scalar(DType::int64, c.integer("k"));
  const Value better = sum(cast(scores > gather_batched(scores, 1, targets, 1), DType::int64), {1});
  const Value comparable =
      in_range(targets, scores.extent(1)) & reduce(is_finite(scores), ScalarOp::min, {1});
  c.give(flattened(comparable & (better < k)));
}

using namespace dtypes;
constexpr std::string_view reduce_operands = "input, reduction_indices:constant";
constexpr std::string_view drops_axes = "keep_dims=false";
constexpr std::string_view forwards = "exclusive=false reverse=false";
constexpr std::string_view top_k_defaults = "sorted=true index_type=int32";
constexpr std::string_view top_k_limits =
    "With sorted=false it runs on the host, to give TensorFlow's order.";

constexpr auto ops = std::to_array<Op>({
    {"All", reduce_operands, booleans, reduction<extreme<ScalarOp::min>>, drops_axes},
    {"Any", reduce_operands, booleans, reduction<extreme<ScalarOp::max>>, drops_axes},
    {"ApproxTopK", "input", floats, approximate_top_k,
     "reduction_dimension=-1 is_max_k=true aggregate_to_topk=true", Mode::device,
     "Exact, and only with aggregate_to_topk."},
    {"ArgMax", "input, dimension:constant", reals | booleans, arg_extreme<ScalarOp::max>,
     "output_type=int64"},
    {"ArgMin", "input, dimension:constant", reals | booleans, arg_extreme<ScalarOp::min>,
     "output_type=int64"},
    {"Cumprod", "x, axis:constant", reals, [](Context& c) { cumulative(c, running<ScalarOp::mul>, 1); },
     forwards},
    {"Cumsum", "x, axis:constant", numbers, [](Context& c) { cumulative(c, running<ScalarOp::add>, 0); },
     forwards, Mode::by_parts},
    {"CumulativeLogsumexp", "x, axis:constant", floats,
     [](Context& c) { cumulative(c, running_log_sum_exp, log_of_zero); }, forwards},
    {"EuclideanNorm", reduce_operands, reals, reduction<euclidean_norm>, drops_axes},
    {"InTopK", "predictions, targets", floats, in_top_k},
    {"InTopKV2", "predictions, targets, k", floats, in_top_k},
    {"Max", reduce_operands, reals, reduction<extreme<ScalarOp::max>>, drops_axes},
    {"Mean", reduce_operands, numbers, reduction<mean>, drops_axes, Mode::by_parts},
    {"Min", reduce_operands, reals, reduction<extreme<ScalarOp::min>>, drops_axes},
    {"NthElement", "input, n:constant", reals, nth_element, "reverse=false"},
    {"Prod", reduce_operands, numbers, prod, drops_axes},
    {"Sum", reduce_operands, numbers, reduction<sum>, drops_axes, Mode::by_parts},
    {"TopK", "input", reals, lower_top_k, top_k_defaults, Mode::device, top_k_limits},
    {"TopKV2", "input, k:constant", reals, lower_top_k, top_k_defaults, Mode::device, top_k_limits},
});

}  // namespace

Family reduce_ops() { return ops; }

}  // namespace tfkiln::lower
