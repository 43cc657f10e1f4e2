#include "arrays.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string_view.h>

#include <utility>

#include "base/dtype.h"

namespace tfkiln::python {
namespace {

nb::object helper(const char* name) { return nb::module_::import_("tfkiln._arrays").attr(name); }

/// Reads a format of Python's `struct` module.
std::optional<DType> dtype_of(const Py_buffer& buffer) {
  std::string_view format = buffer.format ? buffer.format : "B";
  if (format.find_first_of("@=<") == 0) format.remove_prefix(1);
  const auto is_one_of = [&](std::string_view letters) {
    return format.size() == 1 && letters.find(format[0]) != std::string_view::npos;
  };
  const auto sized = [&](DType narrowest) {
    return static_cast<DType>(static_cast<int>(narrowest) + std::countr_zero<std::size_t>(buffer.itemsize));
  };
  if (format == "f") return DType::float32;
  if (is_one_of("bhilq")) return sized(DType::int8);
  if (is_one_of("BHILQ")) return sized(DType::uint8);
  if (format == "e") return DType::float16;
  if (format == "d") return DType::float64;
  if (format == "?") return DType::boolean;
  if (format == "Zf") return DType::complex64;
  if (format == "Zd") return DType::complex128;
  return std::nullopt;
}

bool is_bfloat16(nb::handle value) {
  return nb::hasattr(value, "dtype") && nb::str(value.attr("dtype")).equal(nb::str("bfloat16"));
}

/// The elements of a dense array for as long as it lives, if `array` has such a buffer.
class Elements {
 public:
  Elements(nb::handle array, int flags)
      : is_held_(PyObject_GetBuffer(array.ptr(), &buffer_, flags | PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) == 0) {
    if (!is_held_) PyErr_Clear();
  }
  ~Elements() {
    if (is_held_) PyBuffer_Release(&buffer_);
  }
  Elements(const Elements&) = delete;
  Elements& operator=(const Elements&) = delete;

  /// Python's `struct` module spells objects "O", and fields of 12 bytes "12s".
  std::string_view format() const { return is_held_ && buffer_.format != nullptr ? buffer_.format : ""; }
  const Py_buffer* operator->() const { return &buffer_; }

 private:
  Py_buffer buffer_{};
  bool is_held_;
};

/// From a dense array of bytes objects, or of fields that end in zero bytes.
std::optional<Tensor> read_strings(nb::handle array) {
  const Elements elements(array, PyBUF_SIMPLE);
  const bool has_objects = elements.format() == "O";
  if (!has_objects && !elements.format().ends_with('s')) return std::nullopt;
  Tensor tensor(DType::string, {elements->shape, elements->shape + elements->ndim});
  const char* place = static_cast<const char*>(elements->buf);
  for (std::string& item : tensor.values<std::string>()) {
    if (has_objects) {
      PyObject* object = *reinterpret_cast<PyObject* const*>(place);
      if (object == nullptr || !PyBytes_Check(object)) return std::nullopt;
      item.append(PyBytes_AsString(object), PyBytes_Size(object));
    } else {
      const std::string_view field(place, elements->itemsize);
      item.append(field.substr(0, field.find_last_not_of('\0') + 1));
    }
    place += elements->itemsize;
  }
  return tensor;
}

/// An array of objects, since NumPy's own string types drop trailing zero bytes.
nb::object write_strings(const Tensor& tensor) {
  nb::object array = nb::module_::import_("numpy").attr("empty")(to_tuple(tensor.shape()), "O");
  const Elements elements(array, PyBUF_WRITABLE);
  if (elements.format() != "O") fail("NumPy gave no access to an array of objects");
  auto** place = static_cast<PyObject**>(elements->buf);
  for (const std::string& item : tensor.values<std::string>())
    nb::steal(std::exchange(*place++, nb::bytes(item.data(), item.size()).release().ptr()));
  return array;
}

}  // namespace

Borrower::~Borrower() {
  for (Py_buffer& buffer : buffers_) PyBuffer_Release(&buffer);
}

Array Borrower::input(std::string_view key, nb::handle value) {
  if (std::optional<Array> array = view(key, value, false)) return std::move(*array);
  if (std::optional<Tensor> strings = read_strings(value)) return {std::move(*strings)};
  const nb::object dense = helper("normalize")(key, value);
  const nb::object dtype = dense.attr("dtype");
  if (std::optional<Tensor> strings = read_strings(dense)) return {std::move(*strings)};
  if (std::optional<Array> array = view(key, dense, false)) return std::move(*array);
  fail<InputError>("the input \"{}\" has the dtype {}, which TensorFlow lacks", key, nb::str(dtype).c_str());
}

Array Borrower::output(std::string_view key, nb::handle value) {
  if (std::optional<Array> array = view(key, value, true)) return std::move(*array);
  fail<InputError>("the buffer for the output \"{}\" must be a writable, C-contiguous array of numbers", key);
}

std::optional<Array> Borrower::view(std::string_view key, nb::handle value, bool writable) {
  if (PyBytes_Check(value.ptr()) || PyByteArray_Check(value.ptr())) return std::nullopt;
  if (std::optional<Tensor> tensor = view_buffer(value, writable)) return Array{std::move(*tensor)};
  if (nb::isinstance<DeviceTensor>(value)) {
    const auto& tensor = nb::cast<const DeviceTensor&>(value);
    if (stream_.join(tensor.stream))
      return accept(key, {tensor.array, tensor.engine.gpu().value()}, writable);
  }
  if (std::optional<Imported> imported = import_dlpack(key, value, stream_)) {
    const bool fits = imported->is_dense && (imported->is_writable || !writable);
    if (!imported->array.on_device && !fits) return std::nullopt;
    return accept(key, std::move(*imported), writable);
  }
  // Python's buffers have no format for bfloat16.
  if (is_bfloat16(value) && nb::isinstance(value, nb::module_::import_("numpy").attr("ndarray"))) {
    const std::optional<Tensor> bits = view_buffer(value.attr("view")("uint16"), writable);
    if (bits) return Array{{DType::bfloat16, bits->shape(), bits->storage()}};
  }
  return std::nullopt;
}

std::optional<Tensor> Borrower::view_buffer(nb::handle value, bool writable) {
  if (!PyObject_CheckBuffer(value.ptr())) return std::nullopt;
  Py_buffer& buffer = buffers_.emplace_front();
  if (PyObject_GetBuffer(value.ptr(), &buffer, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
    buffers_.pop_front();
    PyErr_Clear();
    return std::nullopt;
  }
  const std::optional<DType> dtype = dtype_of(buffer);
  if (!dtype || (writable && buffer.readonly)) return std::nullopt;
  const std::size_t alignment = size_of(*dtype) / (is_complex(*dtype) ? 2 : 1);
  if (reinterpret_cast<std::uintptr_t>(buffer.buf) % alignment != 0) return std::nullopt;
  return Tensor(*dtype, {buffer.shape, buffer.shape + buffer.ndim}, {std::shared_ptr<void>(), buffer.buf});
}

Array Borrower::accept(std::string_view key, Imported imported, bool writable) {
  if (!imported.array.on_device) return std::move(imported.array);
  if (imported.device != gpu_) {
    fail<InputError>("\"{}\" is on cuda:{}; expected it on the host{}", key, imported.device,
                     gpu_ ? text(" or on cuda:{}", *gpu_) : "");
  }
  if (!imported.is_dense) fail<InputError>("the device tensor \"{}\" must be C-contiguous", key);
  if (writable && !imported.is_writable)
    fail<InputError>("the buffer for the output \"{}\" is read-only", key);
  saw_device_tensor_ = true;
  return std::move(imported.array);
}

nb::object to_numpy(const Tensor& tensor) {
  if (tensor.dtype() == DType::string) return write_strings(tensor);
  if (tensor.dtype() == DType::bfloat16) {
    return helper("as_bfloat16")(to_numpy({DType::uint16, tensor.shape(), tensor.storage()}));
  }
  using Storage = std::shared_ptr<void>;
  const nb::capsule owner(new Storage(tensor.storage()),
                          [](void* held) noexcept { delete static_cast<Storage*>(held); });
  const DLDataType type = to_dlpack(tensor.dtype());
  const std::vector<std::size_t> shape(tensor.shape().begin(), tensor.shape().end());
  return nb::ndarray<nb::numpy>(tensor.data(), shape.size(), shape.data(), owner, nullptr,
                                {type.code, type.bits, type.lanes})
      .cast();
}

nb::tuple to_tuple(const Shape& shape) {
  nb::list extents;
  for (const std::int64_t extent : shape) extents.append(extent < 0 ? nb::none() : nb::cast(extent));
  return nb::tuple(extents);
}

}  // namespace tfkiln::python
