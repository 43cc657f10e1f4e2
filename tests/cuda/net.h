#pragma once

#include <cmath>

#include "ir/eight_bit.h"
#include "support/tensors.h"

namespace tfkiln::testing {

using ir::ScalarOp;
using ir::Value;

/// Layers with random weights that keep values near 1.
class Net {
 public:
  Value input(Shape shape, DType dtype = DType::float32) { return builder_.input({dtype, std::move(shape)}); }

  Value weight(Shape shape, double scale = 1) {
    return builder_.constant(random_tensor({DType::float32, std::move(shape)}, random_)) * scale;
  }

  /// An input that a kernel has rewritten, so that it is stored as the values inside a model are.
  Value activation(const Shape& shape) {
    const Value x = input(shape);
    return concat(std::array{slice_axis(x, 1, 1, shape[1] - 1), slice_axis(x, 1, 0, 1)}, 1);
  }

  Value conv(Value x, std::int64_t features, std::int64_t size = 1, std::int64_t stride = 1,
             std::int64_t groups = 1, std::int64_t dilation = 1) {
    const std::int64_t channels = x.extent(-1) / groups, padding = (size - 1) * dilation + 1 - stride;
    const auto each = [&](std::int64_t value) {
      return ir::Axes(x.rank() - 2, std::max<std::int64_t>(value, 0));
    };
    Shape filter = each(size);
    filter.insert(filter.end(), {channels, features});
    const double scale =
        std::sqrt(3.0 * static_cast<double>(features) / static_cast<double>(element_count(filter)));
    const ir::Window window{each(size), each(stride), each(dilation), each(padding / 2),
                            each(padding - padding / 2)};
    return ir::conv(x, weight(filter, scale), {window, groups}) + weight({features}, 0.3);
  }

  Value depthwise(Value x, std::int64_t size, std::int64_t stride) {
    return conv(x, x.extent(-1), size, stride, x.extent(-1));
  }

  Value dense(Value x, std::int64_t features) {
    return dot(x, weight({x.extent(1), features}, std::sqrt(3.0 / static_cast<double>(x.extent(1))))) +
           weight({features}, 0.3);
  }

  /// Quantises values of up to about `range`.
  static Value narrowed(Value x, DType dtype, double range) {
    return ir::quantize(x * (steps(dtype) / range), dtype);
  }
  static Value widened(Value x, double range) { return cast(x, DType::float32) * (range / steps(x.dtype())); }

  /// The bare sum of a Dot, if `x` is a matrix, or of a Conv.
  Value sum_of_bytes(Value x, std::int64_t features, std::int64_t size = 1, std::int64_t stride = 1) {
    const DType dtype = x.dtype() == DType::float8 ? DType::float8 : DType::int8;
    if (x.rank() == 2)
      return ir::eight_bit_product(ir::Dot{}, x, narrowed(weight({x.extent(1), features}), dtype, 1));
    const ir::Axes padding(2, size / 2);
    const ir::Window window{{size, size}, {stride, stride}, {1, 1}, padding, padding};
    return ir::eight_bit_product(ir::Conv{window}, x,
                                 narrowed(weight({size, size, x.extent(3), features}), dtype, 1));
  }

  /// Brings a sum of `depth` products of `dtype` back near 1, and adds a bias.
  Value scaled(Value sum, DType dtype, std::int64_t depth) {
    const double scale = 3 / std::sqrt(depth) / steps(dtype) / (dtype == DType::float8 ? 448 : 127);
    return sum * ((weight({sum.extent(-1)}, 0.2) + 1) * scale) + weight({sum.extent(-1)}, 0.3);
  }

  Value layer_of_bytes(Value x, std::int64_t features, std::int64_t size = 1, std::int64_t stride = 1) {
    return scaled(sum_of_bytes(x, features, size, stride), x.dtype(), size * size * x.extent(-1));
  }

  Value excite(Value x, std::int64_t hidden) {
    const Value mean = reduce(x, ScalarOp::add, {1, 2}) / (x.extent(1) * x.extent(2));
    return x * map(ScalarOp::sigmoid, conv(map(ScalarOp::silu, conv(mean * 4, hidden)), x.extent(3)));
  }

  Value normalize(Value x) {
    const Value centred = x - reduce(x, ScalarOp::add, {x.rank() - 1}) / x.extent(-1);
    const Value variance = reduce(centred * centred, ScalarOp::add, {x.rank() - 1}) / x.extent(-1);
    return centred * map(ScalarOp::rsqrt, variance + 1e-6) * weight({x.extent(-1)}) + weight({x.extent(-1)});
  }

  /// Reads `x` as a next layer would, so that it is stored as the values inside a model are.
  ir::Graph finish_inside(Value x) { return finish({maximum(reduce(x, ScalarOp::max, {0}), x)}); }
  ir::Graph finish(const std::vector<Value>& outputs) { return builder_.finish(outputs); }

 private:
  static double steps(DType dtype) {
    return dtype == DType::float8 ? 448 : dtype == DType::uint8 ? 255 : 127;
  }

  ir::Builder builder_;
  std::mt19937 random_;
};

inline Value relu6(Value x) { return minimum(maximum(x, 0), 6); }
inline Value silu(Value x) { return map(ScalarOp::silu, x); }

}  // namespace tfkiln::testing
