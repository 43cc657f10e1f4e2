// The free functions of builder.h, each of which brings its operands into the form of one node.

#include <algorithm>
#include <array>

#include "base/dtype.h"
#include "ir/builder.h"

namespace tfkiln::ir {
namespace {

Value make(Operation operation, std::initializer_list<Value> operands, Type type = {}) {
  return operands.begin()->builder().make(std::move(operation), operands, std::move(type));
}

Value with_rank(Value x, std::size_t rank) {
  if (x.shape().size() >= rank) return x;
  Shape shape = x.shape();
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return reshape(x, std::move(shape));
}

Value resolve(const Argument& argument, Value beside) {
  if (argument.value) return argument.value;
  if (!beside) fail("a number needs a Value beside it to take its dtype from");
  return beside.builder().scalar(beside.dtype(), argument.number);
}

bool on_floats(const Argument& a, const Argument& b) { return is_float(resolve(a, b.value).dtype()); }

void require_axis(Value x, int axis) {
  if (axis < 0 || axis >= x.rank())
    fail<InputError>("a tensor of shape {} has no axis {}", tfkiln::to_string(x.shape()), axis);
}

}  // namespace

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  auto extent = result.end() - std::ssize(shorter);
  for (const std::int64_t other : shorter) {
    if (*extent == 1) *extent = other;
    if (other != 1 && other != *extent) {
      fail<InputError>("the shapes {} and {} do not broadcast together", tfkiln::to_string(a),
                       tfkiln::to_string(b));
    }
    ++extent;
  }
  return result;
}

Value map(ScalarOp op, Value x) { return make(Map{op}, {x}, x.type()); }

Value map(ScalarOp op, const Argument& a, const Argument& b) {
  const Value x = resolve(a, b.value);
  const Value y = resolve(b, a.value);
  const std::size_t rank = broadcast_shapes(x.shape(), y.shape()).size();
  return make(Map{op}, {with_rank(x, rank), with_rank(y, rank)});
}

Value select(Value condition, const Argument& if_true, const Argument& if_false) {
  const Value x = resolve(if_true, if_false.value);
  const Value y = resolve(if_false, if_true.value);
  const std::size_t rank = std::max({condition.rank(), x.rank(), y.rank()});
  return make(Map{ScalarOp::select}, {with_rank(condition, rank), with_rank(x, rank), with_rank(y, rank)});
}

Value cast(Value x, DType dtype) { return make(Map{ScalarOp::cast}, {x}, {dtype}); }
Value bitcast(Value x, DType dtype) { return make(Map{ScalarOp::bitcast}, {x}, {dtype}); }

Value operator-(Value x) { return map(ScalarOp::neg, x); }
Value operator~(Value x) { return x ^ -1; }
Value operator+(const Argument& a, const Argument& b) { return map(ScalarOp::add, a, b); }
Value operator-(const Argument& a, const Argument& b) { return map(ScalarOp::sub, a, b); }
Value operator*(const Argument& a, const Argument& b) { return map(ScalarOp::mul, a, b); }
Value operator/(const Argument& a, const Argument& b) {
  return map(on_floats(a, b) ? ScalarOp::div : ScalarOp::quotient, a, b);
}
Value operator%(const Argument& a, const Argument& b) {
  return map(on_floats(a, b) ? ScalarOp::fmod : ScalarOp::remainder, a, b);
}
Value operator&(const Argument& a, const Argument& b) { return map(ScalarOp::bit_and, a, b); }
Value operator|(const Argument& a, const Argument& b) { return map(ScalarOp::bit_or, a, b); }
Value operator^(const Argument& a, const Argument& b) { return map(ScalarOp::bit_xor, a, b); }
Value operator<(const Argument& a, const Argument& b) { return map(ScalarOp::less, a, b); }
Value operator<=(const Argument& a, const Argument& b) { return map(ScalarOp::less_equal, a, b); }
Value operator>(const Argument& a, const Argument& b) { return b < a; }
Value operator>=(const Argument& a, const Argument& b) { return b <= a; }
Value equal(const Argument& a, const Argument& b) { return map(ScalarOp::equal, a, b); }
Value not_equal(const Argument& a, const Argument& b) { return map(ScalarOp::not_equal, a, b); }
Value maximum(const Argument& a, const Argument& b) { return map(ScalarOp::max, a, b); }
Value minimum(const Argument& a, const Argument& b) { return map(ScalarOp::min, a, b); }

Value reshape(Value x, Shape shape) { return make(Reshape{}, {x}, {.shape = std::move(shape)}); }

Value transpose(Value x, Axes order) { return make(Transpose{std::move(order)}, {x}); }

Value broadcast(Value x, const Shape& shape) {
  return make(Broadcast{}, {with_rank(x, shape.size())}, {.shape = shape});
}

Value slice(Value x, Axes start, Axes step, Shape shape) {
  return make(Slice{std::move(start), std::move(step)}, {x}, {.shape = std::move(shape)});
}

Value slice_axis(Value x, int axis, std::int64_t start, std::int64_t count, std::int64_t step) {
  require_axis(x, axis);
  Slice range{Axes(x.rank(), 0), Axes(x.rank(), 1)};
  Type type = x.type();
  range.start[axis] = start;
  range.step[axis] = step;
  type.shape[axis] = count;
  return make(std::move(range), {x}, std::move(type));
}

Value pad(Value x, Axes low, Axes high, const Argument& filler) {
  return make(Pad{std::move(low), std::move(high)}, {x, resolve(filler, x)});
}

Value concat(std::span<const Value> parts, int axis) {
  if (parts.empty()) fail<InputError>("there is nothing to concatenate");
  return parts.front().builder().make(Concat{axis}, parts, {});
}

Value gather(Value x, int axis, Value index, std::string range_error) {
  require_axis(x, axis);
  const auto before = std::span(x.shape()).first(axis);
  const auto after = std::span(x.shape()).subspan(axis + 1);
  Shape shape(before.begin(), before.end());
  shape.insert(shape.end(), index.shape().begin(), index.shape().end());
  shape.insert(shape.end(), after.begin(), after.end());
  const Value table = reshape(x, {element_count(before), x.shape()[axis], element_count(after)});
  return reshape(make(Gather{std::move(range_error)}, {table, reshape(index, {index.size()})}),
                 std::move(shape));
}

Value scatter(Value base, Value index, Value updates, ScalarOp combine) {
  return make(Scatter{combine}, {base, index, updates});
}

Value reduce(Value x, ScalarOp combine, Axes axes) { return make(Reduce{combine, std::move(axes)}, {x}); }
Value arg_reduce(Value x, ScalarOp combine) { return make(ArgReduce{combine}, {x}); }
Value scan(Value x, ScalarOp combine) { return make(Scan{combine}, {x}); }
Value top_k(Value x, std::int64_t k) { return make(TopK{}, {x}, {.shape = {x.extent(0), k}}); }
Value pool(Value x, Pool pooling) { return make(std::move(pooling), {x}); }
Value dot(Value a, Value b) { return make(Dot{}, {a, b}, {a.dtype()}); }
Value conv(Value x, Value filter, Conv convolution) {
  return make(std::move(convolution), {x, filter}, {x.dtype()});
}

Value attention(Value q, Value k, Value v, Value bias, float scale) {
  return bias ? make(Attention{scale}, {q, k, v, bias}) : make(Attention{scale}, {q, k, v});
}

}  // namespace tfkiln::ir
