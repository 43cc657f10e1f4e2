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

/// A view whose indices are arranged as a matrix of `width` columns, for access a block at a time.
class Strided {
 public:
  Strided() = default;
  Strided(const passes::View& view, Index width, std::size_t element_bytes);

  /// The block in place, if its rows are evenly spaced and each is contiguous or one repeated element.
  std::optional<Span> locate(const void* buffer, const Block& block) const;
  /// The block in place, or else copied densely to `spare`.
  Span read(const void* buffer, const Block& block, void* spare) const;
  void copy_out(const void* buffer, const Block& block, void* dense) const;
  void write(void* buffer, const Block& block, const Span& values) const;

  Index step() const { return view_.strides.back(); }

  /// Calls `visit(column, count, offset)` for runs of one row's elements that are step() apart.
  template <class Visit>
  void for_each_run(Index row, const Block& block, const Visit& visit) const {
    Cursor cursor = seek((block.row + row) * width_ + block.column);
    for (Index column = 0; column < block.columns;) {
      const Index count = std::min(cursor.run, block.columns - column);
      visit(column, count, cursor.offset);
      column += count;
      if (column == block.columns) break;
      if (--cursor.runs == 0) {
        cursor = seek((block.row + row) * width_ + block.column + column);
      } else {
        cursor.offset += run_pitch() - (run_length() - count) * step();
        cursor.run = run_length();
      }
    }
  }

 private:
  struct Cursor {
    Index offset;
    /// What is left of the last axis, and of the one before it.
    Index run, runs;
  };

  Cursor seek(Index index) const;
  Index run_length() const { return view_.extents.back(); }
  Index run_pitch() const { return view_.strides[view_.strides.size() - 2]; }

  /// Has at least two axes.
  passes::View view_;
  Index width_ = 1;
  std::size_t element_bytes_ = 1;
};

}  // namespace tfkiln::cpu
