#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lower/ops/common.h"

// The vocabulary that host ops share. A model file is not to be trusted, so each accessor checks the dtype
// and each copy its range.

namespace tfkiln::lower {

using Arguments = std::span<const Tensor>;
using Results = std::vector<Tensor>;
using Integers = std::vector<std::int64_t>;

/// The lowering of an op that is host code alone, and has no attributes.
template <Results (*Function)(Arguments)>
void on_host(Context& c) {
  c.give_host(Function);
}

/// The axes of one operand that follow those of another, whose shape must begin its own.
Shape shape_after_prefix(const Context& c, int position, int prefix_position);

// Reading.

/// A tensor of any integer dtype, flattened.
Integers integers_of(const Tensor& tensor);
/// A tensor of any real dtype, flattened.
std::vector<float> floats_of(const Tensor& tensor);
std::span<const std::string> strings_of(const Tensor& tensor);
/// These three take a tensor of one element.
std::int64_t integer_of(const Tensor& tensor);
float float_of(const Tensor& tensor);
const std::string& string_of(const Tensor& tensor);
/// Returns `tensor`, which an error calls `name`.
Tensor ranked(const Tensor& tensor, std::size_t rank, std::string_view name);
/// The shape without its first axis, which it must have.
Shape row_shape(const Tensor& tensor);
/// Where each row of a ragged tensor starts among `count` values, and where the last one ends.
Integers row_splits_of(const Tensor& tensor, std::int64_t count);
/// Bytes for each of the `rows` equal parts of a tensor, which are equal just where the parts' elements are.
std::vector<std::string> row_keys(const Tensor& tensor, std::int64_t rows);
/// A string as an error shows it: quoted, escaped and cut short.
std::string excerpt(std::string_view bytes);

// Making.

Tensor integer_tensor(const Integers& values, Shape shape, DType dtype = DType::int64);
Tensor integer_vector(const Integers& values, DType dtype = DType::int64);
Tensor string_vector(std::vector<std::string> values);
/// `pattern` repeated until it fills `shape`.
Tensor filled(const Tensor& pattern, Shape shape);
void copy_elements(const Tensor& to, std::int64_t at, const Tensor& from, std::int64_t first,
                   std::int64_t count);
/// The rows that `rows` names, along the first axis. A negative number gives `filler`, repeated.
Tensor take_rows(const Tensor& tensor, const Integers& rows, const Tensor& filler = {});
/// The position in a tensor of shape `from` of each element of its broadcast to `to`.
Integers broadcast_positions(const Shape& from, const Shape& to);

/// `function` of each string, as a tensor of the same shape.
template <class Function>
Tensor map_strings(const Tensor& input, DType dtype, const Function& function) {
  using Result = std::invoke_result_t<Function, const std::string&>;
  Tensor output(dtype, input.shape());
  std::ranges::transform(strings_of(input), output.values<Result>().begin(), function);
  return output;
}

/// Rows of unequal length: row `i` is from `splits[i]` up to `splits[i + 1]` of the values.
struct Ragged {
  Tensor values;
  Integers splits{0};

  std::int64_t rows() const { return std::ssize(splits) - 1; }
  std::int64_t length(std::int64_t row) const { return splits[row + 1] - splits[row]; }
  std::int64_t longest() const;
  /// The indices, values and shape of the same as a sparse matrix.
  Results sparse() const;
};

/// The splits of `rows` rows, from the row of each value. If those are not in order, they are the splits that
/// the values would have once sorted.
Integers splits_of_rows(const Integers& row_of_value, std::int64_t rows);

}  // namespace tfkiln::lower
