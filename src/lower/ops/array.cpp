// Ops that join, split, pad and rearrange tensors.

#include <algorithm>
#include <numeric>

#include "lower/ops/common.h"

namespace tfkiln::lower {
namespace {

void concatenate(Context& c, int first, int axis_position) {
  std::vector<Value> parts = c.values(first, c.count() - 1);
  const int axis = resolve_axis(c.known_integer(axis_position), std::max(c[first].rank(), 1));
  // Graphs from TensorFlow's first releases join scalars as if they were vectors.
  for (Value& part : parts) part = part.rank() == 0 ? flattened(part) : part;
  c.give(concat(parts, axis));
}

void pack(Context& c) {
  for (int i = 1; i < c.count(); ++i) require_same_shape(c, i, 0);
  c.give(stack(c.values(0, c.count()), resolve_axis(c.integer("axis"), c[0].rank() + 1)));
}

void unpack(Context& c) {
  const int axis = resolve_axis(c.integer("axis"), c[0].rank());
  require(c[0].extent(axis) == c.integer("num"), "axis {} of the shape {} does not have {} elements", axis,
          to_string(c[0].shape()), c.integer("num"));
  for (std::int64_t i = 0; i < c[0].extent(axis); ++i) c.give(element_at(c[0], axis, i));
}

void split_evenly(Context& c) {
  const int axis = resolve_axis(c.known_integer(0), c[1].rank());
  const std::int64_t count = c.integer("num_split");
  const std::int64_t extent = c[1].extent(axis);
  require(count > 0 && extent % count == 0, "an axis of extent {} does not split evenly in {}", extent,
          count);
  for (std::int64_t i = 0; i < count; ++i)
    c.give(slice_axis(c[1], axis, i * (extent / count), extent / count));
}

void split_by_sizes(Context& c) {
  Shape sizes = c.known_integers(1);
  const int axis = resolve_axis(c.known_integer(2), c[0].rank());
  const std::int64_t extent = c[0].extent(axis);
  const std::string complaint =
      text("the sizes [{}] do not split an axis of extent {}", join(sizes, ","), extent);
  require(std::ranges::all_of(sizes, [&](std::int64_t size) { return size >= -1 && size <= extent; }), "{}",
          complaint);
  const auto total = [&] { return std::reduce(sizes.begin(), sizes.end()); };
  if (const auto rest = std::ranges::find(sizes, -1); rest != sizes.end()) *rest = extent - total() - 1;
  require(std::ssize(sizes) == c.integer("num_split") && total() == extent, "{}", complaint);
  std::int64_t start = 0;
  for (const std::int64_t size : sizes) {
    require(size >= 0, "{}", complaint);
    c.give(slice_axis(c[0], axis, start, size));
    start += size;
  }
}

void constant_pad(Context& c) {
  const auto [low, high] = padding_operand(c, 1, c[0].rank());
  c.give(c.count() > 2 ? pad(c[0], low, high, scalar_operand(c, 2)) : pad(c[0], low, high));
}

void lower_mirror_pad(Context& c) {
  const auto [low, high] = padding_operand(c, 1, c[0].rank());
  c.give(mirror_pad(c[0], low, high, choice(c, "mode", {"REFLECT", "SYMMETRIC"}) == 1));
}

void tile(Context& c) {
  const Value x = c[0];
  const Shape multiples = shape_operand(c, 1);
  if (std::ssize(multiples) != x.rank())
    c.reject(1, text("must have {} elements, one for each axis", x.rank()));
  Shape narrow;
  Shape wide;
  Shape result;
  for (int axis = 0; axis < x.rank(); ++axis) {
    narrow.insert(narrow.end(), {1, x.extent(axis)});
    wide.insert(wide.end(), {multiples[axis], x.extent(axis)});
    result.push_back(element_count(std::span(wide).last(2)));
  }
  const auto only_broadcasts = [](std::int64_t from, std::int64_t to) { return from == 1 || from == to; };
  c.give(std::ranges::equal(x.shape(), result, only_broadcasts)
             ? broadcast(x, result)
             : reshape(broadcast(reshape(x, narrow), wide), result));
}

void reverse_by_axes(Context& c) {
  Value x = c[0];
  std::vector<bool> seen(x.rank());
  for (const std::int64_t listed : c.known_integers(1)) {
    const int axis = resolve_axis(listed, x.rank());
    require(!seen[axis], "the axis {} is listed twice", axis);
    seen[axis] = true;
    x = reversed(x, axis);
  }
  c.give(x);
}

void reverse_by_mask(Context& c) {
  Value x = c[0];
  if (c[1].type() != ir::Type{DType::boolean, {x.rank()}}) c.reject(1, "must hold one bool for each axis");
  const Tensor mask = c.known(1);
  for (int axis = 0; axis < x.rank(); ++axis) x = mask.values<bool>()[axis] ? reversed(x, axis) : x;
  c.give(x);
}

void reverse_sequence(Context& c) {
  const int rank = c[0].rank();
  const int batch = resolve_axis(c.integer("batch_dim"), rank);
  const int time = resolve_axis(c.integer("seq_dim"), rank);
  require(batch != time, "the batch axis and the sequence axis are both {}", batch);
  const int time_after_move = time < batch ? time + 1 : time;
  const Value x = move_axis(c[0], batch, 0);
  const Value lengths = insert_axis(cast(c.ranked(1, 1), DType::int64), 1);
  const Value step = c.builder().iota(DType::int64, x.extent(time_after_move));
  c.check(lengths >= 0, "a sequence length is negative");
  const Value source = select(step < lengths, lengths - 1 - step, step);
  c.give(move_axis(gather_batched(x, time_after_move, source, 1, c.message("a sequence length is too great")),
                   0, batch));
}

/// Each axis by the shift at its position.
Value rolled(Value x, const Axes& axes, Value shifts) {
  for (int position = 0; const std::int64_t axis : axes) {
    const Value step = x.builder().iota(DType::int64, x.extent(axis));
    const Value source = step - element_at(shifts, 0, position++);
    x = gather(x, static_cast<int>(axis), floor_mod(source, x.builder().scalar(DType::int64, step.size())));
  }
  return x;
}

void roll(Context& c) {
  require_same_shape(c, 1, 2);
  const Value x = c[0];
  const Value shifts = cast(flattened(c[1]), DType::int64);
  Axes axes = c.known_integers(2);
  Shape spanned(x.rank(), 1);
  for (std::int64_t& axis : axes) axis = resolve_axis(axis, x.rank());
  if (axes.size() < 2) return c.give(rolled(x, axes, shifts));
  // Rolling the positions moves the elements once for all the axes.
  const auto [first, last] = std::ranges::minmax(axes);
  std::copy(&x.shape()[first], &x.shape()[last] + 1, &spanned[first]);
  const Value places = positions(c.builder(), spanned);
  if (4 * places.size() >= x.size()) return c.give(rolled(x, axes, shifts));
  const Value rows = reshape(x, joined({extents(x, 0, static_cast<int>(first)),
                                        {places.size()},
                                        extents(x, static_cast<int>(last) + 1)}));
  c.give(reshape(gather(rows, static_cast<int>(first), flattened(rolled(places, axes, shifts))), x.shape()));
}

std::int64_t block_size(const Context& c) {
  const std::int64_t block = c.integer("block_size");
  require(block >= 2 && block < (1 << 16), "the block size {} is out of range", block);
  return block;
}

void depth_to_space(Context& c) {
  const Value x = to_channels_last(c, c.ranked(0, 4));
  const std::int64_t block = block_size(c);
  const Shape& in = x.shape();
  require(in[3] % (block * block) == 0, "{} channels do not fill blocks of {} by {}", in[3], block, block);
  const std::int64_t depth = in[3] / (block * block);
  const Value blocks = transpose(reshape(x, {in[0], in[1], in[2], block, block, depth}), {0, 1, 3, 2, 4, 5});
  c.give(from_channels_last(c, reshape(blocks, {in[0], in[1] * block, in[2] * block, depth})));
}

void space_to_depth(Context& c) {
  const Value x = to_channels_last(c, c.ranked(0, 4));
  const std::int64_t block = block_size(c);
  const Shape& in = x.shape();
  require(in[1] % block == 0 && in[2] % block == 0, "an image of {} by {} does not split into blocks of {}",
          in[1], in[2], block);
  const Value blocks =
      transpose(reshape(x, {in[0], in[1] / block, block, in[2] / block, block, in[3]}), {0, 1, 3, 2, 4, 5});
  c.give(
      from_channels_last(c, reshape(blocks, {in[0], in[1] / block, in[2] / block, block * block * in[3]})));
}

/// The ND ops take it as an operand, and the older ones as an attribute.
Shape block_shape(const Context& c) {
  Shape block = c.count() == 3 ? shape_operand(c, 1) : Shape(2, block_size(c));
  require(element_count(block) > 0, "the block {} is empty", to_string(block));
  require_rank_at_least(c, 0, static_cast<int>(block.size()) + 1);
  return block;
}

void space_to_batch(Context& c) {
  const Shape block = block_shape(c);
  const auto spatial = static_cast<int>(block.size());
  const auto [low, high] = padding_operand(c, c.count() - 1, block.size());
  const Shape rest = extents(c[0], spatial + 1);
  const Axes none(rest.size());
  const Value x = pad(c[0], joined({{0}, low, none}), joined({{0}, high, none}));
  Shape blocked{x.extent(0)};
  Shape result{x.extent(0) * element_count(block)};
  Axes outer;
  Axes inner;
  for (int axis = 0; axis < spatial; ++axis) {
    const std::int64_t extent = x.extent(axis + 1);
    require(extent % block[axis] == 0, "a padded extent of {} does not split into blocks of {}", extent,
            block[axis]);
    blocked.insert(blocked.end(), {extent / block[axis], block[axis]});
    result.push_back(extent / block[axis]);
    outer.push_back(2 * axis + 1);
    inner.push_back(2 * axis + 2);
  }
  const Value blocks = reshape(x, joined({blocked, {element_count(rest)}}));
  c.give(reshape(transpose(blocks, joined({inner, {0}, outer, {2 * spatial + 1}})), joined({result, rest})));
}

void batch_to_space(Context& c) {
  const Value x = c[0];
  const Shape block = block_shape(c);
  const auto spatial = static_cast<int>(block.size());
  const auto [low, high] = padding_operand(c, c.count() - 1, block.size());
  const std::int64_t blocks = element_count(block);
  require(x.extent(0) % blocks == 0, "a batch of {} does not split into {} blocks", x.extent(0), blocks);
  const Shape rest = extents(x, spatial + 1);
  Shape whole{x.extent(0) / blocks};
  Axes order{spatial};
  for (int axis = 0; axis < spatial; ++axis) {
    whole.push_back(x.extent(axis + 1) * block[axis]);
    order.insert(order.end(), {spatial + 1 + axis, axis});
    require(low[axis] + high[axis] <= whole.back(), "the crops exceed an extent of {}", whole.back());
  }
  const Value split =
      reshape(x, joined({block, {whole[0]}, extents(x, 1, spatial + 1), {element_count(rest)}}));
  Value result = reshape(transpose(split, joined({order, {2 * spatial + 1}})), joined({whole, rest}));
  for (int axis = 0; axis < spatial; ++axis) result = pad_or_crop(result, axis + 1, -low[axis], -high[axis]);
  c.give(result);
}

using namespace dtypes;
constexpr Mode by_parts = Mode::by_parts;

constexpr auto ops = std::to_array<Op>({
    {"BatchToSpace", "input, crops:constant", all, batch_to_space, "", by_parts},
    {"BatchToSpaceND", "input, block_shape:constant, crops:constant", all, batch_to_space, "", by_parts},
    {"Concat", "concat_dim:constant, *values...", all, [](Context& c) { concatenate(c, 1, 0); }, "",
     by_parts},
    {"ConcatV2", "values..., axis:constant", all, [](Context& c) { concatenate(c, 0, c.count() - 1); }, "",
     by_parts},
    {"DepthToSpace", "input", all, depth_to_space, "data_format=NHWC", by_parts},
    {"MirrorPad", "input, paddings:constant", all, lower_mirror_pad, "", by_parts},
    {"Pack", "values...", all, pack, "axis=0", by_parts},
    {"Pad", "input, paddings:constant", all, constant_pad, "", by_parts},
    {"PadV2", "input, paddings:constant, constant_values", all, constant_pad, "", by_parts},
    {"ParallelConcat", "values...", all, [](Context& c) { c.give(concat(c.values(0, c.count()), 0)); }, "",
     by_parts},
    {"Reverse", "tensor, dims:constant", all, reverse_by_mask, "", by_parts},
    {"ReverseSequence", "input, seq_lengths", all, reverse_sequence, "batch_dim=0", by_parts},
    {"ReverseV2", "tensor, axis:constant", all, reverse_by_axes, "", by_parts},
    {"Roll", "input, shift, axis:constant", all, roll, "", by_parts},
    {"SpaceToBatch", "input, paddings:constant", all, space_to_batch, "", by_parts},
    {"SpaceToBatchND", "input, block_shape:constant, paddings:constant", all, space_to_batch, "", by_parts},
    {"SpaceToDepth", "input", all, space_to_depth, "data_format=NHWC", by_parts},
    {"Split", "split_dim:constant, *value", all, split_evenly, "", by_parts},
    {"SplitV", "value, size_splits:constant, split_dim:constant", all, split_by_sizes, "", by_parts},
    {"Tile", "input, multiples:constant", all, tile, "", by_parts},
    {"Unpack", "value", all, unpack, "axis=0", by_parts},
});

}  // namespace

Family array_ops() { return ops; }

}  // namespace tfkiln::lower
