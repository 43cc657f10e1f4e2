// The nodes that only move elements, whatever their dtype.

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "ir/evaluate.h"
#include "ir/evaluate_kinds.h"

namespace tfkiln::ir::reference {
namespace {

struct Axis {
  std::int64_t extent = 1;
  Plane::PerArray stride{};
};

/// At least two axes, with neighbours merged wherever every array allows it.
std::vector<Axis> merged_axes(const Shape& shape, std::span<const Shape> strides) {
  std::vector<Axis> axes;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    Axis axis{shape[i]};
    bool continues = !axes.empty();
    for (std::size_t array = 0; array < strides.size(); ++array) {
      axis.stride[array] = strides[array][i];
      continues = continues && axes.back().stride[array] == axis.stride[array] * axis.extent;
    }
    if (continues) {
      axis.extent *= axes.back().extent;
      axes.pop_back();
    }
    axes.push_back(axis);
  }
  while (axes.size() < 2) axes.insert(axes.begin(), Axis{});
  return axes;
}

void walk(std::span<const Axis> outer, Plane plane, const std::function<void(const Plane&)>& visit) {
  if (outer.empty()) {
    visit(plane);
    return;
  }
  for (std::int64_t i = 0; i < outer.front().extent; ++i) {
    walk(outer.subspan(1), plane, visit);
    for (std::size_t array = 0; array < Plane::max_arrays; ++array)
      plane.offset[array] += outer.front().stride[array];
  }
}

/// Works in tiles, so that a transposition stays in the cache.
template <std::size_t Bytes>
void copy_plane(std::byte* to, const std::byte* from, const Plane& walked) {
  constexpr std::int64_t tile = 32;
  constexpr auto bytes = static_cast<std::int64_t>(Bytes);
  const Plane plane = walked;
  const bool contiguous = plane.column_stride[0] == 1 && plane.column_stride[1] == 1;
  const std::int64_t width = contiguous ? plane.columns : tile;
  for (std::int64_t top = 0; top < plane.rows; top += tile) {
    for (std::int64_t left = 0; left < plane.columns; left += width) {
      const std::int64_t right = std::min(left + width, plane.columns);
      for (std::int64_t row = top; row < std::min(top + tile, plane.rows); ++row) {
        std::byte* target = to + (plane.offset[0] + row * plane.row_stride[0]) * bytes;
        const std::byte* source = from + (plane.offset[1] + row * plane.row_stride[1]) * bytes;
        if (contiguous) {
          std::memcpy(target, source, width * bytes);
          continue;
        }
        for (std::int64_t i = left; i < right; ++i) {
          std::memcpy(target + i * plane.column_stride[0] * bytes,
                      source + i * plane.column_stride[1] * bytes, Bytes);
        }
      }
    }
  }
}

struct Region {
  const Tensor& tensor;
  Shape strides;
  std::int64_t offset = 0;
};

std::byte* address(const Tensor& tensor, std::int64_t offset) {
  return static_cast<std::byte*>(tensor.data()) + offset * static_cast<std::int64_t>(size_of(tensor.dtype()));
}

void copy(const Shape& shape, const Region& to, const Region& from) {
  const std::size_t bytes = size_of(to.tensor.dtype());
  const auto kernel = bytes == 1   ? copy_plane<1>
                      : bytes == 2 ? copy_plane<2>
                      : bytes == 4 ? copy_plane<4>
                                   : copy_plane<8>;
  std::byte* target = address(to.tensor, to.offset);
  const std::byte* source = address(from.tensor, from.offset);
  for_each_plane(shape, std::array{to.strides, from.strides},
                 [&](const Plane& plane) { kernel(target, source, plane); });
}

Tensor read(const Region& from, const Type& type) {
  Tensor result(type.dtype, type.shape);
  copy(type.shape, {result, strides_of(type.shape)}, from);
  return result;
}

/// The region of `tensor` that begins at the coordinates `start`.
Region region_at(const Tensor& tensor, const Axes& start) {
  Region region{tensor, strides_of(tensor.shape())};
  for (std::size_t axis = 0; axis < start.size(); ++axis) region.offset += start[axis] * region.strides[axis];
  return region;
}

void place(const Tensor& part, const Tensor& whole, const Axes& start) {
  copy(part.shape(), region_at(whole, start), {part, strides_of(part.shape())});
}

}  // namespace

Shape strides_of(const Shape& shape) {
  Shape strides(shape.size());
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0; stride *= shape[axis])
    strides[axis] = shape[axis] == 1 ? 0 : stride;
  return strides;
}

void for_each_plane(const Shape& shape, std::span<const Shape> strides,
                    const std::function<void(const Plane&)>& visit) {
  if (element_count(shape) == 0) return;
  std::vector<Axis> axes = merged_axes(shape, strides);
  const auto columns = axes.end() - 1;
  const auto rows = columns - 1;
  const auto contiguous =
      std::find_if(axes.begin(), rows, [](const Axis& axis) { return axis.stride[1] == 1; });
  std::iter_swap(contiguous, rows);
  walk({axes.begin(), rows}, {rows->extent, columns->extent, {}, rows->stride, columns->stride}, visit);
}

Tensor compute(const Transpose& transpose, Operands operands, const Type& type) {
  const Shape strides = strides_of(operands[0].shape());
  Region from{operands[0], {}};
  for (const std::int64_t axis : transpose.order) from.strides.push_back(strides[axis]);
  return read(from, type);
}

Tensor compute(const Broadcast& /*kind*/, Operands operands, const Type& type) {
  return read({operands[0], strides_of(operands[0].shape())}, type);
}

Tensor compute(const Slice& slice, Operands operands, const Type& type) {
  Region from = region_at(operands[0], slice.start);
  for (int axis = 0; axis < type.rank(); ++axis)
    from.strides[axis] *= type.shape[axis] == 1 ? 0 : slice.step[axis];
  return read(from, type);
}

Tensor compute(const Pad& pad, Operands operands, const Type& type) {
  Tensor result = read({operands[1], Shape(type.rank(), 0)}, type);
  place(operands[0], result, pad.low);
  return result;
}

Tensor compute(const Concat& concat, Operands operands, const Type& type) {
  Tensor result(type.dtype, type.shape);
  Axes start(type.rank());
  for (const Tensor& part : operands) {
    place(part, result, start);
    start[concat.axis] += part.shape()[concat.axis];
  }
  return result;
}

Tensor compute(const Gather& gather, Operands operands, const Type& type) {
  const Tensor index = cast(operands[1], DType::int64);
  const std::int64_t rows = operands[0].shape()[1];
  const std::int64_t inner = type.shape[2];
  const std::size_t row_bytes = inner * size_of(type.dtype);
  Tensor result(type.dtype, type.shape);
  std::byte* target = address(result, 0);
  for (std::int64_t outer = 0; outer < type.shape[0]; ++outer) {
    for (const std::int64_t row : index.values<std::int64_t>()) {
      if (row >= 0 && row < rows) {
        std::memcpy(target, address(operands[0], (outer * rows + row) * inner), row_bytes);
      } else if (gather.range_error.empty()) {
        std::memset(target, 0, row_bytes);
      } else {
        throw InputError(gather.range_error);
      }
      target += row_bytes;
    }
  }
  return result;
}

}  // namespace tfkiln::ir::reference
