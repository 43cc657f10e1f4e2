// Dense linear algebra. Inference meets it on small matrices, so it runs on the host, in float64.

#include <algorithm>
#include <cmath>

#include "lower/ops/common.h"

namespace tfkiln::lower {
namespace {

/// One matrix of a batch, in place.
struct Matrix {
  std::span<double> elements;
  std::int64_t rows, columns;

  double& at(std::int64_t row, std::int64_t column) const { return elements[row * columns + column]; }
  std::span<double> row(std::int64_t index) const { return elements.subspan(index * columns, columns); }
};

/// `batch` with `change` made to a copy of each of its matrices.
Value on_host(const Context& c, Value batch, void (*change)(Matrix)) {
  const auto each = [change](std::span<const Tensor> arguments) {
    const Shape& shape = arguments[0].shape();
    const Tensor result = Tensor::copy_of(DType::float64, shape, arguments[0].data());
    const std::int64_t rows = shape[shape.size() - 2];
    for (auto rest = result.values<double>(); !rest.empty(); rest = rest.subspan(rows * shape.back())) {
      change({rest, rows, shape.back()});
    }
    return std::vector{result};
  };
  return c.stage().host(each, {cast(batch, DType::float64)}, Effect::pure).front().value;
}

/// In the columns from `first`.
void subtract_row(Matrix m, std::int64_t target, std::int64_t source, double factor, std::int64_t first) {
  double* to = m.row(target).data();
  const double* from = m.row(source).data();
#pragma omp simd
  for (std::int64_t column = first; column < m.columns; ++column) to[column] -= factor * from[column];
}

/// Gaussian elimination to an upper triangle. One of two rows that swap is negated, which keeps the
/// determinant.
void triangulate(Matrix m) {
  for (std::int64_t step = 0; step < m.rows; ++step) {
    std::int64_t pivot = step;
    for (std::int64_t row = step + 1; row < m.rows; ++row) {
      if (std::abs(m.at(row, step)) > std::abs(m.at(pivot, step))) pivot = row;
    }
    if (m.at(pivot, step) == 0) continue;
    if (pivot != step) {
      std::ranges::swap_ranges(m.row(step), m.row(pivot));
      for (double& element : m.row(step)) element = -element;
    }
    for (std::int64_t row = step + 1; row < m.rows; ++row)
      subtract_row(m, row, step, m.at(row, step) / m.at(step, step), step);
  }
}

/// Turns [U | B], where only the upper triangle of U is read, into [U | the X with U X = B].
void back_substitute(Matrix m) {
  for (std::int64_t row = m.rows - 1; row >= 0; --row) {
    for (std::int64_t later = row + 1; later < m.rows; ++later)
      subtract_row(m, row, later, m.at(row, later), m.rows);
    for (double& element : m.row(row).subspan(m.rows)) element /= m.at(row, row);
  }
}

void eliminate_and_substitute(Matrix m) {
  triangulate(m);
  for (std::int64_t row = 0; row < m.rows; ++row)
    require(m.at(row, row) != 0, "the matrix is not invertible");
  back_substitute(m);
}

/// Reads the lower triangle. A matrix that is not positive definite gives a triangle of NaN.
void factor_cholesky(Matrix m) {
  bool is_definite = true;
  for (std::int64_t row = 0; row < m.rows; ++row) {
    for (std::int64_t column = 0; column <= row; ++column) {
      double rest = m.at(row, column);
      for (std::int64_t k = 0; k < column; ++k) rest -= m.at(row, k) * m.at(column, k);
      is_definite = is_definite && (column < row || rest > 0);
      m.at(row, column) = column < row ? rest / m.at(column, column) : std::sqrt(rest);
    }
  }
  for (std::int64_t row = 0; row < m.rows; ++row) {
    std::ranges::fill(m.row(row).subspan(row + 1), 0);
    if (!is_definite) std::ranges::fill(m.row(row).first(row + 1), std::nan(""));
  }
}

/// The first operand, transposed if the node says so.
Value square_operand(const Context& c) {
  if (c[0].extent(-1) != c[0].extent(-2))
    c.reject(0, "must hold square matrices, but has the shape " + to_string(c[0].shape()));
  return c.has("adjoint") && c.flag("adjoint") ? transposed(c[0]) : c[0];
}

Value solved(const Context& c, Value a, Value b, void (*method)(Matrix)) {
  require(a.extent(-2) == b.extent(-2), "the matrices {} and {} differ in their rows", to_string(a.shape()),
          to_string(b.shape()));
  const Shape rows = ir::broadcast_shapes(extents(a, 0, a.rank() - 1), extents(b, 0, b.rank() - 1));
  const auto last = static_cast<int>(rows.size());
  const std::array sides{broadcast(a, joined({rows, {a.extent(-1)}})),
                         broadcast(b, joined({rows, {b.extent(-1)}}))};
  return cast(slice_axis(on_host(c, concat(sides, last), method), last, a.extent(-1), b.extent(-1)),
              a.dtype());
}

void inverse(Context& c) {
  const Value a = square_operand(c);
  const Value index = c.builder().iota(DType::int64, a.extent(-1));
  c.give(solved(c, a, cast(equal(insert_axis(index, 1), index), a.dtype()), eliminate_and_substitute));
}

void triangular_solve(Context& c) {
  const Value a = square_operand(c);
  require_rank_at_least(c, 1, 2);
  if (c.flag("lower") == c.flag("adjoint")) return c.give(solved(c, a, c[1], back_substitute));
  // With its rows and columns reversed, a lower triangle is an upper one.
  const auto upside_down = [](Value x) { return reversed(x, x.rank() - 2); };
  c.give(upside_down(solved(c, upside_down(reversed(a, a.rank() - 1)), upside_down(c[1]), back_substitute)));
}

/// [matrices, n]: numbers whose product is the determinant.
Value pivots(const Context& c) {
  const std::int64_t n = square_operand(c).extent(-1);
  return slice_axis(as_matrix(on_host(c, c[0], triangulate), c[0].rank() - 2), 1, 0, n, n + 1);
}

void give_per_matrix(Context& c, Value factors, ScalarOp combine) {
  c.give(cast(reshape(reduce(factors, combine, {1}), extents(c[0], 0, c[0].rank() - 2)), c[0].dtype()));
}

void log_determinant(Context& c) {
  const Value factors = pivots(c);
  give_per_matrix(c, select(equal(factors, 0), 0, factors / abs(factors)), ScalarOp::mul);
  give_per_matrix(c, log(abs(factors)), ScalarOp::add);
}

using namespace dtypes;
constexpr Mode host = Mode::host;

constexpr auto ops = std::to_array<Op>({
    {"Cholesky", "input", floats,
     [](Context& c) { c.give(cast(on_host(c, square_operand(c), factor_cholesky), c[0].dtype())); }, "",
     host},
    {"LogMatrixDeterminant", "input", floats, log_determinant, "", host},
    {"MatrixDeterminant", "input", floats, [](Context& c) { give_per_matrix(c, pivots(c), ScalarOp::mul); },
     "", host},
    {"MatrixInverse", "input", floats, inverse, "", host},
    {"MatrixSolve", "matrix, rhs", floats,
     [](Context& c) { c.give(solved(c, square_operand(c), c[1], eliminate_and_substitute)); }, "", host},
    {"MatrixTriangularSolve", "matrix, rhs", floats, triangular_solve, "lower=true adjoint=false", host},
});

}  // namespace

Family linalg_ops() { return ops; }

}  // namespace tfkiln::lower
