#include "lower/ops/common.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace tfkiln::lower {

int choice(const Context& c, std::string_view attribute, std::initializer_list<std::string_view> choices) {
  const std::string value = c.string(attribute);
  const auto* const found = std::ranges::find(choices, value);
  if (found == choices.end()) {
    fail<UnsupportedError>("the attribute \"{}\" is \"{}\", not one of {}", attribute, value, join(choices));
  }
  return static_cast<int>(found - choices.begin());
}

Value scalar_operand(const Context& c, int position) {
  if (c[position].size() != 1)
    c.reject(position, "must be a scalar, but has the shape " + to_string(c[position].shape()));
  return reshape(c[position], {});
}

Value index_operand(const Context& c, int position) {
  const Value index = c[position];
  if (!is_integer(index.dtype())) c.reject(position, text("must hold integers, not {}", index.dtype()));
  return index.dtype() == DType::int32 ? index : cast(index, DType::int64);
}

Shape shape_operand(const Context& c, int position) {
  Shape shape = c.known_integers(position);
  if (c[position].rank() > 1 || std::ranges::any_of(shape, [](std::int64_t extent) { return extent < 0; })) {
    c.reject(position, text("must be a vector of extents, but is [{}]", join(shape, ",")));
  }
  return shape;
}

std::pair<Axes, Axes> padding_operand(const Context& c, int position, std::size_t count) {
  if (c[position].shape() != Shape{static_cast<std::int64_t>(count), 2}) {
    c.reject(position, text("must have the shape [{},2], not {}", count, to_string(c[position].shape())));
  }
  std::pair<Axes, Axes> columns;
  for (const std::int64_t amount : c.known_integers(position)) {
    if (amount < 0 || amount > std::numeric_limits<std::int32_t>::max())
      c.reject(position, text("holds {}, which is out of range", amount));
    (columns.first.size() == columns.second.size() ? columns.first : columns.second).push_back(amount);
  }
  return columns;
}

std::int64_t known_scalar(const Context& c, Value number) {
  return c.stage().known(reshape(cast(number, DType::int64), {})).values<std::int64_t>().front();
}

void require_rank_at_least(const Context& c, int position, int rank) {
  const Shape& shape = c.term(position).shape;
  if (std::ssize(shape) < rank)
    c.reject(position, text("must have a rank of at least {}, but has the shape {}", rank, to_string(shape)));
}

void require_same_shape(const Context& c, int position, int other) {
  const Shape& shape = c.term(position).shape;
  if (shape != c.term(other).shape) {
    c.reject(position,
             text("must have the shape {}, not {}", to_string(c.term(other).shape), to_string(shape)));
  }
}

int resolve_axis(std::int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, "the axis {} is not in [{}, {})", axis, -rank, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Axes axis_range(std::int64_t first, std::int64_t end) {
  Axes axes(std::max<std::int64_t>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Shape extents(Value x, int first, int end) {
  if (end < 0) end = x.rank();
  require(first >= 0 && first <= end && end <= x.rank(), "a tensor of shape {} has too few axes",
          to_string(x.shape()));
  return {x.shape().begin() + first, x.shape().begin() + end};
}

Shape joined(std::initializer_list<Shape> shapes) {
  Shape all;
  for (const Shape& shape : shapes) all.insert(all.end(), shape.begin(), shape.end());
  return all;
}

Value insert_axis(Value x, int axis) {
  return reshape(x, joined({extents(x, 0, axis), {1}, extents(x, axis)}));
}

Value drop_axes(Value x, const Axes& axes) {
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::find(axes, axis) == axes.end()) shape.push_back(x.extent(axis));
  }
  return reshape(x, shape);
}

Value element_at(Value x, int axis, std::int64_t position) {
  return drop_axes(slice_axis(x, axis, position, 1), {axis});
}

Value move_axis(Value x, int from, int to) {
  Axes order = axis_range(0, x.rank());
  const int moved = resolve_axis(from, x.rank());
  order.erase(order.begin() + moved);
  order.insert(order.begin() + resolve_axis(to, x.rank()), moved);
  return transpose(x, order);
}

Value transposed(Value x) { return move_axis(x, -1, -2); }

Value reversed(Value x, int axis) { return slice_axis(x, axis, x.extent(axis) - 1, x.extent(axis), -1); }

Value stack(std::vector<Value> parts, int axis) {
  for (Value& part : parts) part = insert_axis(part, axis);
  return concat(parts, axis);
}

Value flattened(Value x) { return reshape(x, {x.size()}); }

Value as_matrix(Value x, int axis) {
  return reshape(x, {element_count(extents(x, 0, axis)), element_count(extents(x, axis))});
}

Value around_axis(Value x, int axis) {
  return reshape(x,
                 {element_count(extents(x, 0, axis)), x.extent(axis), element_count(extents(x, axis + 1))});
}

Value along(Value vector, int axis, int rank) {
  Shape shape(rank, 1);
  shape[resolve_axis(axis, rank)] = vector.size();
  return reshape(vector, shape);
}

Value coordinate(ir::Builder& builder, const Shape& shape, int axis, DType dtype) {
  const auto rank = static_cast<int>(shape.size());
  return along(builder.iota(dtype, shape[resolve_axis(axis, rank)]), axis, rank);
}

Value positions(ir::Builder& builder, const Shape& shape) {
  return reshape(builder.iota(DType::int64, element_count(shape)), shape);
}

Value pad_or_crop(Value x, int axis, std::int64_t low, std::int64_t high, const ir::Argument& filler) {
  const std::int64_t extent = x.extent(axis);
  const std::int64_t total = low + extent + high;
  const std::int64_t first = std::clamp<std::int64_t>(-low, 0, extent);
  const std::int64_t kept = std::max<std::int64_t>(std::min(extent, extent + high) - first, 0);
  Axes before(x.rank());
  Axes after(x.rank());
  before[axis] = std::max<std::int64_t>(std::min(low, total), 0);
  after[axis] = total - before[axis] - kept;
  return pad(slice_axis(x, axis, first, kept), before, after, filler);
}

Value mirror_pad(Value x, const Axes& low, const Axes& high, bool repeats_border) {
  const int skipped = repeats_border ? 0 : 1;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const std::int64_t extent = x.extent(axis);
    const std::int64_t widest = std::max(low[axis], high[axis]);
    require(widest == 0 || widest <= extent - skipped, "an axis of extent {} cannot be mirrored by {}",
            extent, widest);
    x = concat(std::array{slice_axis(x, axis, low[axis] - 1 + skipped, low[axis], -1), x,
                          slice_axis(x, axis, extent - 1 - skipped, high[axis], -1)},
               axis);
  }
  return x;
}

Value in_range(Value index, std::int64_t limit) {
  const Value wide = limit > std::numeric_limits<std::int32_t>::max() ? cast(index, DType::int64) : index;
  return (wide >= 0) & (wide < limit);
}

Value gather_batched(Value x, int axis, Value index, int batch_axes, std::string range_error) {
  if (batch_axes == 0) return gather(x, axis, index, std::move(range_error));
  require(batch_axes <= axis && extents(x, 0, batch_axes) == extents(index, 0, batch_axes),
          "the shapes {} and {} do not share {} batch axes before axis {}", to_string(x.shape()),
          to_string(index.shape()), batch_axes, axis);
  const std::int64_t extent = x.extent(axis);
  const Value wanted = insert_axis(cast(as_matrix(index, batch_axes), DType::int64), 1);
  const Value first_row =
      positions(x.builder(), {wanted.extent(0), element_count(extents(x, batch_axes, axis)), 1}) * extent;
  const Value rows = select(in_range(wanted, extent), first_row + wanted, -1);
  return reshape(gather(as_matrix(x, axis + 1), 0, rows, std::move(range_error)),
                 joined({extents(x, 0, axis), extents(index, batch_axes), extents(x, axis + 1)}));
}

bool channels_first(const Context& c) {
  return choice(c, "data_format", {"NHWC", "NDHWC", "CHANNELS_LAST", "NCHW", "NCDHW", "CHANNELS_FIRST"}) >= 3;
}

Value to_channels_last(const Context& c, Value x) { return channels_first(c) ? move_axis(x, 1, -1) : x; }
Value from_channels_last(const Context& c, Value x) { return channels_first(c) ? move_axis(x, -1, 1) : x; }

Value widened(Value x) { return is_half(x.dtype()) ? cast(x, DType::float32) : x; }

Value highest(ir::Builder& builder, DType dtype) {
  const Value infinity = builder.scalar(dtype, std::numeric_limits<double>::infinity());
  if (!is_float(dtype)) return infinity;  // The cast saturates.
  const DType bits = size_of(dtype) == 2 ? DType::int16 : size_of(dtype) == 4 ? DType::int32 : DType::int64;
  return bitcast(bitcast(infinity, bits) - 1, dtype);
}

Value lowest(ir::Builder& builder, DType dtype) {
  return is_float(dtype) ? -highest(builder, dtype) : ~highest(builder, dtype);
}

Value clamp(Value x, const ir::Argument& low, const ir::Argument& high) {
  return minimum(maximum(x, low), high);
}

Value sum(Value x, Axes axes) { return cast(reduce(widened(x), ScalarOp::add, std::move(axes)), x.dtype()); }

Value mean(Value x, Axes axes) {
  std::int64_t count = 1;
  for (const std::int64_t axis : axes) count *= x.extent(axis);
  const DType dtype = x.dtype();
  const Value wide =
      is_float(dtype) ? widened(x) : cast(x, is_unsigned(dtype) ? DType::uint64 : DType::int64);
  return cast(sum(wide, std::move(axes)) / count, dtype);
}

Value matmul(Value a, Value b) {
  require(a.rank() >= 2 && b.rank() >= 2 && a.extent(-1) == b.extent(-2),
          "the matrices {} and {} cannot be multiplied", to_string(a.shape()), to_string(b.shape()));
  while (a.rank() < b.rank()) a = insert_axis(a, 0);
  while (b.rank() < a.rank()) b = insert_axis(b, 0);
  if (element_count(extents(b, 0, b.rank() - 2)) != 1) return dot(a, b);
  return reshape(dot(as_matrix(a, a.rank() - 1), as_matrix(b, b.rank() - 1)),
                 joined({extents(a, 0, a.rank() - 1), {b.extent(-1)}}));
}

Value activation(std::string_view name, Value x, float alpha) {
  if (name == "Identity" || name == "None") return x;
  if (name == "Relu") return maximum(x, 0);
  if (name == "Relu6") return clamp(x, 0, 6);
  if (name == "Elu") return select(x < 0, map(ScalarOp::expm1, x), x);
  if (name == "LeakyRelu")
    return alpha > 0 && alpha <= 1 ? maximum(x * alpha, x) : select(x > 0, x, x * alpha);
  if (name == "Tanh") return tanh(x);
  if (name == "Sigmoid") return sigmoid(x);
  if (name == "_MklSwish") return map(ScalarOp::silu, x);
  if (name == "GeluExact") return map(ScalarOp::gelu, x);
  if (name == "GeluApproximate") {
    const Value wide = widened(x);
    return cast(0.5 * wide * (1 + tanh(0.7978845608028654 * (wide + 0.044715 * wide * wide * wide))),
                x.dtype());
  }
  fail<UnsupportedError>("the fused op \"{}\" is not supported", name);
}

Value round_away(Value x) {
  return select(equal(abs(x - rint(x)), 0.5), select(x < 0, floor(x), ceil(x)), rint(x));
}

Value is_finite(Value x) { return abs(x) < std::numeric_limits<double>::infinity(); }

Value floor_mod(Value a, Value b) {
  const Value rest = a % b;
  return select(not_equal(rest, 0) & not_equal(rest < 0, b < 0), rest + b, rest);
}

}  // namespace tfkiln::lower
