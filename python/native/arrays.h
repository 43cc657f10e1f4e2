#pragma once

#include <nanobind/nanobind.h>

#include <forward_list>
#include <optional>
#include <string_view>

#include "dlpack.h"
#include "tfkiln/engine.h"

// Python values as tfkiln's arrays, and back.

namespace tfkiln::python {

/// Views of Python values for the length of one call. Made and destroyed with the GIL held.
class Borrower {
 public:
  /// `gpu` is where device tensors must lie; without one they are refused.
  explicit Borrower(std::optional<int> gpu = std::nullopt, std::optional<void*> stream = std::nullopt)
      : gpu_(gpu), stream_{stream, stream.has_value()} {}
  Borrower(const Borrower&) = delete;
  Borrower& operator=(const Borrower&) = delete;
  ~Borrower();

  /// Copies only what is not a dense array of native numbers.
  Array input(std::string_view key, nb::handle value);
  /// Never copies.
  Array output(std::string_view key, nb::handle value);

  /// The stream that was given, or else that of the first device tensor.
  std::optional<void*> stream() const { return stream_.handle; }
  bool saw_device_tensor() const { return saw_device_tensor_; }

 private:
  std::optional<Array> view(std::string_view key, nb::handle value, bool writable);
  std::optional<Tensor> view_buffer(nb::handle value, bool writable);
  Array accept(std::string_view key, Imported imported, bool writable);

  std::optional<int> gpu_;
  CallStream stream_;
  bool saw_device_tensor_ = false;
  std::forward_list<Py_buffer> buffers_;
};

/// Shares a numeric tensor's memory. Strings become an array of `bytes` objects.
nb::object to_numpy(const Tensor& tensor);

nb::tuple to_tuple(const Shape& shape);

}  // namespace tfkiln::python
