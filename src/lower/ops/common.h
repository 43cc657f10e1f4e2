#pragma once

#include <array>
#include <span>
#include <utility>
#include <vector>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "lower/families.h"
#include "lower/op.h"

// The vocabulary that the numeric lowerings share.

namespace tfkiln::lower {

using ir::Axes;
using ir::ScalarOp;
using ir::Value;

template <class... Args>
void require(bool condition, fmt::format_string<Args...> pattern, Args&&... arguments) {
  if (!condition) fail<InputError>(pattern, std::forward<Args>(arguments)...);
}

/// A string attribute, as its position among the `choices`.
int choice(const Context& c, std::string_view attribute, std::initializer_list<std::string_view> choices);
/// An operand of one element, as a scalar.
Value scalar_operand(const Context& c, int position);
/// An operand of any integer dtype, as int32 or int64.
Value index_operand(const Context& c, int position);
/// A constant operand that lists extents.
Shape shape_operand(const Context& c, int position);
/// A constant [count, 2] operand as its two columns, neither of which may hold a negative number.
std::pair<Axes, Axes> padding_operand(const Context& c, int position, std::size_t count);
/// The value of one computed integer; see Stage::known.
std::int64_t known_scalar(const Context& c, Value number);
void require_rank_at_least(const Context& c, int position, int rank);
void require_same_shape(const Context& c, int position, int other);

// Shapes.

/// Counts a negative axis from the end, and checks the range.
int resolve_axis(std::int64_t axis, int rank);
/// first, first + 1, ..., end - 1.
Axes axis_range(std::int64_t first, std::int64_t end);
/// The extents of the axes from `first` up to `end`, or to the last.
Shape extents(Value x, int first, int end = -1);
Shape joined(std::initializer_list<Shape> shapes);

// Moving elements.

Value insert_axis(Value x, int axis);
/// The axes must have an extent of 1.
Value drop_axes(Value x, const Axes& axes);
/// The elements at one position of an axis, without that axis.
Value element_at(Value x, int axis, std::int64_t position);
Value move_axis(Value x, int from, int to);
/// Swaps the last two axes.
Value transposed(Value x);
Value reversed(Value x, int axis);
Value stack(std::vector<Value> parts, int axis);
Value flattened(Value x);
/// [axes before `axis`, the rest].
Value as_matrix(Value x, int axis);
/// [axes before `axis`, `axis`, axes after it].
Value around_axis(Value x, int axis);
/// A vector shaped to broadcast along `axis` of a tensor of this rank.
Value along(Value vector, int axis, int rank);
/// 0, 1, 2, ... along one axis of `shape`, shaped to broadcast against it.
Value coordinate(ir::Builder& builder, const Shape& shape, int axis, DType dtype = DType::int64);
/// Each element's flat position, as int64.
Value positions(ir::Builder& builder, const Shape& shape);
/// Like ir::pad along one axis, where a negative amount crops.
Value pad_or_crop(Value x, int axis, std::int64_t low, std::int64_t high, const ir::Argument& filler = 0);
/// Pads with the elements next to each border, with or without the border's own.
Value mirror_pad(Value x, const Axes& low, const Axes& high, bool repeats_border);
/// ir::gather where the first `batch_axes` axes of `x` and `index` go together.
Value gather_batched(Value x, int axis, Value index, int batch_axes, std::string range_error = {});
/// 0 <= index < limit.
Value in_range(Value index, std::int64_t limit);

/// Whether the node's "data_format" has the channels before the spatial axes.
bool channels_first(const Context& c);
Value to_channels_last(const Context& c, Value x);
Value from_channels_last(const Context& c, Value x);

// Arithmetic.

constexpr int mantissa_bits(DType dtype) {
  return dtype == DType::bfloat16 ? 7 : dtype == DType::float16 ? 10 : dtype == DType::float32 ? 23 : 52;
}

/// Halves as float32, in which a composition keeps its range and is rounded once; other dtypes as they are.
Value widened(Value x);
/// The least or greatest finite number of a dtype.
Value lowest(ir::Builder& builder, DType dtype);
Value highest(ir::Builder& builder, DType dtype);
Value clamp(Value x, const ir::Argument& low, const ir::Argument& high);
/// These keep the axes, with an extent of 1.
Value sum(Value x, Axes axes);
Value mean(Value x, Axes axes);
/// a [..., m, k] times b [..., k, n], with the batch axes broadcast.
Value matmul(Value a, Value b);
/// "Relu", "Tanh" or another name that fused ops use. `alpha` is for "LeakyRelu".
Value activation(std::string_view name, Value x, float alpha = 0);

inline Value abs(Value x) { return map(ScalarOp::abs, x); }
inline Value floor(Value x) { return map(ScalarOp::floor, x); }
inline Value ceil(Value x) { return map(ScalarOp::ceil, x); }
/// Ties go to even.
inline Value rint(Value x) { return map(ScalarOp::round, x); }
inline Value sqrt(Value x) { return map(ScalarOp::sqrt, x); }
inline Value rsqrt(Value x) { return map(ScalarOp::rsqrt, x); }
inline Value exp(Value x) { return map(ScalarOp::exp, x); }
inline Value log(Value x) { return map(ScalarOp::log, x); }
inline Value log1p(Value x) { return map(ScalarOp::log1p, x); }
inline Value sin(Value x) { return map(ScalarOp::sin, x); }
inline Value cos(Value x) { return map(ScalarOp::cos, x); }
inline Value tanh(Value x) { return map(ScalarOp::tanh, x); }
inline Value sigmoid(Value x) { return map(ScalarOp::sigmoid, x); }
inline Value lerp(Value low, Value high, Value fraction) { return low + (high - low) * fraction; }
/// Ties go away from zero.
Value round_away(Value x);
Value is_finite(Value x);
Value floor_mod(Value a, Value b);
Value erfinv(Value x);

}  // namespace tfkiln::lower
