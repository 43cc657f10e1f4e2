// Loops over the rows of a block, for any type of lane. Highway includes this once for each instruction set.

#if defined(TFKILN_CPU_ROWS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TFKILN_CPU_ROWS_INL
#undef TFKILN_CPU_ROWS_INL
#else
#define TFKILN_CPU_ROWS_INL
#endif

#include <algorithm>
#include <utility>

#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfkiln::cpu::simd::HWY_NAMESPACE {

template <class T>
struct alignas(HWY_MAX_BYTES) Spread : std::array<T, lanes_of<T>> {};

/// One row of a Span. A repeated element is spread over a vector in memory, so that both kinds load alike.
template <class T>
class Row {
 public:
  HWY_INLINE Row(const Span& span, Index row, Spread<T>& spread)
      : data_(static_cast<const T*>(span.data) + row * span.pitch), mask_(-span.step) {
    if (span.step != 0) return;
    hn::StoreU(hn::Set(Tag<T>(), *data_), Tag<T>(), spread.data());
    data_ = spread.data();
  }

  HWY_INLINE Vec<T> at(Index column, Index count = lanes_of<T>) const {
    return load_as(Tag<T>(), data_ + (column & mask_), count);
  }

 private:
  const T* data_;
  Index mask_;
};

/// Stores the vectors `compute(column, count)` along a row; `count` is a constant for all but the last.
/// Several vectors at once hide the latency of a long function.
template <class Out, class Compute>
HWY_INLINE void fill_row(Out tag, hn::TFromD<Out>* out, Index columns, const Compute& compute) {
  constexpr int together = 4;
  constexpr Index width = hn::MaxLanes(Out());
  // A last vector that would not be full overlaps the one before it. It reads before anything is written.
  const Index last = std::max<Index>(columns - width, 0);
  const bool is_ragged = columns % width != 0;
  const hn::Vec<Out> tail = is_ragged ? compute(last, columns - last) : hn::Zero(tag);
  Index column = 0;
  for (; column + together * width <= columns; column += together * width) {
    hn::Vec<Out> values[together];
#pragma GCC unroll 4
    for (int i = 0; i < together; ++i) values[i] = compute(column + i * width, width);
#pragma GCC unroll 4
    for (int i = 0; i < together; ++i) hn::StoreU(values[i], tag, out + column + i * width);
  }
  for (; column + width <= columns; column += width) hn::StoreU(compute(column, width), tag, out + column);
  if (is_ragged) store_as(tag, tail, out + last, columns - last);
}

inline constexpr unsigned any_mixture = ~0U;

/// The arguments whose bit is set in `repeated` are one element for each row, and stay in registers.
template <class T, auto function, unsigned repeated, std::size_t... slot>
HWY_INLINE void map_slots(const Span* arguments, const Target& shared, std::index_sequence<slot...>) {
  using Out = hn::DFromV<decltype(function((void(slot), Vec<T>())...))>;
  const Target target = shared;
  const Span spans[] = {arguments[slot]...};
  Spread<T> spread[sizeof...(slot)];
  for (Index row = 0; row < target.rows; ++row) {
    auto* out = static_cast<hn::TFromD<Out>*>(target.data) + row * target.pitch;
    if constexpr (repeated == any_mixture) {
      const Row<T> rows[] = {Row<T>(spans[slot], row, spread[slot])...};
      fill_row(Out(), out, target.columns, [&](Index column, Index count) TFKILN_INLINE_LAMBDA {
        return function(rows[slot].at(column, count)...);
      });
    } else {
      const T* const starts[] = {static_cast<const T*>(spans[slot].data) + row * spans[slot].pitch...};
      const Vec<T> firsts[] = {hn::Set(Tag<T>(), *starts[slot])...};
      fill_row(Out(), out, target.columns, [&](Index column, Index count) TFKILN_INLINE_LAMBDA {
        return function(((repeated >> slot) % 2 == 1 ? firsts[slot]
                                                     : load_as(Tag<T>(), starts[slot] + column, count))...);
      });
    }
  }
}

/// A MapLoop for a function of `arity` vectors of T. Its result has as many lanes, of any type. Each of the
/// `patterns` of repeated arguments gets a loop of its own.
template <class T, std::size_t arity, auto function, unsigned... patterns>
void map(const Span* arguments, const Target& target) {
  constexpr auto slots = std::make_index_sequence<arity>();
  if constexpr (sizeof...(patterns) > 0) {
    unsigned repeated = 0;
    for (std::size_t slot = 0; slot < arity; ++slot) repeated |= arguments[slot].step == 0 ? 1U << slot : 0;
    if (((repeated == patterns && (map_slots<T, function, patterns>(arguments, target, slots), true)) || ...))
      return;
  }
  map_slots<T, function, any_mixture>(arguments, target, slots);
}

template <class T>
using Bytes = hn::Rebind<std::uint8_t, Tag<T>>;

template <class T, auto holds>
HWY_INLINE hn::Vec<Bytes<T>> as_bools(Vec<T> a, Vec<T> b) {
  const hn::RebindToUnsigned<Tag<T>> words;
  return hn::TruncateTo(Bytes<T>(),
                        hn::IfThenElseZero(hn::RebindMask(words, holds(a, b)), hn::Set(words, 1)));
}

template <class T>
void select(const Span* arguments, const Target& target) {
  const hn::RebindToUnsigned<Tag<T>> words;
  std::array<Spread<T>, 2> spread;
  const Span conditions = arguments[0];
  for (Index row = 0; row < target.rows; ++row) {
    const auto* condition = static_cast<const std::uint8_t*>(conditions.data) + row * conditions.pitch;
    const Row<T> a(arguments[1], row, spread[0]);
    const Row<T> b(arguments[2], row, spread[1]);
    T* out = static_cast<T*>(target.data) + row * target.pitch;
    if (conditions.step == 0) {
      const Row<T> chosen = *condition != 0 ? a : b;
      fill_row(Tag<T>(), out, target.columns,
               [&](Index column, Index count) TFKILN_INLINE_LAMBDA { return chosen.at(column, count); });
      continue;
    }
    fill_row(Tag<T>(), out, target.columns, [&](Index column, Index count) TFKILN_INLINE_LAMBDA {
      const auto flags = hn::PromoteTo(words, load_as(Bytes<T>(), condition + column, count));
      return hn::IfThenElse(hn::RebindMask(Tag<T>(), hn::Eq(flags, hn::Zero(words))), b.at(column, count),
                            a.at(column, count));
    });
  }
}

/// Combines the vectors `term(column, count)` of a row, and then the lanes.
template <class T, auto function, class Term>
HWY_INLINE T combine_row(Index columns, T neutral, const Term& term) {
  constexpr Index width = lanes_of<T>;
  const Vec<T> nothing = hn::Set(Tag<T>(), neutral);
  Vec<T> partial[4] = {nothing, nothing, nothing, nothing};
  Index column = 0;
  for (; column + 4 * width <= columns; column += 4 * width) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) partial[i] = function(partial[i], term(column + i * width, width));
  }
  Vec<T> total = function(function(partial[0], partial[1]), function(partial[2], partial[3]));
  for (; column < columns; column += width) {
    const Index count = std::min(columns - column, width);
    total = function(total, hn::IfThenElse(hn::FirstN(Tag<T>(), count), term(column, count), nothing));
  }
#pragma GCC unroll 6
  for (Index half = width / 2; half > 0; half /= 2)
    total = function(total, hn::SlideDownLanes(Tag<T>(), total, half));
  return hn::GetLane(total);
}

template <class T, auto function, T neutral>
void reduce(const Span& values, const Target& target) {
  Spread<T> spread;
  for (Index row = 0; row < target.rows; ++row) {
    const Row<T> terms(values, row, spread);
    static_cast<T*>(target.data)[row] = combine_row<T, function>(
        target.columns, neutral,
        [&](Index column, Index count) TFKILN_INLINE_LAMBDA { return terms.at(column, count); });
  }
}

/// An op of the table, for the lanes that a vectorised form does not cover.
template <class T, class Op>
HWY_NOINLINE Vec<T> lane_by_lane(Vec<T> a, Vec<T> b) {
  Spread<T> left;
  Spread<T> right;
  hn::StoreU(a, Tag<T>(), left.data());
  hn::StoreU(b, Tag<T>(), right.data());
  for (Index lane = 0; lane < lanes_of<T>; ++lane) left[lane] = Op::apply(left[lane], right[lane]);
  return hn::LoadU(Tag<T>(), left.data());
}

template <class T>
HWY_INLINE bool all_within(Vec<T> x, T low, T high) {
  return hn::AllTrue(Tag<T>(),
                     hn::And(hn::Ge(x, hn::Set(Tag<T>(), low)), hn::Le(x, hn::Set(Tag<T>(), high))));
}

/// `fast` for a vector whose lanes all lie in [low, high], and otherwise the op of the table.
template <class T, auto fast, class Op, T low, T high>
HWY_INLINE Vec<T> within(Vec<T> x) {
  return all_within<T>(x, low, high) ? fast(x) : lane_by_lane<T, Op>(x, x);
}

// Highway's functions are overloaded, so these give them an address.
// clang-format off
template <class T> HWY_INLINE Vec<T> same(Vec<T> x) { return x; }
template <class T> HWY_INLINE Vec<T> neg(Vec<T> x) { return hn::Neg(x); }
template <class T> HWY_INLINE Vec<T> abs(Vec<T> x) { return hn::Abs(x); }
template <class T> HWY_INLINE Vec<T> floor(Vec<T> x) { return hn::Floor(x); }
template <class T> HWY_INLINE Vec<T> ceil(Vec<T> x) { return hn::Ceil(x); }
template <class T> HWY_INLINE Vec<T> round(Vec<T> x) { return hn::Round(x); }
template <class T> HWY_INLINE Vec<T> sqrt(Vec<T> x) { return hn::Sqrt(x); }
template <class T> HWY_INLINE Vec<T> add(Vec<T> a, Vec<T> b) { return hn::Add(a, b); }
template <class T> HWY_INLINE Vec<T> sub(Vec<T> a, Vec<T> b) { return hn::Sub(a, b); }
template <class T> HWY_INLINE Vec<T> mul(Vec<T> a, Vec<T> b) { return hn::Mul(a, b); }
template <class T> HWY_INLINE Vec<T> div(Vec<T> a, Vec<T> b) { return hn::Div(a, b); }
template <class T> HWY_INLINE hn::Mask<Tag<T>> equal(Vec<T> a, Vec<T> b) { return hn::Eq(a, b); }
template <class T> HWY_INLINE hn::Mask<Tag<T>> not_equal(Vec<T> a, Vec<T> b) { return hn::Not(hn::Eq(a, b)); }
template <class T> HWY_INLINE hn::Mask<Tag<T>> less(Vec<T> a, Vec<T> b) { return hn::Lt(a, b); }
template <class T> HWY_INLINE hn::Mask<Tag<T>> less_equal(Vec<T> a, Vec<T> b) { return hn::Le(a, b); }
// clang-format on

/// The ops that every type of lane has; null for the others.
template <class T>
MapLoop find_common(ir::ScalarOp op) {
  using Op = ir::ScalarOp;
  // clang-format off
  switch (op) {
    case Op::add: return map<T, 2, add<T>>;
    case Op::sub: return map<T, 2, sub<T>>;
    case Op::mul: return map<T, 2, mul<T>>;
    case Op::max: return map<T, 2, maximum<Vec<T>>>;
    case Op::min: return map<T, 2, minimum<Vec<T>>>;
    case Op::equal: return map<T, 2, as_bools<T, equal<T>>>;
    case Op::not_equal: return map<T, 2, as_bools<T, not_equal<T>>>;
    case Op::less: return map<T, 2, as_bools<T, less<T>>>;
    case Op::less_equal: return map<T, 2, as_bools<T, less_equal<T>>>;
    default: return nullptr;
  }
  // clang-format on
}

template <class T>
ReduceLoop find_reduction(ir::ScalarOp op) {
  using Limits = std::numeric_limits<T>;
  constexpr T high = Limits::has_infinity ? Limits::infinity() : Limits::max();
  constexpr T low = Limits::has_infinity ? -high : Limits::min();
  if (op == ir::ScalarOp::add) return reduce<T, add<T>, T{}>;
  if (op == ir::ScalarOp::max) return reduce<T, maximum<Vec<T>>, low>;
  return op == ir::ScalarOp::min ? reduce<T, minimum<Vec<T>>, high> : nullptr;
}

}  // namespace tfkiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
