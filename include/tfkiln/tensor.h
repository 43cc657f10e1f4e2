#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tfkiln/error.h"

namespace tfkiln {

/// Element types. Engine files store these numbers, so new ones go at the end.
enum class DType : std::uint8_t {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  complex64,
  complex128,
  string,  ///< Each element is a std::string of arbitrary bytes.
  float8,  ///< E4M3. It occurs only inside engines.
};

using Shape = std::vector<std::int64_t>;

/// NumPy's name for the type: "float32", "bool".
TFKILN_API std::string_view to_string(DType dtype);
/// "[1,224,224,3]"; a negative extent, meaning unknown, prints as "?".
TFKILN_API std::string to_string(const Shape& shape);
/// Bytes that one element takes in memory.
TFKILN_API std::size_t size_of(DType dtype);
/// The product of the extents. Throws InputError if one is negative or the product overflows.
TFKILN_API std::int64_t element_count(std::span<const std::int64_t> shape);

/// A dense row-major array in host memory. Copies share the elements.
class TFKILN_API Tensor {
 public:
  /// An empty float32 vector.
  Tensor() = default;
  /// Allocates 64-byte-aligned elements. Numbers are left uninitialised; strings are empty.
  Tensor(DType dtype, Shape shape);
  /// Wraps existing elements, which `data` keeps alive.
  Tensor(DType dtype, Shape shape, std::shared_ptr<void> data);

  static Tensor zeros(DType dtype, Shape shape);
  /// Copies `element_count(shape)` elements from `data`.
  static Tensor copy_of(DType dtype, Shape shape, const void* data);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  std::int64_t size() const { return size_; }
  std::size_t byte_size() const { return static_cast<std::size_t>(size_) * size_of(dtype_); }
  void* data() const { return data_.get(); }
  const std::shared_ptr<void>& storage() const { return data_; }

  /// The elements as `T`, which must be the C++ type of `dtype()`.
  template <class T>
  std::span<T> values() const {
    return {static_cast<T*>(data()), static_cast<std::size_t>(size_)};
  }

  /// The same elements under another shape of equal size.
  Tensor reshaped(Shape shape) const;

 private:
  DType dtype_ = DType::float32;
  Shape shape_{0};
  std::int64_t size_ = 0;
  std::shared_ptr<void> data_;
};

/// Values by a signature's keys or a GraphDef's tensor names, with or without ":0". The empty key stands for
/// a model's only input.
template <class Value>
using Named = std::map<std::string, Value, std::less<>>;
using Tensors = Named<Tensor>;

}  // namespace tfkiln
