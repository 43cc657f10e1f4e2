// Several steps on float32 in one pass. Each step is rounded as it is alone.

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/combined.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h.
#include "cpu/simd/rows-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfkiln::cpu::simd::HWY_NAMESPACE {
namespace {

using Op = ir::ScalarOp;
constexpr float infinity = std::numeric_limits<float>::infinity();

template <auto first, auto second>
HWY_INLINE Vector one_after_another(Vector a, Vector b, Vector c) {
  return second(first(a, b), c);
}

template <auto first>
MapLoop pair_with(Op second) {
  if (second == Op::add) return map<float, 3, one_after_another<first, add<float>>, 0b110>;
  if (second == Op::max) return map<float, 3, one_after_another<first, maximum<Vector>>, 0b010>;
  if (second == Op::sub) return map<float, 3, one_after_another<first, sub<float>>, 0b110>;
  return second == Op::mul ? map<float, 3, one_after_another<first, mul<float>>, 0b110> : nullptr;
}

HWY_INLINE Vector blend(Vector to, Vector from, Vector share) {
  return hn::Add(hn::Mul(hn::Sub(to, from), share), from);
}

template <auto holds>
HWY_INLINE Vector choose(Vector a, Vector b, Vector if_true, Vector if_false) {
  return hn::IfThenElse(holds(a, b), if_true, if_false);
}

void sum_products(const Span* arguments, const Target& target) {
  std::array<Spread<float>, 2> spread;
  for (Index row = 0; row < target.rows; ++row) {
    const Row<float> a(arguments[0], row, spread[0]);
    const Row<float> b(arguments[1], row, spread[1]);
    static_cast<float*>(target.data)[row] = combine_row<float, add<float>>(
        target.columns, 0, [&](Index column, Index count) TFKILN_INLINE_LAMBDA {
          return hn::Mul(a.at(column, count), b.at(column, count));
        });
  }
}

template <class Position>
void add_rows(const RowUpdates& shared) {
  const RowUpdates updates = shared;
  for (Index i = 0; i < updates.count; ++i) {
    const Index row = static_cast<const Position*>(updates.positions)[i];
    if (static_cast<std::uint64_t>(row) >= static_cast<std::uint64_t>(updates.rows)) continue;
    float* to = static_cast<float*>(updates.output) + row * updates.inner;
    const float* from = static_cast<const float*>(updates.values.data) + i * updates.values.pitch;
    fill_row(floats, to, updates.columns, [&](Index column, Index count) TFKILN_INLINE_LAMBDA {
      return hn::Add(load(to + column, count), load(from + column, count));
    });
  }
}

// These pass over a NaN in the row.
HWY_INLINE Vector keep_greater(Vector best, Vector x) { return greater(x, best); }
HWY_INLINE Vector keep_lesser(Vector best, Vector x) { return lesser(x, best); }

template <auto keep>
HWY_INLINE float combined(const float* row, Index count, float neutral) {
  return combine_row<float, keep>(count, neutral, [&](Index column, Index size) TFKILN_INLINE_LAMBDA {
    return load(row + column, size);
  });
}

}  // namespace

MapLoop find_pair(Op first, Op second) {
  if (first == Op::add) return pair_with<add<float>>(second);
  if (first == Op::sub) return pair_with<sub<float>>(second);
  if (first == Op::mul) return pair_with<mul<float>>(second);
  return first == Op::max && second == Op::min
             ? map<float, 3, one_after_another<maximum<Vector>, minimum<Vector>>, 0b110>
             : nullptr;
}

MapLoop find_blend() { return map<float, 3, blend, 0b100>; }
MapLoop find_sum_of_products() { return sum_products; }

MapLoop find_choice(Op comparison) {
  if (comparison == Op::equal) return map<float, 4, choose<equal<float>>, 0b1101>;
  if (comparison == Op::less) return map<float, 4, choose<less<float>>, 0b0110, 0b0101>;
  return comparison == Op::less_equal ? map<float, 4, choose<less_equal<float>>> : nullptr;
}

void run_add_rows(const RowUpdates& updates, bool has_long_positions) {
  (has_long_positions ? add_rows<std::int64_t> : add_rows<std::int32_t>)(updates);
}

Index find_first_extreme(const float* row, Index count, bool is_max) {
  const Vector extreme = splat(is_max ? combined<keep_greater>(row, count, -infinity)
                                      : combined<keep_lesser>(row, count, infinity));
  for (Index column = 0; column < count; column += lanes) {
    const Index lane = hn::FindFirstTrue(floats, hn::Eq(load(row + column, count - column), extreme));
    if (lane >= 0) return column + lane;
  }
  return 0;
}

float exponentiate_row(float* row, Index count, float scale, const Span& bias) {
  Spread<float> spread;
  const Row<float> offsets(bias, 0, spread);
  fill_row(floats, row, count, [&](Index column, Index size) TFKILN_INLINE_LAMBDA {
    return hn::MulAdd(load(row + column, size), splat(scale), offsets.at(column, size));
  });
  // A NaN reaches the sum through its own term.
  const Vector greatest = splat(combined<keep_greater>(row, count, -infinity));
  fill_row(floats, row, count, [&](Index column, Index size) TFKILN_INLINE_LAMBDA {
    return bounded_exp(greater(splat(-88), hn::Sub(load(row + column, size), greatest)));
  });
  return combined<add<float>>(row, count, 0);
}

}  // namespace tfkiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfkiln::cpu::simd {

HWY_EXPORT(find_pair);
HWY_EXPORT(find_blend);
HWY_EXPORT(find_sum_of_products);
HWY_EXPORT(find_choice);
HWY_EXPORT(run_add_rows);
HWY_EXPORT(find_first_extreme);
HWY_EXPORT(exponentiate_row);

MapLoop pair(ir::ScalarOp first, ir::ScalarOp second) {
  return HWY_DYNAMIC_DISPATCH(find_pair)(first, second);
}
MapLoop lerp() { return HWY_DYNAMIC_DISPATCH(find_blend)(); }
MapLoop sum_of_products() { return HWY_DYNAMIC_DISPATCH(find_sum_of_products)(); }
MapLoop compare_and_select(ir::ScalarOp comparison) { return HWY_DYNAMIC_DISPATCH(find_choice)(comparison); }

void scatter_add(const RowUpdates& updates, bool has_long_positions) {
  HWY_DYNAMIC_DISPATCH(run_add_rows)(updates, has_long_positions);
}

Index first_extreme(const float* row, Index count, bool is_max) {
  return HWY_DYNAMIC_DISPATCH(find_first_extreme)(row, count, is_max);
}

float softmax_terms(float* row, Index count, float scale, const Span& bias) {
  return HWY_DYNAMIC_DISPATCH(exponentiate_row)(row, count, scale, bias);
}

}  // namespace tfkiln::cpu::simd
#endif
