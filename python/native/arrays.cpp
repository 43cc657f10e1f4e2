#include "arrays.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string_view.h>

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

Tensor read_strings(nb::handle array) {
  Shape shape;
  for (const nb::handle extent : array.attr("shape")) shape.push_back(nb::cast<std::int64_t>(extent));
  Tensor tensor(DType::string, std::move(shape));
  auto element = tensor.values<std::string>().begin();
  for (const nb::handle item : array.attr("flat")) {
    const auto bytes = nb::cast<nb::bytes>(item);
    (element++)->assign(bytes.c_str(), bytes.size());
  }
  return tensor;
}

}  // namespace

Borrower::~Borrower() {
  for (Py_buffer& buffer : buffers_) PyBuffer_Release(&buffer);
}

Array Borrower::input(std::string_view key, nb::handle value) {
  if (std::optional<Array> array = view(key, value, false)) return std::move(*array);
  const nb::object dense = helper("normalize")(key, value);
  const nb::object dtype = dense.attr("dtype");
  if (nb::cast<bool>(dtype.attr("hasobject"))) return {read_strings(dense)};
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
  if (tensor.dtype() == DType::string) {
    nb::list items;
    for (const std::string& item : tensor.values<std::string>())
      items.append(nb::bytes(item.data(), item.size()));
    return helper("strings")(items, to_tuple(tensor.shape()));
  }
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
