#pragma once

#include <algorithm>
#include <optional>
#include <type_traits>

#include "cpu/block.h"
#include "passes/view.h"

namespace tfkiln::cpu {

/// Calls `visitor(std::type_identity<T>{})` with the unsigned integer type of 1, 2, 4 or 8 bytes.
template <class Visitor>
decltype(auto) visit_size(std::size_t bytes, const Visitor& visitor) {
  if (bytes == 4) return visitor(std::type_identity<std::uint32_t>{});
  if (bytes == 8) return visitor(std::type_identity<std::uint64_t>{});
  if (bytes == 2) return visitor(std::type_identity<std::uint16_t>{});
  return visitor(std::type_identity<std::uint8_t>{});
}

/// Element i of run r is at offset + r * pitch + i * step.
struct Steps {
  Index offset = 0, pitch = 0, step = 0;
};

/// A part of a block that is `runs` runs of `count` elements, both in a view and in a Span beside it.
struct Plane {
  Index runs, count;
  /// How many elements of the block come before it.
  Index done;
  Steps viewed, beside;
};

/// A view whose indices are arranged as a matrix of `width` columns, for access a block at a time.
class Strided {
 public:
  Strided() = default;
  Strided(const passes::View& view, Index width, std::size_t element_bytes);

  /// The block in place, if its rows are evenly spaced and each is contiguous or one repeated element.
  std::optional<Span> locate(const void* buffer, const Block& block) const;
  /// The block in place, or else copied to `spare`: densely, or one element for each row if it repeats.
  Span read(const void* buffer, const Block& block, void* spare) const;
  void copy_out(const void* buffer, const Block& block, void* dense) const;
  void write(void* buffer, const Block& block, const Span& values) const;

  Index step() const { return view_.strides.back(); }

  /// Calls `visit(plane)` for the parts of the block, in order.
  template <class Visit>
  void for_each_plane(const Block& block, const Span& beside, const Visit& visit) const {
    const Index size = block.rows * block.columns;
    const bool is_one_line = block.columns == width_ && beside.pitch == width_ * beside.step;
    const Index line = is_one_line ? size : block.columns;
    const bool are_runs_rows = run_length() == width_;
    Cursor cursor{};
    for (Index done = 0; done < size;) {
      const Index row = done < line ? 0 : done / line;
      const Index column = done - row * line;
      if (!is_one_line || !step_to_next_plane(cursor))
        cursor = seek((block.row + row) * width_ + block.column + column);
      const Index count = std::min(cursor.run, line - column);
      const Index room = are_runs_rows ? size - done : count == run_length() ? line - column : count;
      const Plane plane{room == count ? 1 : std::min(cursor.runs, room / count), count, done,
                        Steps{cursor.offset, run_pitch(), step()},
                        Steps{row * beside.pitch + column * beside.step,
                              are_runs_rows ? beside.pitch : count * beside.step, beside.step}};
      visit(plane);
      done += plane.runs * count;
      if (plane.runs < cursor.runs) cursor.planes = 0;
    }
  }

 private:
  struct Cursor {
    Index offset;
    /// What is left of the last axis, and of the two before it.
    Index run, runs, planes;
  };

  Cursor seek(Index index) const;
  /// From anywhere in a plane of the last two axes to the start of the next, unless that takes a seek.
  bool step_to_next_plane(Cursor& cursor) const;
  Index run_length() const { return view_.extents.back(); }
  Index run_pitch() const { return view_.strides[view_.strides.size() - 2]; }

  /// Has at least three axes.
  passes::View view_;
  Index width_ = 1;
  std::size_t element_bytes_ = 1;
};

}  // namespace tfkiln::cpu
