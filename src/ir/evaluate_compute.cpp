// The nodes that combine elements. They work in double or a 64-bit integer, and round once at the end.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "base/dtype.h"
#include "ir/evaluate.h"
#include "ir/evaluate_kinds.h"
#include "ir/scalar_math.h"

namespace tfkiln::ir::reference {
namespace {

DType wide_dtype(DType dtype) {
  return is_float(dtype) ? DType::float64 : is_unsigned(dtype) ? DType::uint64 : DType::int64;
}

Tensor widen(const Tensor& tensor) { return cast(tensor, wide_dtype(tensor.dtype())); }

Tensor widened_copy(const Tensor& tensor) {
  const Tensor wide = widen(tensor);
  return wide.dtype() == tensor.dtype() ? Tensor::copy_of(wide.dtype(), wide.shape(), wide.data()) : wide;
}

/// Calls `visitor` with a pointer to the elements of a widened tensor.
template <class Visitor>
void visit_wide(const Tensor& tensor, const Visitor& visitor) {
  if (tensor.dtype() == DType::float64) {
    visitor(static_cast<double*>(tensor.data()));
  } else if (tensor.dtype() == DType::uint64) {
    visitor(static_cast<std::uint64_t*>(tensor.data()));
  } else {
    visitor(static_cast<std::int64_t*>(tensor.data()));
  }
}

template <class T>
T combined(ScalarOp op, T a, T b) {
  switch (op) {
    case ScalarOp::add:
      return scalar::add_op::apply(a, b);
    case ScalarOp::mul:
      return scalar::mul_op::apply(a, b);
    case ScalarOp::min:
      return scalar::min_op::apply(a, b);
    case ScalarOp::max:
      return scalar::max_op::apply(a, b);
    default:
      return b;
  }
}

/// A widened tensor full of what `op` gives over no elements of the type's own dtype.
Tensor identities(ScalarOp op, const Type& type) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  double value = op == ScalarOp::mul   ? 1
                 : op == ScalarOp::min ? infinity
                 : op == ScalarOp::max ? -infinity
                                       : 0;
  if (type.dtype == DType::boolean) value = std::max(value, 0.0);
  const Tensor one = widen(cast(Tensor::copy_of(DType::float64, Shape(type.rank(), 1), &value), type.dtype));
  return compute(Broadcast{}, {&one, 1}, {one.dtype(), type.shape});
}

/// Combines `count` elements of one widened tensor into another's.
void combine_run(ScalarOp op, const Tensor& to, std::int64_t to_offset, const Tensor& from,
                 std::int64_t from_offset, std::int64_t count) {
  visit_wide(to, [&]<class T>(T* target) {
    const T* source = from.values<T>().data() + from_offset;
    for (std::int64_t i = 0; i < count; ++i)
      target[to_offset + i] = combined(op, target[to_offset + i], source[i]);
  });
}

/// sums [n] += vector [k] times matrix [k, n], whose rows are `stride` apart.
template <class T>
void accumulate(T* sums, const T* vector, const T* matrix, std::int64_t k, std::int64_t n,
                std::int64_t stride) {
  for (std::int64_t row = 0; row < k; ++row, matrix += stride) {
    const T factor = vector[row];
    for (std::int64_t i = 0; i < n; ++i)
      sums[i] = scalar::add_op::apply(sums[i], scalar::mul_op::apply(factor, matrix[i]));
  }
}

/// The same sums in the same order, with a pass over them for every four rows.
#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
void accumulate(double* sums, const double* vector, const double* matrix, std::int64_t k, std::int64_t n,
                std::int64_t stride) {
  for (; k >= 4; k -= 4, vector += 4, matrix += 4 * stride) {
    const double a = vector[0], b = vector[1], c = vector[2], d = vector[3];
    for (std::int64_t i = 0; i < n; ++i) {
      sums[i] = sums[i] + a * matrix[i] + b * matrix[stride + i] + c * matrix[2 * stride + i] +
                d * matrix[3 * stride + i];
    }
  }
  accumulate<double>(sums, vector, matrix, k, n, stride);
}

/// Calls `visit(output pixel, input pixel, tap)` wherever a window's tap lies inside the input.
void for_each_tap(const Window& window, const Shape& input, const Shape& output,
                  const std::function<void(std::int64_t, std::int64_t, std::int64_t)>& visit) {
  const std::int64_t pixels = element_count(std::span(output).first(output.size() - 1));
  const std::int64_t taps = element_count(window.size);
  for (std::int64_t pixel = 0; pixel < pixels; ++pixel) {
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      std::int64_t pixel_rest = pixel;
      std::int64_t tap_rest = tap;
      std::int64_t source = 0;
      std::int64_t stride = 1;
      bool inside = true;
      for (std::size_t axis = window.size.size(); inside && axis-- > 0; stride *= input[axis + 1]) {
        const std::int64_t at = pixel_rest % output[axis + 1] * window.stride[axis] +
                                tap_rest % window.size[axis] * window.dilation[axis] - window.low[axis];
        inside = at >= 0 && at < input[axis + 1];
        source += at * stride;
        pixel_rest /= output[axis + 1];
        tap_rest /= window.size[axis];
      }
      if (inside) visit(pixel, pixel_rest * stride + source, tap);
    }
  }
}

void softmax_in_place(std::vector<double>& scores) {
  const double peak = scores.empty() ? 0 : std::ranges::max(scores);
  for (double& score : scores) score = std::exp(score - peak);
  const double total = std::accumulate(scores.begin(), scores.end(), 0.0);
  for (double& score : scores) score /= total;
}

}  // namespace

Tensor compute(const Scatter& scatter, Operands operands, const Type& type) {
  const Tensor result = widened_copy(operands[0]);
  const Tensor index = cast(operands[1], DType::int64);
  const Tensor updates = widen(operands[2]);
  const std::int64_t inner = type.shape[1];
  for (std::int64_t i = 0; i < index.size(); ++i) {
    const std::int64_t row = index.values<std::int64_t>()[i];
    if (row >= 0 && row < type.shape[0])
      combine_run(scatter.combine, result, row * inner, updates, i * inner, inner);
  }
  return cast(result, type.dtype);
}

Tensor compute(const Reduce& reduce, Operands operands, const Type& type) {
  const Tensor x = widen(operands[0]);
  const Tensor result = identities(reduce.combine, type);
  visit_wide(result, [&]<class T>(T* totals) {
    for_each_plane(x.shape(), std::array{strides_of(type.shape), strides_of(x.shape())},
                   [&](const Plane& plane) {
                     for (std::int64_t row = 0; row < plane.rows; ++row) {
                       T* total = totals + plane.offset[0] + row * plane.row_stride[0];
                       const T* source = x.values<T>().data() + plane.offset[1] + row * plane.row_stride[1];
                       for (std::int64_t i = 0; i < plane.columns; ++i, total += plane.column_stride[0]) {
                         *total = combined(reduce.combine, *total, source[i]);
                       }
                     }
                   });
  });
  return cast(result, type.dtype);
}

Tensor compute(const ArgReduce& reduce, Operands operands, const Type& type) {
  const std::int64_t n = operands[0].shape()[1];
  Tensor result = Tensor::zeros(type.dtype, type.shape);
  visit_wide(widen(operands[0]), [&]<class T>(T* row) {
    for (std::int64_t& best : result.values<std::int64_t>()) {
      for (std::int64_t i = 1; i < n; ++i) {
        const bool beats = reduce.combine == ScalarOp::max ? row[i] > row[best] : row[i] < row[best];
        if (beats || (std::isnan(row[best]) && !std::isnan(row[i]))) best = i;
      }
      row += n;
    }
  });
  return result;
}

Tensor compute(const Scan& scan, Operands operands, const Type& type) {
  const Tensor result = widened_copy(operands[0]);
  const std::int64_t inner = type.shape[2];
  for (std::int64_t row = 0; row < type.shape[0] * type.shape[1]; ++row) {
    if (row % type.shape[1] != 0)
      combine_run(scan.combine, result, row * inner, result, (row - 1) * inner, inner);
  }
  return cast(result, type.dtype);
}

Tensor compute(const TopK& /*kind*/, Operands operands, const Type& type) {
  const std::int64_t k = type.shape[1];
  Tensor result(type.dtype, type.shape);
  std::vector<std::int32_t> order(operands[0].shape()[1]);
  visit_wide(widen(operands[0]), [&]<class T>(T* row) {
    const auto greater = [&](int a, int b) {
      return row[a] > row[b] || (std::isnan(row[a]) && !std::isnan(row[b]));
    };
    for (std::int64_t i = 0; i < type.shape[0]; ++i, row += order.size()) {
      std::iota(order.begin(), order.end(), 0);
      std::partial_sort(order.begin(), order.begin() + k, order.end(),
                        [&](int a, int b) { return greater(a, b) || (!greater(b, a) && a < b); });
      std::copy_n(order.begin(), k, result.values<std::int32_t>().begin() + i * k);
    }
  });
  return result;
}

Tensor compute(const Pool& pool, Operands operands, const Type& type) {
  const ScalarOp op = pool.average ? ScalarOp::add : ScalarOp::max;
  const Tensor x = widen(operands[0]);
  const Tensor result = identities(op, type);
  const std::int64_t channels = type.shape.back();
  for_each_tap(pool.window, x.shape(), type.shape,
               [&](std::int64_t to, std::int64_t from, std::int64_t /*tap*/) {
                 combine_run(op, result, to * channels, x, from * channels, channels);
               });
  if (pool.average) {
    const auto taps = static_cast<double>(element_count(pool.window.size));
    for (double& sum : result.values<double>()) sum /= taps;
  }
  return cast(result, type.dtype);
}

Tensor compute(const Dot& /*kind*/, Operands operands, const Type& type) {
  // A block of b's rows stays in the cache while every row of a passes over it.
  constexpr std::int64_t block = 32;
  const Tensor a = cast(operands[0], wide_dtype(type.dtype));
  const Tensor b = cast(operands[1], a.dtype());
  const Tensor result = Tensor::zeros(a.dtype(), type.shape);
  const std::int64_t m = type.shape[type.rank() - 2];
  const std::int64_t k = a.shape().back();
  const std::int64_t n = type.shape.back();
  const Shape a_strides = strides_of(a.shape());
  const Shape b_strides = strides_of(b.shape());
  visit_wide(result, [&]<class T>(T* sums) {
    for (std::int64_t batch = 0; batch < result.size() / (m * n); ++batch, sums += m * n) {
      const T* left = a.values<T>().data();
      const T* right = b.values<T>().data();
      for (std::int64_t axis = type.rank() - 3, rest = batch; axis >= 0; rest /= type.shape[axis--]) {
        left += rest % type.shape[axis] * a_strides[axis];
        right += rest % type.shape[axis] * b_strides[axis];
      }
      for (std::int64_t first = 0; first < k; first += block) {
        for (std::int64_t row = 0; row < m; ++row) {
          accumulate(sums + row * n, left + row * k + first, right + first * n, std::min(block, k - first), n,
                     n);
        }
      }
    }
  });
  return cast(result, type.dtype);
}

Tensor compute(const Conv& conv, Operands operands, const Type& type) {
  const Tensor x = cast(operands[0], wide_dtype(type.dtype));
  const Tensor filter = cast(operands[1], x.dtype());
  const Tensor result = Tensor::zeros(x.dtype(), type.shape);
  const std::int64_t channels = x.shape().back();
  const std::int64_t features = type.shape.back();
  const std::int64_t group_channels = channels / conv.groups;
  const std::int64_t group_features = features / conv.groups;
  visit_wide(result, [&]<class T>(T* sums) {
    for_each_tap(conv.window, x.shape(), type.shape,
                 [&](std::int64_t to, std::int64_t from, std::int64_t tap) {
                   const T* pixel = x.values<T>().data() + from * channels;
                   const T* weights = filter.values<T>().data() + tap * group_channels * features;
                   for (std::int64_t group = 0; group < conv.groups; ++group) {
                     accumulate(sums + to * features + group * group_features, pixel + group * group_channels,
                                weights + group * group_features, group_channels, group_features, features);
                   }
                 });
  });
  return cast(result, type.dtype);
}

Tensor compute(const Attention& attention, Operands operands, const Type& type) {
  const Tensor q = widen(operands[0]);
  const Tensor k = widen(operands[1]);
  const Tensor v = widen(operands[2]);
  const Tensor bias = operands.size() == 4 ? widen(operands[3]) : Tensor::zeros(DType::float64, {1, 1, 1, 1});
  const Shape bias_strides = strides_of(bias.shape());
  const Tensor result = Tensor::zeros(DType::float64, type.shape);
  const std::int64_t heads = type.shape[2];
  const std::int64_t width = type.shape[3];
  const std::int64_t depth = q.shape()[3];
  const std::int64_t keys = k.shape()[1];
  std::vector<double> scores(keys);
  for (std::int64_t row = 0; row < result.size() / width; ++row) {
    const std::int64_t head = row % heads;
    const std::int64_t position = row / heads % type.shape[1];
    const std::int64_t batch = row / heads / type.shape[1];
    const std::int64_t first_key = batch * keys * heads + head;
    const double* query = q.values<double>().data() + row * depth;
    const double* offsets = bias.values<double>().data() + batch * bias_strides[0] + head * bias_strides[1] +
                            position * bias_strides[2];
    for (std::int64_t t = 0; t < keys; ++t) {
      const double* key = k.values<double>().data() + (first_key + t * heads) * depth;
      scores[t] =
          attention.scale * std::inner_product(query, query + depth, key, 0.0) + offsets[t * bias_strides[3]];
    }
    softmax_in_place(scores);
    accumulate(result.values<double>().data() + row * width, scores.data(),
               v.values<double>().data() + first_key * width, keys, width, heads * width);
  }
  return cast(result, type.dtype);
}

}  // namespace tfkiln::ir::reference
