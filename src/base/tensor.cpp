#include "tfkiln/tensor.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <new>
#include <utility>

#include "base/pages.h"
#include "base/text.h"

namespace tfkiln {
namespace {

struct DTypeFacts {
  std::string_view name;
  std::size_t size;
};

constexpr auto dtype_facts = std::to_array<DTypeFacts>({{"bool", 1},
                                                        {"int8", 1},
                                                        {"int16", 2},
                                                        {"int32", 4},
                                                        {"int64", 8},
                                                        {"uint8", 1},
                                                        {"uint16", 2},
                                                        {"uint32", 4},
                                                        {"uint64", 8},
                                                        {"float16", 2},
                                                        {"bfloat16", 2},
                                                        {"float32", 4},
                                                        {"float64", 8},
                                                        {"complex64", 8},
                                                        {"complex128", 16},
                                                        {"string", sizeof(std::string)},
                                                        {"float8", 1}});

// Small enough that a byte count never overflows.
constexpr std::int64_t max_elements = std::int64_t{1} << 56;

std::shared_ptr<void> allocate(DType dtype, const Shape& shape, std::int64_t count) try {
  check_fits_in_memory(count * size_of(dtype));
  if (dtype == DType::string) {
    const auto strings = std::make_shared<std::vector<std::string>>(count);
    return {strings, strings->data()};
  }
  // Aligned by hand: glibc does not reuse a freed aligned block for the next, and so creeps through the heap.
  constexpr std::size_t alignment = 64;
  const std::size_t bytes = count * size_of(dtype);
  std::size_t room = bytes + alignment;
  void* block = ::operator new(room);
  void* data = block;
  return {std::align(alignment, bytes, data, room), [block](void*) { ::operator delete(block); }};
} catch (const std::bad_alloc&) {
  fail<InputError>("a tensor of {}{} does not fit in memory", dtype, to_string(shape));
}

}  // namespace

std::string_view to_string(DType dtype) { return dtype_facts.at(static_cast<std::size_t>(dtype)).name; }

std::size_t size_of(DType dtype) { return dtype_facts.at(static_cast<std::size_t>(dtype)).size; }

std::string to_string(const Shape& shape) {
  std::vector<std::string> extents;
  for (const std::int64_t extent : shape) extents.push_back(extent < 0 ? "?" : std::to_string(extent));
  return "[" + join(extents, ",") + "]";
}

std::int64_t element_count(std::span<const std::int64_t> shape) {
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(count, extent, &count) || count > max_elements) {
      fail<InputError>("the shape [{}] is negative or too large", join(shape, ","));
    }
  }
  return count;
}

Tensor::Tensor(DType dtype, Shape shape)
    : dtype_(dtype),
      shape_(std::move(shape)),
      size_(element_count(shape_)),
      data_(allocate(dtype, shape_, size_)) {}

Tensor::Tensor(DType dtype, Shape shape, std::shared_ptr<void> data)
    : dtype_(dtype), shape_(std::move(shape)), size_(element_count(shape_)), data_(std::move(data)) {}

Tensor Tensor::zeros(DType dtype, Shape shape) {
  Tensor tensor(dtype, std::move(shape));
  if (dtype != DType::string) std::memset(tensor.data(), 0, tensor.byte_size());
  return tensor;
}

Tensor Tensor::copy_of(DType dtype, Shape shape, const void* data) {
  Tensor tensor(dtype, std::move(shape));
  if (dtype == DType::string) {
    std::copy_n(static_cast<const std::string*>(data), tensor.size(), tensor.values<std::string>().begin());
  } else if (tensor.size() > 0) {
    std::memcpy(tensor.data(), data, tensor.byte_size());
  }
  return tensor;
}

Tensor Tensor::reshaped(Shape shape) const {
  if (element_count(shape) != size_) {
    fail<InputError>("cannot reshape {} to {}", to_string(shape_), to_string(shape));
  }
  return {dtype_, std::move(shape), data_};
}

}  // namespace tfkiln
