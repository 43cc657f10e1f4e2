#pragma once

#include <array>
#include <numeric>

#include "ir/builder.h"
#include "support/tensors.h"

namespace tfkiln::testing {

/// Makes a seeded graph of every node kind, for random_inputs(). Its floats stay near 1, and only values that
/// no rounding has touched are compared, ranked or cut to integers, so any correct execution passes
/// are_close().
class RandomGraph {
 public:
  /// `steps` is the number of operations, some of which are several nodes.
  static ir::Graph make(unsigned seed, int steps = 12) { return RandomGraph(seed).build(steps); }

 private:
  using Value = ir::Value;
  using Op = ir::ScalarOp;

  /// A float32 tensor of rank 1 or more.
  struct Term {
    Value value;
    bool is_exact = false;
  };

  explicit RandomGraph(unsigned seed) : random_(seed) {}

  ir::Graph build(int steps) {
    constexpr std::int64_t max_size = 20'000;
    constexpr std::array operations{
        &RandomGraph::unary,     &RandomGraph::binary,  &RandomGraph::binary,    &RandomGraph::affine,
        &RandomGraph::select,    &RandomGraph::reshape, &RandomGraph::transpose, &RandomGraph::slice,
        &RandomGraph::broadcast, &RandomGraph::pad,     &RandomGraph::concat,    &RandomGraph::gather,
        &RandomGraph::scatter,   &RandomGraph::reduce,  &RandomGraph::normalize, &RandomGraph::rank,
        &RandomGraph::scan,      &RandomGraph::dot,     &RandomGraph::conv,      &RandomGraph::pool,
        &RandomGraph::attend,    &RandomGraph::integers};
    terms_.push_back({input(random_shape()), true});
    while (std::ssize(terms_) <= steps) {
      const Term x = chance(4) ? terms_[below(std::ssize(terms_))] : terms_.back();
      const Term result = (this->*pick(operations))(x);
      if (result.value.size() > 0 && result.value.size() <= max_size) terms_.push_back(result);
    }
    std::vector<Value> outputs{terms_.back().value};
    while (chance(2)) outputs.push_back(terms_[below(std::ssize(terms_))].value);
    return builder_.finish(outputs);
  }

  std::int64_t below(std::int64_t limit) { return static_cast<std::int64_t>(random_() % limit); }
  bool chance(int odds) { return below(odds) == 0; }
  template <class T, std::size_t count>
  T pick(const std::array<T, count>& choices) {
    return choices[below(count)];
  }
  std::int64_t random_extent() {
    return pick(std::to_array<std::int64_t>({1, 2, 3, 4, 5, 8, 12, 16, 19, 32}));
  }
  int random_axis(Value x) { return static_cast<int>(below(x.rank())); }

  Shape random_shape() {
    Shape shape(1 + below(4));
    for (std::int64_t& extent : shape) extent = random_extent();
    return element_count(shape) <= 8000 ? shape : random_shape();
  }

  /// `size` as a product of `rank` extents.
  Shape factored(std::int64_t size, std::int64_t rank) {
    Shape shape(rank, 1);
    for (std::int64_t factor = 2; size > 1; ++factor) {
      for (; size % factor == 0; size /= factor) shape[below(rank)] *= factor;
    }
    return shape;
  }

  Value with_rank(Value x, int rank) {
    return x.rank() == rank ? x : ir::reshape(x, factored(x.size(), rank));
  }
  Value input(Shape shape, DType dtype = DType::float32) { return builder_.input({dtype, std::move(shape)}); }
  Value constant(Shape shape) {
    return builder_.constant(random_tensor({DType::float32, std::move(shape)}, random_));
  }
  Value weights(const Shape& shape) { return chance(4) ? input(shape) : constant(shape); }

  /// A term that broadcasts to the shape: an earlier one of the same size, or a new one.
  Term partner(Shape shape) {
    const Term earlier = terms_[below(std::ssize(terms_))];
    if (earlier.value.size() == element_count(shape))
      return {ir::reshape(earlier.value, shape), earlier.is_exact};
    for (std::int64_t& extent : shape) extent = chance(3) ? 1 : extent;
    return {chance(2) ? input(shape) : constant(shape), true};
  }

  Term unary(Term x) {
    const Op op =
        pick(std::array{Op::neg, Op::abs, Op::tanh, Op::sigmoid, Op::silu, Op::gelu, Op::erf, Op::sin});
    if (chance(4)) return {ir::minimum(ir::maximum(x.value, 0), 0.75), x.is_exact};
    if (chance(6)) return {x.value * ir::map(Op::sigmoid, x.value)};
    return {ir::map(op, x.value), x.is_exact && op <= Op::abs};
  }

  Term binary(Term x) {
    const Op op = pick(std::array{Op::add, Op::add, Op::sub, Op::mul, Op::max, Op::min});
    const Term y = partner(x.value.shape());
    if (op == Op::mul) return {x.value * ir::map(Op::tanh, y.value)};
    return {chance(2) ? ir::map(op, x.value, y.value) : ir::map(op, y.value, x.value),
            op >= Op::max && x.is_exact && y.is_exact};
  }

  Term affine(Term x) {
    const Shape channels{x.value.extent(-1)};
    const Value centred = x.value - constant(channels);
    const Value scaled = centred * constant(channels);
    return {scaled + constant(channels)};
  }

  Term select(Term x) {
    const Term y = partner(x.value.shape());
    const Value condition =
        x.is_exact && y.is_exact ? x.value < y.value : input(y.value.shape(), DType::boolean);
    return {ir::select(condition, x.value, -y.value), x.is_exact && y.is_exact};
  }

  Term reshape(Term x) { return {ir::reshape(x.value, factored(x.value.size(), 1 + below(4))), x.is_exact}; }

  Term transpose(Term x) {
    ir::Axes order(x.value.rank());
    std::iota(order.begin(), order.end(), 0);
    for (std::size_t axis = 1; axis < order.size(); ++axis) std::swap(order[axis], order[below(axis + 1)]);
    return {ir::transpose(x.value, order), x.is_exact};
  }

  Term slice(Term x) {
    const int axis = random_axis(x.value);
    const std::int64_t extent = x.value.extent(axis);
    const std::int64_t step = pick(std::to_array<std::int64_t>({1, 1, 2, -1, -3}));
    const std::int64_t skipped = below((extent + 1) / 2);
    const std::int64_t room = (extent - skipped - 1) / std::abs(step) + 1;
    const std::int64_t start = step > 0 ? skipped : extent - 1 - skipped;
    return {ir::slice_axis(x.value, axis, start, room - below((room + 1) / 2), step), x.is_exact};
  }

  Term broadcast(Term x) {
    Shape shape = with_rank(x.value, std::min(x.value.rank(), 3)).shape();
    const auto added = shape.insert(shape.begin() + below(std::ssize(shape) + 1), 1);
    const Value narrow = ir::reshape(x.value, shape);
    *added = random_extent();
    return {ir::broadcast(narrow, shape), x.is_exact};
  }

  Term pad(Term x) {
    ir::Axes low(x.value.rank());
    ir::Axes high(x.value.rank());
    for (std::int64_t& count : low) count = chance(2) ? below(3) : 0;
    for (std::int64_t& count : high) count = chance(2) ? below(3) : 0;
    return {ir::pad(x.value, low, high, chance(2) ? builder_.scalar(DType::float32, 0) : weights({})),
            x.is_exact};
  }

  Term concat(Term x) {
    const int axis = random_axis(x.value);
    Shape shape = x.value.shape();
    shape[axis] = below(5);
    const std::array parts{x.value, input(shape), chance(2) ? ir::map(Op::abs, x.value) : constant(shape)};
    return {ir::concat(parts, axis), x.is_exact};
  }

  /// Some indices are out of range, on either side.
  Value indices(std::int64_t count) { return input({count}, chance(2) ? DType::int32 : DType::int64) - 1; }

  Term gather(Term x) {
    const int axis = random_axis(x.value);
    return {ir::gather(x.value, axis, indices(random_extent())), x.is_exact};
  }

  Term scatter(Term x) {
    const Value base = with_rank(x.value, 2);
    const Value index = indices(random_extent());
    const Value updates = input({index.size(), base.extent(1)});
    return {ir::scatter(base, index, updates, pick(std::array{Op::add, Op::mul, Op::max, Op::select}))};
  }

  ir::Axes random_axes(Value x) {
    ir::Axes axes;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (chance(3)) axes.push_back(axis);
    }
    return axes.empty() ? ir::Axes{x.rank() - 1} : axes;
  }

  static Value mean(Value x, const ir::Axes& axes) {
    const Value sum = ir::reduce(x, Op::add, axes);
    return sum / (x.size() / sum.size());
  }

  static Value softmax(Value x, const ir::Axes& axes) {
    const Value terms = ir::map(Op::exp, x - ir::reduce(x, Op::max, axes));
    return terms / ir::reduce(terms, Op::add, axes);
  }

  Term reduce(Term x) {
    const ir::Axes axes = random_axes(x.value);
    if (chance(2)) return {mean(x.value, axes)};
    return {ir::reduce(x.value, chance(2) ? Op::max : Op::min, axes), x.is_exact};
  }

  Term normalize(Term x) {
    const ir::Axes axes = random_axes(x.value);
    if (chance(2)) return {softmax(x.value, axes)};
    const Value centred = x.value - mean(x.value, axes);
    return {centred * ir::map(Op::rsqrt, mean(centred * centred, axes) + 0.5)};
  }

  Term rank(Term x) {
    if (!x.is_exact) return unary(x);
    const Value rows = with_rank(x.value, 2);
    const Value positions = chance(2) ? ir::top_k(rows, 1 + below(rows.extent(1)))
                                      : ir::arg_reduce(rows, chance(2) ? Op::max : Op::min);
    return {ir::cast(positions, DType::float32) / rows.extent(1)};
  }

  Term scan(Term x) {
    const Value cube = with_rank(x.value, 3);
    return {chance(2) ? ir::scan(cube, Op::add) / cube.extent(1) : ir::scan(cube, Op::max)};
  }

  Term dot(Term x) {
    const Value a = with_rank(x.value, std::max(x.value.rank(), 2));
    const double scale = 1 / std::sqrt(a.extent(-1));
    ir::Axes swapped(a.rank());
    std::iota(swapped.begin(), swapped.end(), 0);
    std::swap(swapped.end()[-1], swapped.end()[-2]);
    if (chance(5) && a.extent(-2) < 100)
      return {ir::dot(ir::map(Op::tanh, a), ir::transpose(a, swapped)) / a.extent(-1)};
    Shape shape = a.shape();
    if (!chance(4)) std::ranges::fill(shape, 1);
    shape.end()[-2] = a.extent(-1);
    shape.back() = random_extent();
    const Value product = ir::dot(a, weights(shape)) * scale;
    return {chance(3) ? product + ir::map(Op::tanh, ir::dot(a, constant(shape)) * scale) : product};
  }

  /// Every window holds at least one element of the input.
  ir::Window random_window(Value x, bool may_dilate) {
    ir::Window window;
    const std::int64_t common = 1 + below(3);
    for (int axis = 1; axis + 1 < x.rank(); ++axis) {
      const std::int64_t size = chance(4) ? 1 + below(4) : common;
      const std::int64_t dilation = may_dilate && chance(5) ? 2 : 1;
      const std::int64_t span = (size - 1) * dilation + 1;
      const bool pads = span > x.extent(axis) || chance(2);
      window.size.push_back(size);
      window.stride.push_back(chance(4) ? 2 : 1);
      window.dilation.push_back(dilation);
      window.low.push_back(pads ? (span - 1) / 2 : 0);
      window.high.push_back(pads ? span / 2 : 0);
    }
    return window;
  }

  Term conv(Term x) {
    const Value image = with_rank(x.value, chance(6) ? 5 : 4);
    const std::int64_t channels = image.extent(-1);
    const bool is_depthwise = chance(3);
    const std::int64_t groups = is_depthwise ? channels : channels % 2 == 0 && chance(4) ? 2 : 1;
    const ir::Window window = random_window(image, true);
    Shape filter = window.size;
    filter.push_back(channels / groups);
    const double scale = 1 / std::sqrt(element_count(filter));
    filter.push_back(groups * (is_depthwise ? (chance(4) ? 2 : 1) : random_extent()));
    return {ir::conv(image, weights(filter) * scale, {window, groups})};
  }

  Term pool(Term x) {
    const Value image = with_rank(x.value, chance(6) ? 5 : 4);
    const bool average = chance(2);
    return {ir::pool(image, {average, random_window(image, false)}), x.is_exact && !average};
  }

  /// Attention as a model spells it.
  Term attend(Term x) {
    const Value q = ir::transpose(with_rank(x.value, 4), {0, 2, 1, 3});
    const Shape& shape = q.shape();
    const std::int64_t keys = random_extent();
    const Value k = ir::transpose(input({shape[0], keys, shape[1], shape[3]}), {0, 2, 3, 1});
    Value scores = ir::dot(q, k) / std::sqrt(shape[3]);
    if (chance(2)) scores = scores + partner(scores.shape()).value;
    const Value v = input({shape[0], shape[1], keys, random_extent()});
    return {ir::dot(softmax(scores, {3}), v)};
  }

  Term integers(Term x) {
    const DType dtype = pick(std::array{DType::int8, DType::uint16, DType::int32, DType::int64});
    const Value whole = x.is_exact ? ir::cast(x.value * 8, dtype) : input(x.value.shape(), dtype);
    const Op op = pick(std::array{Op::add, Op::mul, Op::bit_xor, Op::max, Op::quotient});
    const Value mixed = ir::map(op, whole, builder_.iota(dtype, x.value.extent(-1)) & 7);
    const Value total = chance(3) ? ir::reduce(mixed, Op::add, random_axes(mixed)) : mixed;
    return {ir::cast(total % 5, DType::float32) * 0.25 + x.value};
  }

  std::mt19937 random_;
  ir::Builder builder_;
  std::vector<Term> terms_;
};

}  // namespace tfkiln::testing
