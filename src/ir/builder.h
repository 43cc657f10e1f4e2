#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"

// Making graphs. As each node is made its shape is inferred, its operands are checked (InputError), and it
// is folded, merged with an equal node or dropped as an identity, so a result may be of another kind than
// the one asked for.

#pragma GCC visibility push(default)
namespace tfkiln::ir {

class Builder;

/// A handle to a node of a Builder. References that it returns live as long as the Builder.
class Value {
 public:
  Value() = default;
  Value(Builder& builder, NodeId id) : builder_(&builder), id_(id) {}

  explicit operator bool() const { return builder_ != nullptr; }
  /// The same node; `equal` compares elements.
  bool operator==(const Value&) const = default;

  Builder& builder() const { return *builder_; }
  NodeId id() const { return id_; }
  const Node& node() const;
  Value operand(std::size_t position) const { return {*builder_, node().operands.at(position)}; }

  const Type& type() const { return node().type; }
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return type().rank(); }
  std::int64_t size() const { return type().size(); }
  /// A negative axis counts from the end.
  std::int64_t extent(std::int64_t axis) const;

  /// Null unless the node is a Constant. This computes a deferred one: test with `node().is<Constant>()`.
  const Tensor* constant() const;
  /// Whether the value depends on no input. Such a node is left unfolded if it is large beside its operands.
  bool is_known() const;
  /// The elements of a value that is_known().
  Tensor tensor() const;
  /// The number that every element equals, for a one-element Constant or a Broadcast of one.
  std::optional<double> splat() const;

 private:
  Builder* builder_ = nullptr;
  NodeId id_ = -1;
};

/// A floating-point or 64-bit integer literal, held exactly.
struct Number {
  template <std::integral T>
  Number(T value)  // NOLINT(google-explicit-constructor)
      : real(static_cast<double>(value)), integer(static_cast<std::int64_t>(value)) {}
  Number(double value) : real(value) {}  // NOLINT(google-explicit-constructor)

  double real;
  std::optional<std::int64_t> integer;
};

class Builder {
 public:
  Builder();
  ~Builder();
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  /// Recorded in the nodes made from now on.
  void set_origin(std::string origin);

  /// The graph's next input.
  Value input(Type type);
  /// Shares the tensor's elements.
  Value constant(Tensor value);
  Value constant(Constant value);
  /// A value that is_known() as one Constant, however large.
  Value fold(Value known);
  Value scalar(DType dtype, Number value);
  Value full(DType dtype, const Shape& shape, Number value);
  /// A constant vector.
  Value integers(std::span<const std::int64_t> values, DType dtype = DType::int64);
  Value reals(std::span<const double> values, DType dtype);
  Value iota(DType dtype, std::int64_t count);

  /// Makes a node of any kind but Input, exactly as graph.h defines it.
  Value make(Operation operation, std::span<const Value> operands, Type type);
  /// For passes: `node` of another graph, with its type and origin, over operands of this builder. The origin
  /// stays set. An Input becomes the next input, so emit those in order.
  Value emit(const Node& node, std::span<const Value> operands);

  const Node& operator[](NodeId id) const;
  /// The number of nodes made so far.
  NodeId size() const;

  /// All the inputs, and the nodes that `outputs` need, in the order made. The builder stays usable.
  Graph finish(std::span<const Value> outputs) const;

 private:
  friend class Value;
  struct State;
  std::unique_ptr<State> state_;
};

/// A Value, or a number that takes the dtype of the Value beside it.
struct Argument {
  Argument(Value operand) : value(operand) {}  // NOLINT(google-explicit-constructor)
  template <std::convertible_to<Number> T>
  Argument(T literal) : number(literal) {}  // NOLINT(google-explicit-constructor)

  Value value;
  Number number = 0;
};

/// NumPy's broadcasting rule.
Shape broadcast_shapes(const Shape& a, const Shape& b);

// Elementwise. Operands broadcast as in NumPy and must have one dtype.
Value map(ScalarOp op, Value x);
Value map(ScalarOp op, const Argument& a, const Argument& b);
Value select(Value condition, const Argument& if_true, const Argument& if_false);
Value cast(Value x, DType dtype);
Value bitcast(Value x, DType dtype);

Value operator-(Value x);
/// Inverts booleans, or the bits of integers.
Value operator~(Value x);
Value operator+(const Argument& a, const Argument& b);
Value operator-(const Argument& a, const Argument& b);
Value operator*(const Argument& a, const Argument& b);
/// On integers, these two cut towards zero as in C++.
Value operator/(const Argument& a, const Argument& b);
Value operator%(const Argument& a, const Argument& b);
Value operator&(const Argument& a, const Argument& b);
Value operator|(const Argument& a, const Argument& b);
Value operator^(const Argument& a, const Argument& b);
Value operator<(const Argument& a, const Argument& b);
Value operator<=(const Argument& a, const Argument& b);
Value operator>(const Argument& a, const Argument& b);
Value operator>=(const Argument& a, const Argument& b);
Value equal(const Argument& a, const Argument& b);
Value not_equal(const Argument& a, const Argument& b);
Value maximum(const Argument& a, const Argument& b);
Value minimum(const Argument& a, const Argument& b);

// Moving elements. Axes are never negative.
Value reshape(Value x, Shape shape);
Value transpose(Value x, Axes order);
/// As in NumPy: `x` may have a lower rank.
Value broadcast(Value x, const Shape& shape);
Value slice(Value x, Axes start, Axes step, Shape shape);
/// `count` elements along one axis.
Value slice_axis(Value x, int axis, std::int64_t start, std::int64_t count, std::int64_t step = 1);
Value pad(Value x, Axes low, Axes high, const Argument& filler = 0);
Value concat(std::span<const Value> parts, int axis);
/// `x` with `axis` replaced by the axes of `index`, which has any shape. See Gather.
Value gather(Value x, int axis, Value index, std::string range_error = {});

// These take the operands that graph.h gives for the node of the same name.
Value scatter(Value base, Value index, Value updates, ScalarOp combine);
Value reduce(Value x, ScalarOp combine, Axes axes);
Value arg_reduce(Value x, ScalarOp combine);
Value scan(Value x, ScalarOp combine);
Value top_k(Value x, std::int64_t k);
Value pool(Value x, Pool pooling);
Value dot(Value a, Value b);
Value conv(Value x, Value filter, Conv convolution);
/// `bias` may be null.
Value attention(Value q, Value k, Value v, Value bias, float scale);

}  // namespace tfkiln::ir
#pragma GCC visibility pop
