#include "cpu/scalar_loops.h"

#include <array>
#include <cstring>

#include "cpu/simd/routines.h"
#include "cpu/strided.h"
#include "ir/scalar_math.h"

namespace tfkiln::cpu {
namespace {

template <class T>
const T* row_of(const Span& span, Index row) {
  return static_cast<const T*>(span.data) + row * span.pitch;
}

template <class Op, int arity, class T>
void map_rows(const Span* arguments, const Target& target) {
  using Result = decltype(Op::apply(T{}, T{}));
  const Span left = arguments[0];
  const Span right = arguments[arity - 1];
  const Index columns = target.columns;
  for (Index row = 0; row < target.rows; ++row) {
    Result* out = static_cast<Result*>(target.data) + row * target.pitch;
    const T* a = row_of<T>(left, row);
    const T* b = row_of<T>(right, row);
    for (Index i = 0; i < columns; ++i) out[i] = Op::apply(a[i * left.step], b[i * right.step]);
  }
}

template <class Op, class T>
void reduce_rows(const Span& values, const Target& target) {
  for (Index row = 0; row < target.rows; ++row) {
    const T* x = row_of<T>(values, row);
    T total = x[0];
    for (Index i = 1; i < target.columns; ++i) total = Op::apply(total, x[i * values.step]);
    static_cast<T*>(target.data)[row] = total;
  }
}

template <class T>
void select_rows(const Span* arguments, const Target& target) {
  const std::array steps{arguments[0].step, arguments[1].step, arguments[2].step};
  const Index columns = target.columns;
  for (Index row = 0; row < target.rows; ++row) {
    T* out = static_cast<T*>(target.data) + row * target.pitch;
    const bool* condition = row_of<bool>(arguments[0], row);
    const T* a = row_of<T>(arguments[1], row);
    const T* b = row_of<T>(arguments[2], row);
    for (Index i = 0; i < columns; ++i) {
      const auto mask = static_cast<T>(-static_cast<Index>(condition[i * steps[0]]));
      out[i] = (a[i * steps[1]] & mask) | (b[i * steps[2]] & ~mask);
    }
  }
}

template <class From, class To>
void cast_rows(const Span* arguments, const Target& target) {
  const Index step = arguments[0].step;
  const Index columns = target.columns;
  for (Index row = 0; row < target.rows; ++row) {
    To* out = static_cast<To*>(target.data) + row * target.pitch;
    const From* x = row_of<From>(arguments[0], row);
    for (Index i = 0; i < columns; ++i) out[i] = ir::scalar::convert<To>(x[i * step]);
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
  if (const MapLoop vectorised = dtype == DType::float32 ? simd::float_map(op) : nullptr) return vectorised;
  return visit_real(dtype, [&]<class T>(std::type_identity<T>) {
#define TFKILN_LOOP(name, arity, domain, expression) map_if_defined<ir::scalar::name##_op, arity, T>(),
    static constexpr std::array loops{TFKILN_SCALAR_OPS(TFKILN_LOOP)};
#undef TFKILN_LOOP
    return require(loops.at(static_cast<std::size_t>(op)), op, dtype);
  });
}

MapLoop select_loop(DType dtype) {
  if (size_of(dtype) == sizeof(float)) return simd::float_map(ir::ScalarOp::select);
  return visit_size(size_of(dtype), []<class T>(std::type_identity<T>) -> MapLoop { return select_rows<T>; });
}

MapLoop cast_loop(DType from, DType to) {
  if (const MapLoop vectorised = simd::cast(from, to)) return vectorised;
  if (from == to) {
    return visit_size(size_of(to), []<class T>(std::type_identity<T>) -> MapLoop { return cast_rows<T, T>; });
  }
  return visit_real(from, [to]<class From>(std::type_identity<From>) {
    return visit_real(to, []<class To>(std::type_identity<To>) -> MapLoop { return cast_rows<From, To>; });
  });
}

ReduceLoop reduce_loop(ir::ScalarOp op, DType dtype) {
  if (const ReduceLoop vectorised = dtype == DType::float32 ? simd::float_reduce(op) : nullptr)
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
