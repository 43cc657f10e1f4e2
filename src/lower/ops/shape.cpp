// Ops that read or change shapes, pass their operands on, or make a tensor from a shape.

#include <algorithm>
#include <cmath>
#include <limits>

#include "lower/ops/complex.h"
#include "tf/graph.h"

namespace tfkiln::lower {
namespace {

void pass_on(Context& c) {
  for (const Term& operand : c.terms()) c.give(operand);
}

void ensure_shape(Context& c) {
  const tf::PartialShape declared = c.shape("shape");
  if (!tf::matches(declared, c.term(0).shape)) {
    c.reject(0, text("has the shape {}, expected {}", to_string(c.term(0).shape), to_string(*declared)));
  }
  pass_on(c);
}

Value extents_as(const Context& c, const Shape& shape) {
  const DType dtype = c.dtype("out_type");
  for (const std::int64_t extent : shape) {
    require(dtype == DType::int64 || extent <= std::numeric_limits<std::int32_t>::max(),
            "{} does not fit in {}", extent, dtype);
  }
  return c.builder().integers(shape, dtype);
}

void shapes(Context& c) {
  for (const Term& operand : c.terms()) c.give(extents_as(c, operand.shape));
}

void size(Context& c) { c.give(reshape(extents_as(c, {element_count(c.term(0).shape)}), {})); }
void rank(Context& c) { c.give(c.builder().scalar(DType::int32, c.term(0).shape.size())); }

void lower_reshape(Context& c) {
  Shape shape = c.known_integers(1);
  const std::string asked = join(shape, ",");
  if (const auto unknown = std::ranges::find(shape, -1); unknown != shape.end()) {
    *unknown = 1;
    require(std::ranges::min(shape) >= 0, "the shape [{}] may hold one -1 and no other negative extent",
            asked);
    // Where the target has a zero, zeros count on neither side.
    const bool skips_zeros = std::ranges::min(shape) == 0;
    const auto product = [&](Shape factors) {
      if (skips_zeros) std::erase(factors, 0);
      return element_count(factors);
    };
    *unknown = product(c[0].shape()) / product(shape);
  }
  require(c[1].rank() <= 1 && element_count(shape) == c[0].size(),
          "a tensor of shape {} cannot be reshaped to [{}]", to_string(c[0].shape()), asked);
  c.give(reshape(c[0], shape));
}

void expand_dims(Context& c) { c.give(insert_axis(c[0], resolve_axis(c.known_integer(1), c[0].rank() + 1))); }

void squeeze(Context& c) {
  Axes axes = c.integers("squeeze_dims");
  for (std::int64_t& axis : axes) {
    axis = resolve_axis(axis, c[0].rank());
    require(c[0].extent(axis) == 1, "axis {} of the shape {} cannot be squeezed", axis,
            to_string(c[0].shape()));
  }
  Shape squeezed = c[0].shape();
  std::erase(squeezed, 1);
  c.give(axes.empty() ? reshape(c[0], squeezed) : drop_axes(c[0], axes));
}

void lower_transpose(Context& c) {
  c.ranked(1, 1);
  Axes order = c.known_integers(1);
  for (std::int64_t& axis : order) axis = resolve_axis(axis, c[0].rank());
  c.give(transpose(c[0], order));
}

void broadcast_args(Context& c) {
  c.give(c.builder().integers(ir::broadcast_shapes(shape_operand(c, 0), shape_operand(c, 1)), c[0].dtype()));
}

Term filled(const Context& c, DType dtype, const Shape& shape, int number) {
  if (dtype == DType::string) return c.stage().constant(Tensor(dtype, shape));
  const Value real = c.builder().full(part_dtype(dtype), shape, number);
  return is_complex(dtype) ? Term(parts_of(real)) : real;
}

template <int Number>
void filled_like(Context& c) {
  if (c.term(0).is_opaque())
    fail<UnsupportedError>("{} of a resource or variant is not supported", c.op().name);
  c.give(filled(c, c.term(0).dtype, c.term(0).shape, Number));
}

std::int64_t range_length(const Context& c) {
  const double start = c.known_number(0);
  const double limit = c.known_number(1);
  const double delta = c.known_number(2);
  require(delta != 0 && (delta > 0 ? start <= limit : start >= limit),
          "a step of {} does not lead from {} to {}", delta, start, limit);
  if (is_integer(c[0].dtype())) {
    const auto distance =
        static_cast<std::uint64_t>(c.known_integer(1)) - static_cast<std::uint64_t>(c.known_integer(0));
    const auto step = static_cast<std::uint64_t>(c.known_integer(2));
    if (distance == 0) return 0;
    return static_cast<std::int64_t>((delta > 0 ? (distance - 1) / step : (0 - distance - 1) / (0 - step)) +
                                     1);
  }
  // The count is rounded as the operands' own dtype rounds.
  const auto known = [&](double value) { return c.builder().scalar(c[0].dtype(), value); };
  return cast(ceil(abs((known(limit) - known(start)) / known(delta))), DType::int64)
      .tensor()
      .values<std::int64_t>()[0];
}

void range(Context& c) {
  c.give(scalar_operand(c, 0) + c.builder().iota(c[0].dtype(), range_length(c)) * scalar_operand(c, 2));
}

void lin_space(Context& c) {
  const std::int64_t count = c.known_integer(2);
  require(count > 0, "the number of points must be positive, not {}", count);
  const Value start = scalar_operand(c, 0);
  const Value stop = scalar_operand(c, 1);
  if (count == 1) return c.give(flattened(start));
  const Value head = start + c.builder().iota(start.dtype(), count - 1) * ((stop - start) / (count - 1));
  c.give(concat(std::array{head, flattened(stop)}, 0));
}

void concat_offset(Context& c) {
  const int axis = resolve_axis(c.known_integer(0), static_cast<int>(c.ranked(1, 1).size()));
  Shape offset(c[1].size());
  for (int i = 1; i < c.count(); ++i) {
    require_same_shape(c, i, 1);
    c.give(c.builder().integers(offset, c[i].dtype()));
    offset[axis] += c.known_integers(i)[axis];
  }
}

/// For each axis of the format `to`, its position in the format `from`.
Value format_order(const Context& c, const std::string& from, const std::string& to) {
  require(std::ranges::is_permutation(from, to), "the formats {} and {} have different axes", from, to);
  Axes order;
  for (const char axis : to) order.push_back(static_cast<std::int64_t>(from.find(axis)));
  return c.builder().integers(order);
}

void data_format_vec_permute(Context& c) {
  std::array formats{c.string("src_format"), c.string("dst_format")};
  for (std::string& format : formats) {
    if (c[0].extent(0) == std::ssize(format) - 2)
      std::erase_if(format, [](char axis) { return axis == 'N' || axis == 'C'; });
  }
  if (c[0].extent(0) != std::ssize(formats[0]))
    c.reject(0, "must have one entry for each axis of the format, or for each spatial axis");
  c.give(gather(c[0], 0, format_order(c, formats[0], formats[1])));
}

void data_format_dim_map(Context& c) {
  const Value order = cast(format_order(c, c.string("dst_format"), c.string("src_format")), c[0].dtype());
  c.give(gather(order, 0, select(c[0] < 0, c[0] + order.size(), c[0]), c.message("an axis is out of range")));
}

void unravel_index(Context& c) {
  const Value index = c[0];
  const Value dims = c.ranked(1, 1);
  c.check(dims > 0, "the extents must be positive");
  std::vector<Value> coordinates(dims.size());
  Value rest = index;
  for (int axis = static_cast<int>(dims.size()) - 1; axis >= 0; --axis) {
    coordinates[axis] = rest % element_at(dims, 0, axis);
    rest = rest / element_at(dims, 0, axis);
  }
  c.check((index >= 0) & equal(rest, 0), "an index is out of range");
  c.give(stack(coordinates, 0));
}

using namespace dtypes;
constexpr std::string_view formats = "src_format=NHWC dst_format=NCHW";

constexpr auto ops = std::to_array<Op>({
    {"BroadcastArgs", "s0:constant, s1:constant", indices, broadcast_args},
    {"BroadcastTo", "input, shape:constant", all,
     [](Context& c) { c.give(broadcast(c[0], shape_operand(c, 1))); }, "", Mode::by_parts},
    {"ConcatOffset", "concat_dim:constant, *shape...:constant", indices, concat_offset},
    {"DataFormatDimMap", "x", indices, data_format_dim_map, formats},
    {"DataFormatVecPermute", "x", indices, data_format_vec_permute, formats},
    {"DebugGradientIdentity", "input", all, pass_on},
    {"DeepCopy", "x", all, pass_on},
    {"Empty", "shape:constant", indices,
     [](Context& c) { c.give(filled(c, c.dtype("dtype"), shape_operand(c, 0), 0)); }},
    {"EnsureShape", "input", all, ensure_shape},
    {"ExpandDims", "input, dim:constant", all, expand_dims, "", Mode::by_parts},
    {"Fill", "dims:constant, *value", all,
     [](Context& c) { c.give(broadcast(scalar_operand(c, 1), shape_operand(c, 0))); }, "", Mode::by_parts},
    {"GuaranteeConst", "input", all, pass_on},
    {"Identity", "input", all, pass_on},
    {"IdentityN", "input...", all, pass_on},
    {"LinSpace", "start, stop, num:constant", floats, lin_space},
    {"OnesLike", "x", numbers | booleans, filled_like<1>},
    {"PreventGradient", "input", all, pass_on},
    {"Print", "input, data...", all, [](Context& c) { c.give(c.term(0)); }, "", Mode::device,
     "Prints nothing."},
    {"Range", "start:constant, limit:constant, delta:constant", reals, range},
    {"Rank", "input", all, rank},
    {"Reshape", "tensor, shape:constant", all, lower_reshape, "", Mode::by_parts},
    {"Shape", "input", all, shapes, "out_type=int32"},
    {"ShapeN", "input...", all, shapes, "out_type=int32"},
    {"Size", "input", all, size, "out_type=int32"},
    {"Snapshot", "input", all, pass_on},
    {"Squeeze", "input", all, squeeze, "squeeze_dims=", Mode::by_parts},
    {"StopGradient", "input", all, pass_on},
    {"Transpose", "x, perm:constant", all, lower_transpose, "", Mode::by_parts},
    {"UnravelIndex", "indices, dims", indices, unravel_index},
    {"ZerosLike", "x", all, filled_like<0>},
    {"_CopyFromGpuToHost", "input", all, pass_on},
    {"_CopyFromHostToGpu", "input", all, pass_on},
});

}  // namespace

Family shape_ops() { return ops; }

}  // namespace tfkiln::lower
