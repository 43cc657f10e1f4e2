// Sampling images at positions that are computed at run time.

#include "lower/ops/nn.h"

namespace tfkiln::lower {
namespace {

/// The pixels of the numbered images at (y, x), blended or nearest. Those outside an image are `fill`.
Value sample(Value images, Value image, Value y, Value x, bool interpolates, Value fill) {
  const Value pixels = as_matrix(images, 3);
  const DType dtype = pixels.extent(0) < 1 << 30 ? DType::int32 : DType::int64;
  const auto pixel = [&](Value row, Value column) {
    row = cast(row, dtype);
    column = cast(column, dtype);
    const Value inside = in_range(row, images.extent(1)) & in_range(column, images.extent(2));
    const Value index = (cast(image, dtype) * images.extent(1) + row) * images.extent(2) + column;
    // An index out of range reads zero.
    return fill.splat() == 0 ? gather(pixels, 0, select(inside, index, -1))
                             : select(insert_axis(inside, 3), gather(pixels, 0, index), fill);
  };
  if (!interpolates) return pixel(round_away(y), round_away(x));
  const auto blend = [](Value position, const auto& at) {
    const Value low = cast(at(floor(position)), DType::float32);
    return lerp(low, cast(at(ceil(position)), DType::float32), insert_axis(position - floor(position), 3));
  };
  return cast(blend(y, [&](Value row) { return blend(x, [&](Value column) { return pixel(row, column); }); }),
              images.dtype());
}

/// [boxes, count]: where each box samples the image along one axis, 0 for rows and 1 for columns.
Value crop_coordinates(Value boxes, int axis, std::int64_t extent, std::int64_t count) {
  const Value low = slice_axis(boxes, 1, axis, 1);
  const Value high = slice_axis(boxes, 1, axis + 2, 1);
  if (count == 1) return 0.5 * (low + high) * (extent - 1);
  return low * (extent - 1) +
         boxes.builder().iota(boxes.dtype(), count) * ((high - low) * (extent - 1) / (count - 1));
}

void crop_and_resize(Context& c) {
  const Shape size = image_size(c, 3);
  const Value images = c[0];
  const std::int64_t count = c[2].size();
  if (c[1].size() != 4 * count) c.reject(1, text("must have the shape [{},4]", count));
  const Value boxes = reshape(c[1], {count, 4});
  const Value image = reshape(cast(c[2], DType::int64), {count, 1, 1});
  c.check(in_range(image, images.extent(0)), "a box's image is not in the batch");
  const Value y = insert_axis(crop_coordinates(boxes, 0, images.extent(1), size[0]), 2);
  const Value x = insert_axis(crop_coordinates(boxes, 1, images.extent(2), size[1]), 1);
  const bool interpolates = choice(c, "method", {"bilinear", "nearest"}) == 0;
  const Value sampled =
      sample(cast(images, DType::float32), image, y, x, interpolates, c.builder().scalar(DType::float32, 0));
  const Value outside = (y < 0) | (y > images.extent(1) - 1) | (x < 0) | (x > images.extent(2) - 1);
  c.give(select(insert_axis(outside, 3), c.number("extrapolation_value"), sampled));
}

/// Brings a position into an axis as the node's "fill_mode" says.
Value folded(const Context& c, Value position, std::int64_t extent) {
  enum Fill : std::uint8_t { constant, nearest, reflect, wrap };
  const int mode = choice(c, "fill_mode", {"CONSTANT", "NEAREST", "REFLECT", "WRAP"});
  if (mode == constant) return position;
  if (mode == reflect) {
    const Value turned = floor_mod(position, c.builder().scalar(position.dtype(), 2 * extent));
    position = select(turned >= extent, 2 * extent - 1 - turned, turned);
  } else if (mode == wrap && extent > 1) {
    const Value laps = floor(abs(position) / (extent - 1));
    position = select(position < 0, position + extent * (laps + 1),
                      select(position > extent - 1, position - extent * laps, position));
  }
  return clamp(position, 0, extent - 1);
}

void projective_transform(Context& c) {
  const Shape size = image_size(c, 2);
  const Value images = c[0];
  const Value transforms = c.ranked(1, 2);
  if (transforms.extent(1) != 8 || (transforms.extent(0) != 1 && transforms.extent(0) != images.extent(0))) {
    c.reject(1, "must hold 8 numbers, once or for each image");
  }
  const Shape shape = joined({{images.extent(0)}, size});
  const auto entry = [&](int position) { return along(element_at(transforms, 1, position), 0, 3); };
  const auto linear = [&](int first) {
    return entry(first) * coordinate(c.builder(), shape, 2, DType::float32) +
           entry(first + 1) * coordinate(c.builder(), shape, 1, DType::float32);
  };
  const Value depth = linear(6) + 1;
  const Value y = folded(c, (linear(3) + entry(5)) / depth, images.extent(1));
  const Value x = folded(c, (linear(0) + entry(2)) / depth, images.extent(2));
  const Value fill =
      c.count() > 3 ? cast(scalar_operand(c, 3), images.dtype()) : c.builder().scalar(images.dtype(), 0);
  const bool interpolates = choice(c, "interpolation", {"BILINEAR", "NEAREST"}) == 0;
  const Value sampled = sample(images, coordinate(c.builder(), shape, 0), y, x, interpolates, fill);
  c.give(select(insert_axis(equal(depth, 0), 3), fill, sampled));
}

using namespace dtypes;

constexpr auto ops = std::to_array<Op>({
    {"CropAndResize", "image, boxes, box_ind, crop_size:constant", reals, crop_and_resize,
     "method=bilinear extrapolation_value=0"},
    {"ImageProjectiveTransformV2", "images, transforms, output_shape:constant", reals, projective_transform,
     "fill_mode=CONSTANT"},
    {"ImageProjectiveTransformV3", "images, transforms, output_shape:constant, fill_value", reals,
     projective_transform, "fill_mode=CONSTANT"},
});

}  // namespace

Family warp_ops() { return ops; }

}  // namespace tfkiln::lower
