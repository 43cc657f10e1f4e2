// Slice and StridedSlice.

#include <algorithm>
#include <bit>

#include "lower/ops/index.h"

namespace tfkiln::lower {
namespace {

void require_vector(const Context& c, int position, std::int64_t length) {
  if (c[position].shape() != Shape{length}) {
    c.reject(position, text("must have the shape [{}], not {}", length, to_string(c[position].shape())));
  }
}

void lower_slice(Context& c) {
  Value x = c[0];
  require_vector(c, 1, x.rank());
  require_vector(c, 2, x.rank());
  Shape size = c.known_integers(2);
  if (!c[1].is_known() && std::ranges::min(size) > 0) {
    // A window of fixed size moves without a new plan.
    for (int axis = 0; axis < x.rank(); ++axis) {
      const Value window = element_at(c[1], 0, axis) + c.builder().iota(c[1].dtype(), size[axis]);
      x = gather(x, axis, window, c.message("the slice is out of range"));
    }
    return c.give(x);
  }
  const Axes begin = c.known_integers(1);
  for (int axis = 0; axis < x.rank(); ++axis) {
    const bool begins_inside = begin[axis] >= 0 && begin[axis] <= x.extent(axis);
    if (begins_inside && size[axis] == -1) size[axis] = x.extent(axis) - begin[axis];
    require(begins_inside && size[axis] >= 0 && size[axis] <= x.extent(axis) - begin[axis],
            "{} elements from position {} are not within an axis of extent {}", size[axis], begin[axis],
            x.extent(axis));
  }
  c.give(slice(x, begin, Axes(x.rank(), 1), size));
}

/// One entry of a Python subscript such as x[1:, ..., None, 3].
struct Subscript {
  enum class Kind : std::uint8_t { range, index, new_axis, ellipsis };

  Kind kind = Kind::range;
  bool open_begin = false, open_end = false;
  std::int64_t step = 1;

  bool takes_axis() const { return kind == Kind::range || kind == Kind::index; }
};

std::vector<Subscript> read_subscripts(const Context& c) {
  using enum Subscript::Kind;
  const Axes steps = c.known_integers(3);
  for (const int position : {1, 2, 3}) require_vector(c, position, std::ssize(steps));
  require(steps.size() < 64, "there are too many subscripts");
  require(std::popcount(static_cast<std::uint64_t>(c.integer("ellipsis_mask"))) <= 1,
          "there is more than one ellipsis");
  std::vector<Subscript> subscripts;
  for (const std::int64_t step : steps) {
    const auto in = [&](std::string_view mask) { return ((c.integer(mask) >> subscripts.size()) & 1) != 0; };
    const auto kind = in("ellipsis_mask")      ? ellipsis
                      : in("new_axis_mask")    ? new_axis
                      : in("shrink_axis_mask") ? index
                                               : range;
    require(kind != range || step != 0, "a stride is zero");
    require(kind != index || step > 0, "a single index must have a positive stride");
    subscripts.push_back({kind, in("begin_mask"), in("end_mask"), step});
  }
  return subscripts;
}

Value slice_range(Value x, int axis, const Subscript& subscript, std::int64_t begin, std::int64_t end) {
  const std::int64_t extent = x.extent(axis);
  const std::int64_t step = std::clamp(subscript.step, -extent - 1, extent + 1);
  const std::int64_t least = step > 0 ? 0 : -1;
  const std::int64_t most = least + extent;
  const auto bound = [&](std::int64_t position) {
    return std::clamp(position < 0 ? position + extent : position, least, most);
  };
  const std::int64_t first = subscript.open_begin ? (step > 0 ? least : most) : bound(begin);
  const std::int64_t stop = subscript.open_end ? (step > 0 ? most : least) : bound(end);
  const std::int64_t distance = std::max<std::int64_t>(step > 0 ? stop - first : first - stop, 0);
  return slice_axis(x, axis, first, ceil_div(distance, std::abs(step)), step);
}

/// Only the bounds that decide the result's shape have to be known.
Value strided_slice(const Context& c, Value x) {
  const std::vector<Subscript> subscripts = read_subscripts(c);
  const auto skipped = static_cast<int>(x.rank() - std::ranges::count_if(subscripts, &Subscript::takes_axis));
  require(skipped >= 0, "there are too many subscripts for the shape {}", to_string(x.shape()));
  Shape shape;
  int axis = 0;
  for (int i = 0; i < std::ssize(subscripts); ++i) {
    const Subscript& subscript = subscripts[i];
    if (subscript.kind == Subscript::Kind::new_axis) {
      shape.push_back(1);
    } else if (subscript.kind == Subscript::Kind::ellipsis) {
      shape = joined({shape, extents(x, axis, axis + skipped)});
      axis += skipped;
    } else if (subscript.kind == Subscript::Kind::range) {
      x = slice_range(x, axis, subscript, subscript.open_begin ? 0 : c.known_integers(1)[i],
                      subscript.open_end ? 0 : c.known_integers(2)[i]);
      shape.push_back(x.extent(axis++));
    } else {
      const std::int64_t extent = x.extent(axis);
      const Value index = slice_axis(index_operand(c, 1), 0, i, 1);
      const Value position = select(index < 0, index + extent, index);
      const std::string complaint = text("an index is out of range for an axis of extent {}", extent);
      if (const auto known = position.splat()) {
        require(*known >= 0 && *known < static_cast<double>(extent), "{}", complaint);
        x = slice_axis(x, axis++, static_cast<std::int64_t>(*known), 1);
      } else {
        x = gather(x, axis++, position, c.message(complaint));
      }
    }
  }
  return reshape(x, joined({shape, extents(x, axis)}));
}

using namespace dtypes;
constexpr std::string_view masks =
    "begin_mask=0 end_mask=0 ellipsis_mask=0 new_axis_mask=0 shrink_axis_mask=0";

constexpr auto ops = std::to_array<Op>({
    {"Slice", "input, begin:either, size:constant", all, lower_slice, "", Mode::by_parts},
    {"StridedSlice", "input, begin:constant, end:constant, strides:constant", all,
     [](Context& c) { c.give(strided_slice(c, c[0])); }, masks, Mode::by_parts},
    {"TensorStridedSliceUpdate", "input, begin:constant, end:constant, strides:constant, value", all,
     [](Context& c) { c.give(update_strided_slice(c, c[0], c[4])); }, masks, Mode::by_parts},
});

}  // namespace

Value update_strided_slice(const Context& c, Value base, Value update) {
  const Value targets = strided_slice(c, positions(c.builder(), base.shape()));
  const Value updates = as_matrix(broadcast(update, targets.shape()), targets.rank());
  return reshape(scatter(as_matrix(base, base.rank()), flattened(targets), updates, ScalarOp::select),
                 base.shape());
}

Family slice_ops() { return ops; }

}  // namespace tfkiln::lower
