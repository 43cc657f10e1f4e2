// Elementwise nodes and casts.

#include <cstring>
#include <numeric>

#include "base/dtype.h"
#include "ir/eight_bit.h"
#include "ir/evaluate.h"
#include "ir/evaluate_kinds.h"
#include "ir/scalar_math.h"

// Conversions of float16 are library calls unless the processor is known to have instructions for them.
#ifdef __x86_64__
#define TFKILN_HALF_INSTRUCTIONS __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define TFKILN_HALF_INSTRUCTIONS
#endif

namespace tfkiln::ir {
namespace {

using reference::Plane;

template <class To, class From>
void convert_all(std::span<const From> from, To* to) {
  for (const From value : from) *to++ = scalar::convert<To>(value);
}

TFKILN_HALF_INSTRUCTIONS void convert_all(std::span<const float> from, Float16* to) {
  for (const float value : from) *to++ = static_cast<Float16>(value);
}

TFKILN_HALF_INSTRUCTIONS void convert_all(std::span<const Float16> from, float* to) {
  for (const Float16 value : from) *to++ = static_cast<float>(value);
}

template <class From>
Tensor convert_tensor(const Tensor& tensor, DType dtype) {
  Tensor result(dtype, tensor.shape());
  visit_real(dtype, [&]<class To>(std::type_identity<To>) {
    convert_all(tensor.values<const From>(), result.values<To>().data());
  });
  return result;
}

/// The result, then the operands.
using Arrays = std::array<void*, Plane::max_arrays>;
using Kernel = void (*)(const Arrays&, const Plane&);

template <class T>
T* row_of(const Arrays& arrays, const Plane& plane, std::size_t array, std::int64_t row) {
  return static_cast<T*>(arrays[array]) + plane.offset[array] + row * plane.row_stride[array];
}

template <class Op, class T>
void map_plane(const Arrays& arrays, const Plane& plane) {
  using Result = decltype(Op::apply(T{}, T{}));
  const std::int64_t columns = plane.columns;
  const std::int64_t a_step = plane.column_stride[1];
  const std::int64_t b_step = plane.column_stride[2];
  for (std::int64_t row = 0; row < plane.rows; ++row) {
    auto* result = row_of<Result>(arrays, plane, 0, row);
    const T* a = row_of<T>(arrays, plane, 1, row);
    const T* b = row_of<T>(arrays, plane, 2, row);
    for (std::int64_t i = 0; i < columns; ++i) result[i] = Op::apply(a[i * a_step], b[i * b_step]);
  }
}

template <std::size_t Bytes>
void select_plane(const Arrays& arrays, const Plane& plane) {
  using Element = std::array<std::byte, Bytes>;
  for (std::int64_t row = 0; row < plane.rows; ++row) {
    const bool* condition = row_of<bool>(arrays, plane, 1, row);
    for (std::int64_t i = 0; i < plane.columns; ++i) {
      const std::size_t chosen = condition[i * plane.column_stride[1]] ? 2 : 3;
      row_of<Element>(arrays, plane, 0, row)[i] =
          row_of<Element>(arrays, plane, chosen, row)[i * plane.column_stride[chosen]];
    }
  }
}

template <class Op, class T>
constexpr Kernel kernel_if_defined() {
  if constexpr (std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16> ||
                !scalar::computes<T>(Op::domain)) {
    return nullptr;
  } else {
    return map_plane<Op, T>;
  }
}

Kernel find_kernel(ScalarOp op, DType dtype) {
  return visit_real(dtype, [op]<class T>(std::type_identity<T>) {
#define TFKILN_KERNEL(name, arity, domain, expression) kernel_if_defined<scalar::name##_op, T>(),
    static constexpr std::array<Kernel, static_cast<std::size_t>(ScalarOp::select) + 1> kernels{
        TFKILN_SCALAR_OPS(TFKILN_KERNEL) select_plane<sizeof(T)>};
#undef TFKILN_KERNEL
    return kernels.at(static_cast<std::size_t>(op));
  });
}

}  // namespace

Tensor cast(const Tensor& tensor, DType dtype) {
  if (tensor.dtype() == dtype) return tensor;
  if (tensor.dtype() == DType::float8) return cast(widen_float8(tensor), dtype);
  if (dtype == DType::float8) return quantize(cast(tensor, DType::float32), dtype);
  // Going through an exact wider type keeps the number of loops down.
  const DType source = tensor.dtype();
  if (source == DType::float32) return convert_tensor<float>(tensor, dtype);
  if (source == DType::float64) return convert_tensor<double>(tensor, dtype);
  if (source == DType::int64) return convert_tensor<std::int64_t>(tensor, dtype);
  if (source == DType::uint64) return convert_tensor<std::uint64_t>(tensor, dtype);
  const bool through_float = is_half(source) || dtype == DType::float32;
  const Tensor wide(through_float ? DType::float32 : DType::int64, tensor.shape());
  visit_real(source, [&]<class From>(std::type_identity<From>) {
    through_float ? convert_all(tensor.values<const From>(), wide.values<float>().data())
                  : convert_all(tensor.values<const From>(), wide.values<std::int64_t>().data());
  });
  return cast(wide, dtype);
}

Tensor reference::compute(const Iota& /*kind*/, Operands /*operands*/, const Type& type) {
  const Tensor result(DType::int64, type.shape);
  std::iota(result.values<std::int64_t>().begin(), result.values<std::int64_t>().end(), std::int64_t{0});
  return cast(result, type.dtype);
}

Tensor reference::compute(const Map& map, Operands operands, const Type& type) {
  if (map.op == ScalarOp::cast) return cast(operands[0], type.dtype);
  if (map.op == ScalarOp::quantize) return quantize(operands[0], type.dtype);
  if (map.op == ScalarOp::bitcast) return {type.dtype, type.shape, operands[0].storage()};

  const auto widened = [&](DType dtype) {
    return is_half(dtype) && map.op != ScalarOp::select ? DType::float32 : dtype;
  };
  std::vector<Tensor> tensors{Tensor(widened(type.dtype), type.shape)};
  for (const Tensor& operand : operands) tensors.push_back(cast(operand, widened(operand.dtype())));
  if (operands.size() == 1) tensors.push_back(tensors.back());

  Arrays arrays{};
  std::vector<Shape> strides;
  for (const Tensor& tensor : tensors) {
    arrays.at(strides.size()) = tensor.data();
    strides.push_back(strides_of(tensor.shape()));
  }
  const Kernel kernel = find_kernel(map.op, tensors.back().dtype());
  for_each_plane(type.shape, strides, [&](const Plane& plane) { kernel(arrays, plane); });
  return cast(tensors.front(), type.dtype);
}

}  // namespace tfkiln::ir
