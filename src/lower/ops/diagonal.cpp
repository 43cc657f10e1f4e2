// Diagonals and bands of matrices.

#include <algorithm>

#include "lower/ops/common.h"

namespace tfkiln::lower {
namespace {

void diag(Context& c) {
  require_rank_at_least(c, 0, 1);
  const Value index = c.builder().iota(DType::int64, c[0].size());
  c.give(reshape(select(equal(insert_axis(index, 1), index), flattened(c[0]), 0),
                 joined({c[0].shape(), c[0].shape()})));
}

void diag_part(Context& c) {
  const Shape half = extents(c[0], 0, c[0].rank() / 2);
  if (half.empty() || c[0].shape() != joined({half, half}))
    c.reject(0, "must have a shape whose two halves are equal");
  const std::int64_t count = element_count(half);
  c.give(reshape(slice_axis(flattened(c[0]), 0, 0, count, count + 1), half));
}

/// The diagonals `upper` down to `lower` of a matrix, each packed into a row as long as the longest.
struct Band {
  /// From the operand "k", if the op has one.
  Band(const Context& c, int position) : builder(&c.builder()) {
    if (position < c.count()) {
      if (c[position].dtype() != DType::int32) c.reject(position, "must be int32");
      const Axes k = c.known_integers(position);
      if (k.empty() || k.size() > 2 || k.front() > k.back())
        c.reject(position, "must be one diagonal, or two in ascending order");
      lower = k.front();
      upper = k.back();
    }
    const int align = choice(c, "align", {"LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"});
    right_above = align >= 2;
    right_below = align % 2 == 1;
  }

  void fit(std::int64_t row_count, std::int64_t column_count) {
    rows = row_count;
    columns = column_count;
    for (const std::int64_t diagonal : {lower, upper}) {
      require(diagonal == 0 || (diagonal > -rows && diagonal < columns),
              "a {} by {} matrix has no diagonal {}", rows, columns, diagonal);
    }
  }

  std::int64_t longest() const {
    return std::min(rows + std::min<std::int64_t>(upper, 0), columns - std::max<std::int64_t>(lower, 0));
  }
  Shape packed_shape() const {
    return lower == upper ? Shape{longest()} : Shape{upper - lower + 1, longest()};
  }
  Value length(Value diagonal) const {
    return minimum(rows + minimum(diagonal, 0), columns - maximum(diagonal, 0));
  }

  /// Where a diagonal begins in its packed row.
  Value indent(Value diagonal) const {
    const Value is_right = select(diagonal > 0, builder->scalar(DType::boolean, right_above), right_below);
    return select(is_right, longest() - length(diagonal), 0);
  }

  /// The matrices that have the `packed` band and are `background` elsewhere.
  Value unpack(Value packed, Value background) const {
    const int batch_axes = packed.rank() - static_cast<int>(packed_shape().size());
    require(extents(packed, batch_axes) == packed_shape(),
            "the diagonals have the shape {}, which must end in {}", to_string(packed.shape()),
            to_string(packed_shape()));
    const Value column = coordinate(*builder, {rows, columns}, 1);
    const Value diagonal = column - coordinate(*builder, {rows, columns}, 0);
    const Value index = (upper - diagonal) * longest() + column - maximum(diagonal, 0) + indent(diagonal);
    const Value spread = reshape(gather(as_matrix(packed, batch_axes), 1, index),
                                 joined({extents(packed, 0, batch_axes), index.shape()}));
    return select((diagonal >= lower) & (diagonal <= upper), spread, background);
  }

  ir::Builder* builder;
  std::int64_t lower = 0, upper = 0, rows = 0, columns = 0;
  bool right_above = false, right_below = false;
};

Value padding_value(const Context& c) {
  return c.count() > 1 ? scalar_operand(c, c.count() - 1) : c.builder().scalar(c[0].dtype(), 0);
}

void matrix_diag(Context& c) {
  Band band(c, 1);
  const std::int64_t least_rows = c[0].extent(-1) - std::min<std::int64_t>(band.upper, 0);
  const std::int64_t least_columns = c[0].extent(-1) + std::max<std::int64_t>(band.lower, 0);
  std::int64_t rows = c.count() > 1 ? c.known_integer(2) : -1;
  std::int64_t columns = c.count() > 1 ? c.known_integer(3) : -1;
  if (rows == -1 && columns == -1) rows = columns = std::max(least_rows, least_columns);
  band.rows = rows == -1 ? least_rows : rows;
  band.columns = columns == -1 ? least_columns : columns;
  require(band.rows >= least_rows && band.columns >= least_columns,
          "the matrix is too small for its diagonals");
  c.give(band.unpack(c[0], padding_value(c)));
}

void matrix_set_diag(Context& c) {
  Band band(c, 2);
  band.fit(c[0].extent(-2), c[0].extent(-1));
  const Shape expected = joined({extents(c[0], 0, c[0].rank() - 2), band.packed_shape()});
  if (c[1].shape() != expected) c.reject(1, "must have the shape " + to_string(expected));
  c.give(band.unpack(c[1], c[0]));
}

void matrix_diag_part(Context& c) {
  Band band(c, 1);
  band.fit(c[0].extent(-2), c[0].extent(-1));
  const Shape packed{band.upper - band.lower + 1, band.longest()};
  const Value diagonal = band.upper - coordinate(c.builder(), packed, 0);
  const Value step = coordinate(c.builder(), packed, 1) - band.indent(diagonal);
  const Value index = (step + maximum(-diagonal, 0)) * band.columns + step + maximum(diagonal, 0);
  const int batch_axes = c[0].rank() - 2;
  const Value taken = select((step >= 0) & (step < band.length(diagonal)),
                             gather(as_matrix(c[0], batch_axes), 1, index), padding_value(c));
  c.give(reshape(taken, joined({extents(c[0], 0, batch_axes), band.packed_shape()})));
}

void matrix_band_part(Context& c) {
  const Shape matrix{c[0].extent(-2), c[0].extent(-1)};
  const Value below = cast(scalar_operand(c, 1), DType::int64);
  const Value above = cast(scalar_operand(c, 2), DType::int64);
  c.check((below <= matrix[0]) & (above <= matrix[1]), "the band is wider than the matrix");
  const Value diagonal = coordinate(c.builder(), matrix, 1) - coordinate(c.builder(), matrix, 0);
  c.give(select(((below < 0) | (-diagonal <= below)) & ((above < 0) | (diagonal <= above)), c[0], 0));
}

using namespace dtypes;
constexpr Mode by_parts = Mode::by_parts;
constexpr std::string_view left = "align=LEFT_LEFT";
constexpr std::string_view right_left = "align=RIGHT_LEFT";
constexpr std::string_view diag_operands =
    "diagonal, k:constant, num_rows:constant, num_cols:constant, padding_value";

constexpr auto ops = std::to_array<Op>({
    {"Diag", "diagonal", numbers, diag, "", by_parts},
    {"DiagPart", "input", numbers, diag_part, "", by_parts},
    {"MatrixBandPart", "input, num_lower, num_upper", all, matrix_band_part, "", by_parts},
    {"MatrixDiag", "diagonal", all, matrix_diag, left, by_parts},
    {"MatrixDiagPart", "input", all, matrix_diag_part, left, by_parts},
    {"MatrixDiagPartV2", "input, k:constant, padding_value", all, matrix_diag_part, left, by_parts},
    {"MatrixDiagPartV3", "input, k:constant, padding_value", all, matrix_diag_part, right_left, by_parts},
    {"MatrixDiagV2", diag_operands, all, matrix_diag, left, by_parts},
    {"MatrixDiagV3", diag_operands, all, matrix_diag, right_left, by_parts},
    {"MatrixSetDiag", "input, diagonal", all, matrix_set_diag, left, by_parts},
    {"MatrixSetDiagV2", "input, diagonal, k:constant", all, matrix_set_diag, left, by_parts},
    {"MatrixSetDiagV3", "input, diagonal, k:constant", all, matrix_set_diag, right_left, by_parts},
});

}  // namespace

Family diagonal_ops() { return ops; }

}  // namespace tfkiln::lower
