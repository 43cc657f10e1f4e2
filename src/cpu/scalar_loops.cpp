#include "cpu/scalar_loops.h"

#include <array>
#include <cstring>

#include "cpu/simd/eight_bit.h"
#include "cpu/simd/routines.h"
#include "cpu/strided.h"
#include "ir/scalar_math.h"

namespace tfkiln::cpu {
namespace {

template <class T>
const T* row_of(const Span& span, Index row) {
  return static_cast<const T*>(span.data) + row * span.pitch;
}

/// Elements that a loop takes at a time.
constexpr Index chunk = 128;

/// One row of a Span as contiguous chunks, so that the compiler can vectorise a single form of each loop.
template <class T>
class Chunks {
 public:
  [[gnu::noinline]] Chunks(const Span& span, Index row, Index columns)
      : data_(row_of<T>(span, row)), step_(span.step) {
    if (step_ != 0) return;
    const T value = *data_;
    const Index count = std::min(columns, chunk);
#pragma omp simd
    for (Index i = 0; i < count; ++i) spread_[i] = value;
    data_ = spread_.data();
  }

  const T* at(Index column) const { return data_ + column * step_; }

 private:
  const T* data_;
  Index step_;
  std::array<T, chunk> spread_;
};

template <class Result, class Function, class... T>
[[gnu::always_inline]] inline void map_chunk(Result* out, Index count, Function function, const T*... in) {
#pragma omp simd
  for (Index i = 0; i < count; ++i) out[i] = function(in[i]...);
}

template <class Result, class Function, class... T>
[[gnu::always_inline]] inline void map_row(const Target& target, Index row, Function function,
                                           const Chunks<T>&... in) {
  Result* out = static_cast<Result*>(target.data) + row * target.pitch;
  for (Index column = 0; column < target.columns; column += chunk) {
    map_chunk(out + column, std::min(chunk, target.columns - column), function, in.at(column)...);
  }
}

/// GCC vectorises bytes, but not bools.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;

template <class Op, int arity, class T>
void map_rows(const Span* arguments, const Target& target) {
  using Result = Stored<decltype(Op::apply(T{}, T{}))>;
  for (Index row = 0; row < target.rows; ++row) {
    const Chunks<Stored<T>> left(arguments[0], row, target.columns);
    if constexpr (arity == 1) {
      map_row<Result>(target, row, [](T a) { return Op::apply(a, a); }, left);
    } else {
      map_row<Result>(
          target, row, [](T a, T b) { return Op::apply(a, b); }, left,
          Chunks<Stored<T>>(arguments[1], row, target.columns));
    }
  }
}

template <class Op, class T>
void reduce_rows(const Span& values, const Target& target) {
  constexpr Index width = 32 / sizeof(T);
  const auto combine = [](T a, T b) { return Op::apply(a, b); };
  for (Index row = 0; row < target.rows; ++row) {
    const auto* x = row_of<Stored<T>>(values, row);
    T total = x[0];
    Index column = 1;
    if (values.step == 1 && target.columns > 2 * width) {
      std::array<Stored<T>, width> partial;
      std::copy_n(x + column, width, partial.begin());
      for (column += width; column + width <= target.columns; column += width) {
        map_chunk(partial.data(), width, combine, partial.data(), x + column);
      }
      for (const T value : partial) total = combine(total, value);
    }
    for (; column < target.columns; ++column) total = combine(total, x[column * values.step]);
    static_cast<T*>(target.data)[row] = total;
  }
}

template <class T>
void select_rows(const Span* arguments, const Target& target) {
  const auto choose = [](std::uint8_t condition, T a, T b) {
    return static_cast<T>(b ^ ((a ^ b) & -static_cast<T>(condition)));
  };
  for (Index row = 0; row < target.rows; ++row) {
    map_row<T>(target, row, choose, Chunks<std::uint8_t>(arguments[0], row, target.columns),
               Chunks<T>(arguments[1], row, target.columns), Chunks<T>(arguments[2], row, target.columns));
  }
}

template <class From, class To>
void cast_rows(const Span* arguments, const Target& target) {
  for (Index row = 0; row < target.rows; ++row) {
    map_row<Stored<To>>(
        target, row, [](From x) { return ir::scalar::convert<To>(x); },
        Chunks<Stored<From>>(arguments[0], row, target.columns));
  }
}

template <class Op, class T>
constexpr bool is_defined =
    std::is_arithmetic_v<T> && !std::is_same_v<T, Float16> && ir::scalar::computes<T>(Op::domain);

template <class Op, int arity, class T>
constexpr MapLoop map_if_defined() {
  if constexpr (is_defined<Op, T>) {
    return map_rows<Op, arity, T>;
  } else {
    return nullptr;
  }
}

template <class Op, class T>
constexpr ReduceLoop reduce_if_defined() {
  if constexpr (is_defined<Op, T>) {
    return reduce_rows<Op, T>;
  } else {
    return nullptr;
  }
}

template <class Loop>
Loop require(Loop loop, ir::ScalarOp op, DType dtype) {
  if (loop == nullptr) fail<UnsupportedError>("the CPU engine has no {} of {}", to_string(op), dtype);
  return loop;
}

}  // namespace

MapLoop map_loop(ir::ScalarOp op, DType dtype) {
  if (const MapLoop vectorised = dtype == DType::float32 ? simd::float_map(op) : simd::other_map(op, dtype))
    return vectorised;
  return visit_real(dtype, [&]<class T>(std::type_identity<T>) {
#define TFKILN_LOOP(name, arity, domain, expression) map_if_defined<ir::scalar::name##_op, arity, T>(),
    static constexpr std::array loops{TFKILN_SCALAR_OPS(TFKILN_LOOP)};
#undef TFKILN_LOOP
    return require(loops.at(static_cast<std::size_t>(op)), op, dtype);
  });
}

MapLoop select_loop(DType dtype) {
  if (size_of(dtype) == sizeof(float)) return simd::float_map(ir::ScalarOp::select);
  if (const MapLoop vectorised = simd::other_map(ir::ScalarOp::select, dtype)) return vectorised;
  return visit_size(size_of(dtype), []<class T>(std::type_identity<T>) -> MapLoop { return select_rows<T>; });
}

MapLoop cast_loop(DType from, DType to) {
  if (const MapLoop vectorised = simd::cast(from, to)) return vectorised;
  if (const MapLoop widening = simd::widen_loop(from, to)) return widening;
  if (from == to) {
    return visit_size(size_of(to), []<class T>(std::type_identity<T>) -> MapLoop { return cast_rows<T, T>; });
  }
  return visit_real(from, [to]<class From>(std::type_identity<From>) {
    return visit_real(to, []<class To>(std::type_identity<To>) -> MapLoop { return cast_rows<From, To>; });
  });
}

ReduceLoop reduce_loop(ir::ScalarOp op, DType dtype) {
  if (const ReduceLoop vectorised =
          dtype == DType::float32 ? simd::float_reduce(op) : simd::other_reduce(op, dtype))
    return vectorised;
  return visit_real(dtype, [&]<class T>(std::type_identity<T>) {
    using namespace ir::scalar;
    return require(op == ir::ScalarOp::add   ? reduce_if_defined<add_op, T>()
                   : op == ir::ScalarOp::mul ? reduce_if_defined<mul_op, T>()
                   : op == ir::ScalarOp::min ? reduce_if_defined<min_op, T>()
                                             : reduce_if_defined<max_op, T>(),
                   op, dtype);
  });
}

}  // namespace tfkiln::cpu
