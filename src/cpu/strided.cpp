#include "cpu/strided.h"

#include <cstring>

#include "cpu/simd/routines.h"

namespace tfkiln::cpu {
namespace {

template <class T>
void copy_run(T* to, Index to_step, const T* from, Index from_step, Index count) {
  constexpr Index min_bulk = 8;
  if (count >= min_bulk && to_step == 1 && from_step == 1) {
    std::memmove(to, from, count * sizeof(T));
  } else if (count >= min_bulk && to_step == 1 && from_step == 0) {
    const T value = *from;
#pragma omp simd
    for (Index i = 0; i < count; ++i) to[i] = value;
  } else {
#pragma GCC unroll 4
    for (Index i = 0; i < count; ++i) to[i * to_step] = from[i * from_step];
  }
}

}  // namespace

Strided::Strided(const passes::View& view, Index width, std::size_t element_bytes)
    : view_(view.merged()), width_(width), element_bytes_(element_bytes) {
  while (view_.extents.size() < 2) {
    view_.extents.insert(view_.extents.begin(), 1);
    view_.strides.insert(view_.strides.begin(), 0);
  }
}

Strided::Cursor Strided::seek(Index index) const {
  const std::size_t last = view_.extents.size() - 1;
  Cursor cursor{view_.offset, view_.extents[last], view_.extents[last - 1]};
  for (std::size_t axis = last; index > 0; --axis) {
    const Index extent = view_.extents[axis];
    const Index above = index < extent ? 0 : index / extent;
    const Index digit = index - above * extent;
    cursor.offset += digit * view_.strides[axis];
    if (axis == last) cursor.run -= digit;
    if (axis == last - 1) cursor.runs -= digit;
    index = above;
  }
  return cursor;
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
  copy_out(buffer, block, spare);
  return {spare, block.columns, 1};
}

void Strided::copy_out(const void* buffer, const Block& block, void* dense) const {
  if (element_bytes_ == sizeof(float) && run_length() == width_ && run_pitch() == 1 && step() > 1) {
    for (Index row = 0; row < block.rows;) {
      const Cursor cursor = seek((block.row + row) * width_ + block.column);
      const Index rows = std::min(cursor.runs, block.rows - row);
      simd::transpose(static_cast<const float*>(buffer) + cursor.offset, step(),
                      {static_cast<float*>(dense) + row * block.columns, block.columns, rows, block.columns});
      row += rows;
    }
    return;
  }
  // Whole rows are one longer row, and one that repeats a short pattern is made by doubling that.
  const bool is_flat = block.columns == width_;
  const Index rows = is_flat ? 1 : block.rows;
  const Index columns = is_flat ? block.rows * width_ : block.columns;
  const bool is_periodic = view_.extents.size() == 2 && run_pitch() == 0;
  const Block first{block.row, block.column, rows, is_periodic ? std::min(columns, run_length()) : columns};
  visit_size(element_bytes_, [&]<class T>(std::type_identity<T>) {
    for (Index row = 0; row < rows; ++row) {
      T* to = static_cast<T*>(dense) + row * columns;
      for_each_run(row, first, [&, from_step = step()](Index column, Index count, Index offset) {
        copy_run(to + column, 1, static_cast<const T*>(buffer) + offset, from_step, count);
      });
      for (Index done = first.columns; done < columns; done *= 2) {
        std::memcpy(to + done, to, std::min(done, columns - done) * sizeof(T));
      }
    }
  });
}

void Strided::write(void* buffer, const Block& block, const Span& values) const {
  const bool is_flat = block.columns == width_ && values.pitch == width_ * values.step;
  const Block whole = is_flat ? Block{block.row, 0, 1, block.rows * width_} : block;
  const std::optional<Span> place = is_flat ? std::nullopt : locate(buffer, block);
  visit_size(element_bytes_, [&]<class T>(std::type_identity<T>) {
    for (Index row = 0; row < whole.rows; ++row) {
      const T* from = static_cast<const T*>(values.data) + row * values.pitch;
      if (place) {
        T* to = static_cast<T*>(const_cast<void*>(place->data)) + row * place->pitch;
        copy_run(to, place->step, from, values.step, block.columns);
        continue;
      }
      for_each_run(row, whole, [&, to_step = step()](Index column, Index count, Index offset) {
        copy_run(static_cast<T*>(buffer) + offset, to_step, from + column * values.step, values.step, count);
      });
    }
  });
}

}  // namespace tfkiln::cpu
