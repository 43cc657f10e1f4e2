#include "cpu/gather.h"

#include <cstring>
#include <limits>

namespace tfkiln::cpu {
namespace {

template <class Position>
bool are_below(const Span& index, const Block& block, Index limit) {
  using Bits = std::make_unsigned_t<Position>;
  const auto last = static_cast<Bits>(std::min<Index>(limit - 1, std::numeric_limits<Position>::max()));
  Index rows = index.pitch == 0 ? 1 : block.rows;
  Index columns = index.step == 0 ? 1 : block.columns;
  if (index.pitch == columns) columns *= std::exchange(rows, 1);
  Bits signs = last;
  for (Index row = 0; row < rows; ++row) {
    const Bits* positions = static_cast<const Bits*>(index.data) + row * index.pitch;
#pragma omp simd reduction(| : signs)
    for (Index i = 0; i < columns; ++i) signs |= positions[i] | (last - positions[i]);
  }
  return static_cast<Position>(signs) >= 0;
}

/// One run, or one element of each run.
template <class T, class Position>
struct Line {
  T* to;
  const T* from;
  const Position* positions;
  Index to_step, from_step, position_step, count;
};

/// `limit` is unsigned, so that a negative position exceeds it.
template <class T, class Position>
void gather_line(const Line<T, Position>& line, Index stride, std::uint64_t limit, bool are_in_range) {
  const auto [to, from, positions, to_step, from_step, position_step, count] = line;
  const auto holds = [=](Index position) { return static_cast<std::uint64_t>(position) < limit; };
  if (to_step == 1 && position_step == 0 && from_step == 1 && holds(*positions)) {
    std::memcpy(to, from + *positions * stride, count * sizeof(T));
  } else if (to_step == 1 && position_step == 1 && from_step == 0 && stride == 1 && are_in_range) {
#pragma GCC unroll 8
    for (Index i = 0; i < count; ++i) to[i] = from[positions[i]];
  } else {
#pragma GCC unroll 2
    for (Index i = 0; i < count; ++i) {
      const Index position = positions[i * position_step];
      to[i * to_step] = holds(position) ? from[i * from_step + position * stride] : T{};
    }
  }
}

}  // namespace

Gatherer::Gatherer(Planner& planner, const passes::Instruction& instruction, DType index_dtype, Index width)
    : table_(planner.use(instruction.buffer)),
      layout_(instruction.view, width, size_of(instruction.dtype)),
      element_bytes_(size_of(instruction.dtype)),
      has_long_indices_(index_dtype == DType::int64),
      rows_(planner.node(planner.node(instruction.node).operands[0]).type.shape[1]),
      stride_(instruction.stride),
      range_error_(planner.node(instruction.node).as<ir::Gather>()->range_error) {}

Span Gatherer::read(const Frame& frame, const Block& block, const Span& index, void* spare) const {
  return visit_size(element_bytes_, [&]<class T>(std::type_identity<T>) {
    return has_long_indices_ ? read_as<T, std::int64_t>(frame, block, index, static_cast<T*>(spare))
                             : read_as<T, std::int32_t>(frame, block, index, static_cast<T*>(spare));
  });
}

template <class T, class Position>
Span Gatherer::read_as(const Frame& frame, const Block& block, const Span& index, T* spare) const {
  constexpr Index min_run = 8;
  const bool are_in_range = are_below<Position>(index, block, rows_);
  if (!are_in_range && !range_error_.empty()) *frame.error = &range_error_;
  const T* table = frame.get<T>(table_);
  const auto* positions = static_cast<const Position*>(index.data);
  if (are_in_range && index.step == 0 && (block.rows == 1 || index.pitch == 0)) {
    if (const std::optional<Span> span = layout_.locate(table + *positions * stride_, block)) return *span;
  }
  layout_.for_each_plane(block, index, [&](const Plane& plane) {
    Steps to{plane.done, plane.count, 1};
    Steps from = plane.viewed;
    Steps at = plane.beside;
    Index lines = plane.runs;
    Index count = plane.count;
    if (count < min_run && count < lines) {
      std::swap(lines, count);
      for (Steps* steps : {&to, &from, &at}) std::swap(steps->pitch, steps->step);
    }
    for (Index line = 0; line < lines; ++line) {
      gather_line<T, Position>({spare + to.offset + line * to.pitch, table + from.offset + line * from.pitch,
                                positions + at.offset + line * at.pitch, to.step, from.step, at.step, count},
                               stride_, rows_, are_in_range);
    }
  });
  return {spare, block.columns, 1};
}

}  // namespace tfkiln::cpu
