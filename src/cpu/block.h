#pragma once

#include <cstdint>

#include "base/arithmetic.h"

// Kernels see their domain as a matrix, and work on one cache-sized block of it at a time.

namespace tfkiln::cpu {

using Index = std::int64_t;

/// The size of the pieces when `count` is cut as evenly as multiples of `grain` allow into the fewest pieces
/// of about `limit` at most.
constexpr Index even_piece(Index count, Index limit, Index grain = 1) {
  return round_up(ceil_div(count, ceil_div(count, limit < 1 ? 1 : limit)), grain);
}

struct Block {
  Index row = 0, column = 0, rows = 0, columns = 0;
};

/// A matrix cut into blocks, which are numbered row by row.
struct Tiling {
  Index rows = 0, columns = 0, block_rows = 1, block_columns = 1;

  /// For another number of rows, in even blocks that are no larger. `grain` must divide `block_rows`.
  Tiling over_rows(Index count, Index grain = 1) const {
    return count == rows ? *this
                         : Tiling{count, columns, even_piece(count, block_rows, grain), block_columns};
  }

  Index across() const { return ceil_div(columns, block_columns); }
  Index count() const { return ceil_div(rows, block_rows) * across(); }
  Block operator[](Index number) const {
    const Index row = number / across() * block_rows;
    const Index column = number % across() * block_columns;
    return {row, column, rows - row < block_rows ? rows - row : block_rows,
            columns - column < block_columns ? columns - column : block_columns};
  }
};

/// A block's values: element (r, c) is data[r * pitch + c * step]. The step is 0 or 1.
struct Span {
  const void* data = nullptr;
  Index pitch = 0, step = 0;
};

/// Where a loop writes `rows` x `columns` results: element (r, c) goes to data[r * pitch + c].
struct Target {
  void* data = nullptr;
  Index pitch = 0, rows = 0, columns = 0;
};

/// One scalar op over a block, row after row. The target may be an argument, element for element.
using MapLoop = void (*)(const Span* arguments, const Target& target);
/// Combines each of the target's rows of `values` into target.data[r].
using ReduceLoop = void (*)(const Span& values, const Target& target);

}  // namespace tfkiln::cpu
