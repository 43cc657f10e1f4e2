#include "cpu/strided.h"

#include <cstring>

#include "cpu/simd/routines.h"

namespace tfkiln::cpu {
namespace {

constexpr Index min_bulk = 8;

template <class T>
void copy_run(T* to, Index to_step, const T* from, Index from_step, Index count) {
  const bool is_bulk = count >= min_bulk && to_step == 1;
  if (is_bulk && from_step == 1) {
    std::memmove(to, from, count * sizeof(T));
  } else if (is_bulk && from_step == 0) {
    const T value = *from;
#pragma omp simd
    for (Index i = 0; i < count; ++i) to[i] = value;
  } else if (is_bulk && from_step == -1) {
#pragma omp simd
    for (Index i = 0; i < count; ++i) to[i] = from[-i];
  } else {
#pragma GCC unroll 4
    for (Index i = 0; i < count; ++i) to[i * to_step] = from[i * from_step];
  }
}

template <class T>
void copy_plane(void* target, Steps out, const void* source, Steps in, Index runs, Index count) {
  T* to = static_cast<T*>(target) + out.offset;
  const T* from = static_cast<const T*>(source) + in.offset;
  const bool is_transposed = in.pitch == 1 && in.step > 1 && runs > 1;
  if (out.pitch == count * out.step && in.pitch == count * in.step) {
    copy_run(to, out.step, from, in.step, runs * count);
  } else if (in.pitch == 0 && out.step == 1 && out.pitch == count && runs > 4) {
    // A repeated pattern is made by doubling it.
    copy_run(to, 1, from, in.step, count);
    for (Index done = count; done < runs * count; done *= 2)
      std::memcpy(to + done, to, std::min(done, runs * count - done) * sizeof(T));
  } else if (sizeof(T) == sizeof(float) && is_transposed && out.step == 1 && std::min(runs, count) >= 4) {
    simd::transpose(from, in.step, {to, out.pitch, runs, count});
  } else if (count < min_bulk ? count < runs : is_transposed && runs >= min_bulk) {
    for (Index i = 0; i < count; ++i)
      copy_run(to + i * out.step, out.pitch, from + i * in.step, in.pitch, runs);
  } else {
    for (Index run = 0; run < runs; ++run)
      copy_run(to + run * out.pitch, out.step, from + run * in.pitch, in.step, count);
  }
}

auto plane_copier(std::size_t element_bytes) {
  return visit_size(element_bytes, []<class T>(std::type_identity<T>) { return copy_plane<T>; });
}

}  // namespace

Strided::Strided(const passes::View& view, Index width, std::size_t element_bytes)
    : view_(view.merged()), width_(width), element_bytes_(element_bytes) {
  while (view_.extents.size() < 3) {
    view_.extents.insert(view_.extents.begin(), 1);
    view_.strides.insert(view_.strides.begin(), 0);
  }
}

Strided::Cursor Strided::seek(Index index) const {
  const std::size_t last = view_.extents.size() - 1;
  Cursor cursor{view_.offset, view_.extents[last], view_.extents[last - 1], view_.extents[last - 2]};
  for (std::size_t axis = last; index > 0; --axis) {
    const Index extent = view_.extents[axis];
    const Index above = index < extent ? 0 : index / extent;
    const Index digit = index - above * extent;
    cursor.offset += digit * view_.strides[axis];
    if (axis == last) cursor.run -= digit;
    if (axis == last - 1) cursor.runs -= digit;
    if (axis == last - 2) cursor.planes -= digit;
    index = above;
  }
  return cursor;
}

bool Strided::step_to_next_plane(Cursor& cursor) const {
  if (cursor.planes <= 1) return false;
  const Index height = view_.extents.end()[-2];
  const Index start =
      cursor.offset - (run_length() - cursor.run) * step() - (height - cursor.runs) * run_pitch();
  cursor = {start + view_.strides.end()[-3], run_length(), height, cursor.planes - 1};
  return true;
}

std::optional<Span> Strided::locate(const void* buffer, const Block& block) const {
  const bool is_contiguous = step() == 0 || step() == 1;
  if (!is_contiguous && block.columns > 1) return std::nullopt;
  const Cursor cursor = seek(block.row * width_ + block.column);
  Span span{static_cast<const std::byte*>(buffer) + cursor.offset * element_bytes_, width_ * step(),
            is_contiguous ? step() : 0};
  if ((block.rows - 1) * width_ + block.columns <= cursor.run) return span;
  if (run_length() != width_ || block.rows > cursor.runs) return std::nullopt;
  span.pitch = run_pitch();
  return span;
}

Span Strided::read(const void* buffer, const Block& block, void* spare) const {
  if (const std::optional<Span> span = locate(buffer, block)) return *span;
  if (step() == 0 && run_length() == width_) {
    copy_out(buffer, {block.row, block.column, block.rows, 1}, spare);
    return {spare, 1, 0};
  }
  copy_out(buffer, block, spare);
  return {spare, block.columns, 1};
}

void Strided::copy_out(const void* buffer, const Block& block, void* dense) const {
  for_each_plane(block, {dense, block.columns, 1},
                 [=, copy = plane_copier(element_bytes_)](const Plane& plane) {
                   copy(dense, plane.beside, buffer, plane.viewed, plane.runs, plane.count);
                 });
}

void Strided::write(void* buffer, const Block& block, const Span& values) const {
  const auto copy = plane_copier(element_bytes_);
  if (const std::optional<Span> place = locate(buffer, block)) {
    copy(const_cast<void*>(place->data), {0, place->pitch, place->step}, values.data,
         {0, values.pitch, values.step}, block.rows, block.columns);
    return;
  }
  for_each_plane(block, values, [&](const Plane& plane) {
    copy(buffer, plane.viewed, values.data, plane.beside, plane.runs, plane.count);
  });
}

}  // namespace tfkiln::cpu
