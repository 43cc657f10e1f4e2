#include "dlpack.h"

#include <algorithm>
#include <type_traits>

#include "base/dtype.h"

namespace tfkiln::python {
namespace {

using namespace nb::literals;

template <class Managed>
constexpr bool is_versioned = std::is_same_v<Managed, DLManagedTensorVersioned>;
template <class Managed>
constexpr const char* capsule_name = is_versioned<Managed> ? "dltensor_versioned" : "dltensor";
template <class Managed>
constexpr const char* used_capsule_name = is_versioned<Managed> ? "used_dltensor_versioned" : "used_dltensor";

/// The protocol's number for a stream, in which 0 is not allowed.
std::intptr_t stream_number(void* stream) { return stream ? reinterpret_cast<std::intptr_t>(stream) : 1; }

bool is_gpu(long device_type) { return device_type == kDLCUDA || device_type == kDLCUDAManaged; }

DType from_dlpack(std::string_view key, DLDataType type) {
  for (int i = 0; i < static_cast<int>(DType::string); ++i) {
    const DLDataType candidate = to_dlpack(static_cast<DType>(i));
    if (candidate.code == type.code && candidate.bits == type.bits && type.lanes == 1)
      return static_cast<DType>(i);
  }
  fail<InputError>("\"{}\" has a dtype that tfkiln lacks (DLPack code {}, {} bits)", key, type.code,
                   type.bits);
}

bool is_dense(const DLTensor& tensor) {
  if (!tensor.strides || std::count(tensor.shape, tensor.shape + tensor.ndim, 0) > 0) return true;
  std::int64_t stride = 1;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != stride) return false;
    stride *= tensor.shape[axis];
  }
  return true;
}

template <class Managed>
Imported adopt(std::string_view key, Managed* managed) {
  const std::shared_ptr<Managed> owner(managed, [](Managed* self) {
    if (self->deleter) self->deleter(self);
  });
  Imported imported;
  if constexpr (is_versioned<Managed>) {
    if (managed->version.major != DLPACK_MAJOR_VERSION) {
      fail<InputError>("\"{}\" comes in DLPack version {}", key, managed->version.major);
    }
    imported.is_writable =
        !(managed->flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED));
  }
  const DLTensor& tensor = managed->dl_tensor;
  const DLDeviceType place = tensor.device.device_type;
  if (!is_gpu(place) && place != kDLCPU && place != kDLCUDAHost) {
    fail<InputError>("\"{}\" is neither on the host nor on an NVIDIA GPU", key);
  }
  imported.array = {{from_dlpack(key, tensor.dtype),
                     {tensor.shape, tensor.shape + tensor.ndim},
                     {owner, static_cast<char*>(tensor.data) + tensor.byte_offset}},
                    is_gpu(place)};
  imported.device = tensor.device.device_id;
  imported.is_dense = is_dense(tensor);
  return imported;
}

template <class Managed>
Imported consume(std::string_view key, nb::handle capsule) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), capsule_name<Managed>));
  if (!managed || PyCapsule_SetName(capsule.ptr(), used_capsule_name<Managed>) != 0) throw nb::python_error();
  return adopt(key, managed);
}

Imported import_by_capsule(std::string_view key, nb::handle value, nb::handle stream) {
  nb::object capsule;
  try {
    capsule = value.attr("__dlpack__")("stream"_a = stream,
                                       "max_version"_a = nb::make_tuple(DLPACK_MAJOR_VERSION, 0));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    capsule = value.attr("__dlpack__")("stream"_a = stream);  // A producer from before DLPack 1.0.
  }
  return PyCapsule_IsValid(capsule.ptr(), capsule_name<DLManagedTensorVersioned>)
             ? consume<DLManagedTensorVersioned>(key, capsule)
             : consume<DLManagedTensor>(key, capsule);
}

/// The table of C functions that spares a call into Python, and tells the producer's current stream.
const DLPackExchangeAPI* exchange_api(nb::handle value) {
  static const nb::handle name = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  const nb::object capsule = nb::getattr(value.type(), name, nb::none());
  constexpr const char* api_name = "dlpack_exchange_api";
  if (!PyCapsule_IsValid(capsule.ptr(), api_name)) return nullptr;
  const auto* api = static_cast<const DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), api_name));
  return api->header.version.major == DLPACK_MAJOR_VERSION ? api : nullptr;
}

Imported import_by_api(std::string_view key, nb::handle value, const DLPackExchangeAPI& api,
                       CallStream& stream) {
  DLManagedTensorVersioned* managed = nullptr;
  if (api.managed_tensor_from_py_object_no_sync(value.ptr(), &managed) != 0) throw nb::python_error();
  Imported imported = adopt(key, managed);
  // Only the protocol in Python refuses a tensor whose conjugation is still to be applied.
  const bool may_be_lazy = is_complex(imported.array.tensor.dtype());
  if (!imported.array.on_device) return may_be_lazy ? import_by_capsule(key, value, nb::none()) : imported;
  void* current = nullptr;
  if (api.current_work_stream(kDLCUDA, imported.device, &current) != 0) throw nb::python_error();
  if (stream.join(to_stream(reinterpret_cast<std::intptr_t>(current))) && !may_be_lazy) return imported;
  return import_by_capsule(key, value, nb::int_(stream_number(*stream.handle)));
}

template <class Managed>
nb::object make_capsule(const DeviceTensor& source) {
  struct Exported {
    DeviceTensor owner;
    Shape shape, strides;
    Managed managed{};
  };
  const Tensor& tensor = source.array.tensor;
  auto exported = std::make_unique<Exported>(source, tensor.shape(), Shape(tensor.shape().size(), 1));
  const int rank = static_cast<int>(exported->shape.size());
  for (int axis = rank - 1; axis > 0; --axis) {
    exported->strides[axis - 1] = exported->strides[axis] * exported->shape[axis];
  }
  Managed& managed = exported->managed;
  if constexpr (is_versioned<Managed>) managed.version = {DLPACK_MAJOR_VERSION, 0};
  managed.dl_tensor = {.data = tensor.data(),
                       .device = {kDLCUDA, source.engine.gpu().value()},
                       .ndim = rank,
                       .dtype = to_dlpack(tensor.dtype()),
                       .shape = exported->shape.data(),
                       .strides = exported->strides.data()};
  managed.deleter = [](Managed* self) { delete static_cast<Exported*>(self->manager_ctx); };
  // A consumer renames the capsule when it takes the tensor over.
  PyObject* capsule = PyCapsule_New(&managed, capsule_name<Managed>, [](PyObject* self) {
    if (!PyCapsule_IsValid(self, capsule_name<Managed>)) return;
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(self, capsule_name<Managed>));
    unused->deleter(unused);
  });
  if (!capsule) throw nb::python_error();
  managed.manager_ctx = exported.release();
  return nb::steal(capsule);
}

}  // namespace

DLDataType to_dlpack(DType dtype) {
  const DLDataTypeCode code = dtype == DType::boolean    ? kDLBool
                              : dtype == DType::bfloat16 ? kDLBfloat
                              : is_float(dtype)          ? kDLFloat
                              : is_complex(dtype)        ? kDLComplex
                              : is_unsigned(dtype)       ? kDLUInt
                                                         : kDLInt;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

void* to_stream(std::intptr_t handle) {
  if (handle < 0) fail<InputError>("stream must be a cudaStream_t as an integer, not {}", handle);
  return handle == 1 ? nullptr : reinterpret_cast<void*>(handle);
}

nb::object export_dlpack(const DeviceTensor& tensor, std::optional<std::intptr_t> consumer_stream,
                         bool versioned) {
  constexpr std::intptr_t unordered = -1;
  if (consumer_stream != unordered && to_stream(consumer_stream.value_or(0)) != tensor.stream) {
    const nb::gil_scoped_release unlocked;
    tensor.engine.synchronize(tensor.stream);
  }
  return versioned ? make_capsule<DLManagedTensorVersioned>(tensor) : make_capsule<DLManagedTensor>(tensor);
}

std::optional<Imported> import_dlpack(std::string_view key, nb::handle value, CallStream& stream) {
  try {
    if (const DLPackExchangeAPI* api = exchange_api(value)) return import_by_api(key, value, *api, stream);
    if (!nb::hasattr(value, "__dlpack_device__")) return std::nullopt;
    // PyTorch's device type is an IntEnum, which nanobind's own conversions refuse.
    const long device_type = PyLong_AsLong(nb::object(value.attr("__dlpack_device__")()[0]).ptr());
    if (PyErr_Occurred()) throw nb::python_error();
    if (!is_gpu(device_type)) return std::nullopt;
    if (!stream.handle) stream.handle = nullptr;
    return import_by_capsule(key, value, nb::int_(stream_number(*stream.handle)));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    const std::string reason = nb::str(error.value()).c_str();  // PyTorch adds a stack trace to it.
    fail<InputError>("\"{}\" cannot be shared through DLPack: {}", key, reason.substr(0, reason.find('\n')));
  }
}

}  // namespace tfkiln::python
