#include "lower/host/common.h"

#include <absl/strings/escaping.h>

#include <cmath>
#include <cstring>
#include <numeric>

#include "ir/evaluate.h"

namespace tfkiln::lower {
namespace {

Tensor single(const Tensor& tensor) {
  require(tensor.size() == 1, "expected a scalar, got the shape {}", to_string(tensor.shape()));
  return tensor;
}

template <class T>
void append_bytes(std::string& key, T value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof value);
}

}  // namespace

Shape shape_after_prefix(const Context& c, int position, int prefix_position) {
  const Shape& shape = c.term(position).shape;
  const Shape& prefix = c.term(prefix_position).shape;
  if (prefix.size() > shape.size() || !std::equal(prefix.begin(), prefix.end(), shape.begin())) {
    c.reject(prefix_position,
             text("has the shape {}, which does not begin {}", to_string(prefix), to_string(shape)));
  }
  return {shape.begin() + std::ssize(prefix), shape.end()};
}

Integers integers_of(const Tensor& tensor) {
  require(is_integer(tensor.dtype()), "expected integers, got {}", tensor.dtype());
  if (tensor.dtype() == DType::int32)
    return {tensor.values<std::int32_t>().begin(), tensor.values<std::int32_t>().end()};
  const Tensor wide = ir::cast(tensor, DType::int64);
  return {wide.values<std::int64_t>().begin(), wide.values<std::int64_t>().end()};
}

std::vector<float> floats_of(const Tensor& tensor) {
  require(dtypes::reals.contains(tensor.dtype()), "expected numbers, got {}", tensor.dtype());
  const Tensor floats = ir::cast(tensor, DType::float32);
  return {floats.values<float>().begin(), floats.values<float>().end()};
}

std::span<const std::string> strings_of(const Tensor& tensor) {
  require(tensor.dtype() == DType::string, "expected strings, got {}", tensor.dtype());
  return tensor.values<std::string>();
}

std::int64_t integer_of(const Tensor& tensor) { return integers_of(single(tensor)).front(); }
float float_of(const Tensor& tensor) { return floats_of(single(tensor)).front(); }
const std::string& string_of(const Tensor& tensor) { return strings_of(single(tensor)).front(); }

Tensor ranked(const Tensor& tensor, std::size_t rank, std::string_view name) {
  require(tensor.shape().size() == rank, "the {} must have rank {}, not the shape {}", name, rank,
          to_string(tensor.shape()));
  return tensor;
}

Shape row_shape(const Tensor& tensor) {
  require(!tensor.shape().empty(), "expected a tensor with rows, got a scalar");
  return {tensor.shape().begin() + 1, tensor.shape().end()};
}

Integers row_splits_of(const Tensor& tensor, std::int64_t count) {
  Integers splits = integers_of(ranked(tensor, 1, "row splits"));
  require(!splits.empty() && splits.front() == 0 && splits.back() == count && std::ranges::is_sorted(splits),
          "the row splits must ascend from 0 to the number of values, {}", count);
  return splits;
}

std::vector<std::string> row_keys(const Tensor& tensor, std::int64_t rows) {
  std::vector<std::string> keys(rows);
  if (tensor.size() == 0) return keys;
  const std::int64_t width = tensor.size() / rows;
  const Tensor values = is_float(tensor.dtype()) ? ir::cast(tensor, DType::float64) : tensor;
  const std::size_t bytes = size_of(values.dtype());
  for (std::int64_t i = 0; i < values.size(); ++i) {
    std::string& key = keys[i / width];
    if (values.dtype() == DType::string) {
      if (width > 1) append_bytes(key, values.values<std::string>()[i].size());
      key += values.values<std::string>()[i];
    } else if (values.dtype() == DType::float64) {
      // Adding zero makes both zeros one. NaN equals nothing, so its key says where it stands.
      append_bytes(key, values.values<double>()[i] + 0.0);
      if (std::isnan(values.values<double>()[i])) append_bytes(key, i);
    } else {
      key.append(static_cast<const char*>(values.data()) + i * bytes, bytes);
    }
  }
  return keys;
}

std::string excerpt(std::string_view bytes) {
  constexpr std::size_t longest = 60;
  return text("\"{}\"{}", absl::Utf8SafeCHexEscape(bytes.substr(0, longest)),
              bytes.size() > longest ? "..." : "");
}

Tensor integer_tensor(const Integers& values, Shape shape, DType dtype) {
  require(is_integer(dtype), "expected an integer dtype, got {}", dtype);
  if (dtype == DType::int32) {
    const Tensor narrow(dtype, {std::ssize(values)});
    std::ranges::transform(values, narrow.values<std::int32_t>().begin(),
                           [](std::int64_t value) { return static_cast<std::int32_t>(value); });
    return narrow.reshaped(std::move(shape));
  }
  return ir::cast(Tensor::copy_of(DType::int64, {std::ssize(values)}, values.data()), dtype)
      .reshaped(std::move(shape));
}

Tensor integer_vector(const Integers& values, DType dtype) {
  return integer_tensor(values, {std::ssize(values)}, dtype);
}

Tensor string_vector(std::vector<std::string> values) {
  Tensor tensor(DType::string, {std::ssize(values)});
  std::ranges::move(values, tensor.values<std::string>().begin());
  return tensor;
}

Tensor filled(const Tensor& pattern, Shape shape) {
  Tensor tensor(pattern.dtype(), std::move(shape));
  if (tensor.size() == 0) return tensor;
  require(pattern.size() > 0 && tensor.size() % pattern.size() == 0,
          "a default value of shape {} cannot fill the shape {}", to_string(pattern.shape()),
          to_string(tensor.shape()));
  copy_elements(tensor, 0, pattern, 0, pattern.size());
  for (std::int64_t done = pattern.size(); done < tensor.size(); done *= 2) {
    copy_elements(tensor, done, tensor, 0, std::min(done, tensor.size() - done));
  }
  return tensor;
}

void copy_elements(const Tensor& to, std::int64_t at, const Tensor& from, std::int64_t first,
                   std::int64_t count) {
  if (count == 0) return;
  require(to.dtype() == from.dtype(), "expected {} values, got {}", to.dtype(), from.dtype());
  require(std::min({at, first, count}) >= 0 && at + count <= to.size() && first + count <= from.size(),
          "the sizes of its operands do not agree");
  if (to.dtype() == DType::string) {
    std::ranges::copy(from.values<std::string>().subspan(first, count), &to.values<std::string>()[at]);
  } else {
    const std::size_t bytes = size_of(to.dtype());
    std::memmove(static_cast<char*>(to.data()) + at * bytes, static_cast<char*>(from.data()) + first * bytes,
                 count * bytes);
  }
}

Tensor take_rows(const Tensor& tensor, const Integers& rows, const Tensor& filler) {
  const std::int64_t width = element_count(row_shape(tensor));
  const bool has_gaps = std::ranges::any_of(rows, [](std::int64_t row) { return row < 0; });
  const Tensor gap = has_gaps ? filled(filler, {width}) : Tensor();
  Tensor result(tensor.dtype(), joined({{std::ssize(rows)}, row_shape(tensor)}));
  for (std::int64_t i = 0; i < std::ssize(rows); ++i) {
    copy_elements(result, i * width, rows[i] < 0 ? gap : tensor, std::max<std::int64_t>(rows[i], 0) * width,
                  width);
  }
  return result;
}

Integers broadcast_positions(const Shape& from, const Shape& to) {
  ir::Builder builder;
  return integers_of(broadcast(positions(builder, from), to).tensor());
}

std::int64_t Ragged::longest() const {
  std::int64_t most = 0;
  for (std::int64_t row = 0; row < rows(); ++row) most = std::max(most, length(row));
  return most;
}

Results Ragged::sparse() const {
  Integers indices;
  for (std::int64_t row = 0; row < rows(); ++row) {
    for (std::int64_t column = 0; column < length(row); ++column)
      indices.insert(indices.end(), {row, column});
  }
  return {integer_tensor(indices, {splits.back(), 2}), values, integer_vector({rows(), longest()})};
}

Integers splits_of_rows(const Integers& row_of_value, std::int64_t rows) {
  require(rows >= 0, "the number of rows, {}, is negative", rows);
  Integers splits(element_count(Shape{rows}) + 1);
  for (const std::int64_t row : row_of_value) {
    require(row >= 0 && row < rows, "the row {} is not in [0, {})", row, rows);
    ++splits[row + 1];
  }
  std::partial_sum(splits.begin(), splits.end(), splits.begin());
  return splits;
}

}  // namespace tfkiln::lower
