#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "ir/scalar_op.h"
#include "tfkiln/tensor.h"

// The tensor IR: pure dataflow over real-valued, dense, row-major tensors of known shape. Extents may be
// zero. Each node kind is one struct below, whose comment gives its operands and result.

namespace tfkiln::ir {

using NodeId = std::int32_t;
using Axes = std::vector<std::int64_t>;

struct Type {
  DType dtype = DType::float32;
  Shape shape;

  std::int64_t size() const { return element_count(shape); }
  int rank() const { return static_cast<int>(shape.size()); }
  bool operator==(const Type&) const = default;
};

/// () -> the graph input with this position in Graph::inputs.
struct Input {
  int position = 0;
};

/// 32 hexadecimal digits that stand for the bytes. Proof against accidents, not against forgery.
std::string fingerprint(std::string_view bytes);

/// () -> elements that are never written. A large constant that is folded from others is *deferred*: it holds
/// a recipe, and is computed only if its elements are asked for. So lowering a model again passes over no
/// weight, and a backend that has the weight already needs only its fingerprint. Copies share; thread-safe.
class TFKILN_API Constant {
 public:
  using Compute = std::function<Tensor(std::span<const Tensor> sources)>;
  /// Up to this many elements, a constant is never deferred.
  static constexpr std::int64_t small_size = 4096;

  explicit Constant(Tensor value = {});
  /// What `compute` makes of the sources' elements. The text `recipe` must tell apart all functions that
  /// could give different results from the same sources, and `compute` must own all that it uses. A small
  /// result is computed now, and remembered for later lowerings if a source is large.
  static Constant derive(Type type, std::string recipe, std::vector<Constant> sources, Compute compute);
  /// The same elements and fingerprint under another shape.
  Constant reshaped(Shape shape) const;

  const Type& type() const;
  bool is_deferred() const;
  /// The elements, which this constant then keeps. Equal deferred constants share theirs.
  const Tensor& value() const;
  /// The elements, for one who copies or packs them: those of a deferred constant go with the tensor.
  Tensor read() const;

  // After the first time, these cost nothing for the same weight, even in another lowering.

  /// Equal, in any process, only for equal dtypes and elements. The shape is no part of it.
  const std::string& fingerprint() const;
  /// The greatest absolute value; NaN is passed over.
  double largest_magnitude() const;

  /// Equal for two live constants of one type only if their elements are equal. Never reads them.
  const void* address() const;

 private:
  struct State;
  explicit Constant(std::shared_ptr<State> state) : state_(std::move(state)) {}

  std::shared_ptr<State> state_;
};

/// () -> the vector 0, 1, 2, ...
struct Iota {};

/// (a[, b[, c]]) -> `op` of each element. Operands have the result's rank; an extent of 1 broadcasts.
struct Map {
  ScalarOp op = ScalarOp::add;
};

/// (x) -> the same elements in the node's shape.
struct Reshape {};

/// (x) -> axis `i` of the result is axis `order[i]` of x.
struct Transpose {
  Axes order;
};

/// (x) -> x, of the result's rank, repeated along its axes of extent 1.
struct Broadcast {};

/// (x) -> result[i] = x[start + i * step] along each axis. A step may be negative.
struct Slice {
  Axes start, step;
};

/// (x, scalar) -> x with the scalar put `low` times before it and `high` times after it; neither is negative.
struct Pad {
  Axes low, high;
};

/// (x...) -> the operands joined along `axis`.
struct Concat {
  int axis = 0;
};

/// (table [outer, n, inner], index [count], int32 or int64) -> [outer, count, inner].
/// An index outside [0, n) reads zero; if `range_error` is not empty, the run also fails with an InputError
/// that carries it.
struct Gather {
  std::string range_error;
};

/// (base [n, inner], index [count], updates [count, inner]) -> base with each row of updates combined into
/// the row that its index names, in order. Indices outside [0, n) are dropped.
struct Scatter {
  /// add, mul, min or max; `select` replaces the row.
  ScalarOp combine = ScalarOp::select;
};

/// (x) -> x combined over the ascending `axes`, which keep an extent of 1.
struct Reduce {
  /// add, mul, min or max. Over no elements these give 0, 1, the highest and the lowest value (infinities
  /// for floats).
  ScalarOp combine = ScalarOp::add;
  Axes axes;
};

/// (x [rows, n]) -> int64 [rows]: the first position of the extreme element. NaN never wins; a row of
/// nothing else gives 0.
struct ArgReduce {
  /// min or max.
  ScalarOp combine = ScalarOp::max;
};

/// (x [outer, n, inner]) -> the inclusive running combination along the middle axis.
struct Scan {
  /// add, mul, min or max.
  ScalarOp combine = ScalarOp::add;
};

/// (x [rows, n]) -> int32 [rows, k]: the positions of the k greatest elements, greatest first, and the
/// lower position first among equals. NaN is the greatest.
struct TopK {};

/// A sliding window, with one entry for each spatial axis (2 or 3). Padding is never negative.
struct Window {
  Axes size, stride, dilation, low, high;

  bool operator==(const Window&) const = default;
};

/// (x [batch, spatial..., channels]) -> each window's maximum, ignoring padding, or its mean, with padding
/// counted as zeros.
struct Pool {
  bool average = false;
  Window window;
};

/// (a [batch..., m, k], b [batch..., k, n]) -> [batch..., m, n]. Ranks are equal; a batch extent of 1
/// broadcasts.
///
/// A Dot of two matrices, or a Conv of one group, may instead give float32 from 8-bit operands: an int8 or
/// uint8 input with int8 weights, or float8 for both. The result is the exact sum of up to 65,536 products,
/// rounded once.
struct Dot {};

/// (x [batch, spatial..., channels], filter [window..., channels / groups, features])
/// -> [batch, spatial..., features]. Feature f reads the channels of group f / (features / groups).
struct Conv {
  Window window;
  std::int64_t groups = 1;
};

/// (q [batch, s, heads, d], k [batch, t, heads, d], v [batch, t, heads, e][, bias [batch, heads, s, t]])
/// -> [batch, s, heads, e]: softmax(scale * q.k + bias) times v, for each head. An extent of 1 in the bias
/// broadcasts. Only the simplifier makes these.
struct Attention {
  float scale = 1;
};

using Operation = std::variant<Input, Constant, Iota, Map, Reshape, Transpose, Broadcast, Slice, Pad, Concat,
                               Gather, Scatter, Reduce, ArgReduce, Scan, TopK, Pool, Dot, Conv, Attention>;

struct Node {
  Operation operation;
  std::vector<NodeId> operands;
  Type type;
  /// The TensorFlow node that this came from, for messages and profiles.
  std::string origin;

  template <class Kind>
  bool is() const {
    return std::holds_alternative<Kind>(operation);
  }
  /// Null if the node is of another kind.
  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&operation);
  }
};

/// Operands come before their users.
struct Graph {
  std::vector<Node> nodes;
  std::vector<NodeId> inputs, outputs;

  const Node& operator[](NodeId id) const { return nodes[id]; }
};

}  // namespace tfkiln::ir
