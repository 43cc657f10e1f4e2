#include "cpu/gather.h"

#include <cstring>

#include "cpu/simd/shuffles.h"

namespace tfkiln::cpu {
namespace {

/// One run, or one element of each run.
template <class T, class Position>
struct Line {
  T* to;
  const T* from;
  const Position* positions;
  Index to_step, from_step, position_step, count;
};

bool holds(Index position, Index limit) {
  return static_cast<std::uint64_t>(position) < static_cast<std::uint64_t>(limit);
}

// These return false if a position is not below the limit. It reads zero.

template <class T, class Position>
bool gather_elements(T* to, const T* from, const Position* positions, Index count, Index limit) {
  bool are_in_range = true;
  Index done = 0;
  for (Index stretch = 8; done < count; stretch *= 8) {
    if constexpr (sizeof(T) == sizeof(float) && sizeof(Position) == sizeof(float))
      done += simd::gather_nearby(to + done, from, positions + done, count - done, limit);
    const Index end = std::min(count, done + stretch);
#pragma GCC unroll 8
    for (; done < end; ++done) {
      if (holds(positions[done], limit)) [[likely]] {
        to[done] = from[positions[done]];
      } else {
        to[done] = T{};
        are_in_range = false;
      }
    }
  }
  return are_in_range;
}

template <class T, class Position>
bool gather_line(const Line<T, Position>& line, Index stride, Index limit) {
  const auto [to, from, positions, to_step, from_step, position_step, count] = line;
  if (to_step == 1 && position_step == 0 && from_step == 1) {
    if (holds(*positions, limit)) {
      std::memcpy(to, from + *positions * stride, count * sizeof(T));
      return true;
    }
    std::memset(to, 0, count * sizeof(T));
    return false;
  }
  if (to_step == 1 && position_step == 1 && from_step == 0 && stride == 1)
    return gather_elements(to, from, positions, count, limit);
  bool are_in_range = true;
#pragma GCC unroll 2
  for (Index i = 0; i < count; ++i) {
    const Index position = positions[i * position_step];
    to[i * to_step] = holds(position, limit) ? from[i * from_step + position * stride] : T{};
    are_in_range = are_in_range && holds(position, limit);
  }
  return are_in_range;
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
  const T* table = frame.get<T>(table_);
  const auto* positions = static_cast<const Position*>(index.data);
  if (index.step == 0 && (block.rows == 1 || index.pitch == 0) && holds(*positions, rows_)) {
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
      const Line<T, Position> part{spare + to.offset + line * to.pitch,
                                   table + from.offset + line * from.pitch,
                                   positions + at.offset + line * at.pitch,
                                   to.step,
                                   from.step,
                                   at.step,
                                   count};
      if (!gather_line(part, stride_, rows_) && !range_error_.empty()) *frame.error = &range_error_;
    }
  });
  return {spare, block.columns, 1};
}

}  // namespace tfkiln::cpu
