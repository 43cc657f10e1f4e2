#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "base/text.h"
#include "conversions.h"
#include "convert.h"
#include "deployment.h"
#include "dlpack.h"
#include "precision.h"
#include "tfkiln/tfkiln.h"
#include "unlocked.h"

namespace tfkiln::python {
namespace {

using namespace nb::literals;
using Strings = std::vector<std::string>;
using Pair = std::pair<int, int>;
using Stream = std::optional<std::intptr_t>;

const char* class_name(const Error& error) {
  if (dynamic_cast<const FileError*>(&error)) return "FileError";
  if (dynamic_cast<const UnsupportedError*>(&error)) return "UnsupportedError";
  if (dynamic_cast<const ModelError*>(&error)) return "ModelError";
  if (dynamic_cast<const InputError*>(&error)) return "InputError";
  return dynamic_cast<const DeviceError*>(&error) ? "DeviceError" : "Error";
}

void translate_exception(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    // Messages quote paths and model contents, which need not be UTF-8.
    const nb::object message = nb::bytes(error.what()).attr("decode")("utf-8", "backslashreplace");
    const nb::object type = nb::module_::import_("tfkiln._errors").attr(class_name(error));
    PyErr_SetObject(type.ptr(), message.ptr());
  }
}

/// One run of an engine, from Python values to Python values.
class Call {
 public:
  explicit Call(const Engine& engine, Stream stream = {})
      : engine_(engine), borrower_(engine.gpu(), stream ? std::optional(to_stream(*stream)) : std::nullopt) {}

  void add_input(std::string_view key, nb::handle value) {
    if (!inputs_.emplace(key, borrower_.input(key, value)).second) {
      fail<InputError>("the input \"{}\" is given twice", key);
    }
  }

  void add_inputs(nb::handle mapping) {
    for_each_item(mapping, [&](std::string_view key, nb::handle value) { add_input(key, value); });
  }

  void add_outputs(nb::handle mapping) {
    for_each_item(mapping, [&](std::string_view key, nb::handle value) {
      outputs_.emplace(key, borrower_.output(key, value));
      if (const TensorSpec* spec = find_spec(engine_.outputs(), key))
        buffers_.emplace_back(spec, nb::borrow(value));
    });
  }

  nb::dict run() {
    const RunOptions options{.stream = borrower_.stream(),
                             .outputs_on_device = borrower_.saw_device_tensor()};
    Arrays results = without_gil([&] { return engine_.run(inputs_, options, outputs_); });
    nb::dict named;
    for (const TensorSpec& spec : engine_.outputs())
      named[nb::cast(spec.key)] = wrap(spec, results.at(spec.key));
    return named;
  }

 private:
  nb::object wrap(const TensorSpec& spec, const Array& result) const {
    for (const auto& [port, buffer] : buffers_) {
      if (port->key == spec.key) return buffer;
    }
    if (!result.on_device) return to_numpy(result.tensor);
    return nb::cast(DeviceTensor{engine_, result, borrower_.stream().value_or(nullptr)});
  }

  const Engine& engine_;
  Borrower borrower_;
  Arrays inputs_, outputs_;
  std::vector<std::pair<const TensorSpec*, nb::object>> buffers_;
};

nb::dict call(const Engine& engine, const nb::args& positional, const nb::kwargs& named) {
  if (positional.size() > 1) fail<InputError>("give several inputs by name, as keywords or as one dict");
  const std::string_view lone_key = engine.inputs().size() == 1 ? engine.inputs()[0].key.c_str() : "";
  Call call(engine);
  for (const nb::handle value : positional)
    is_mapping(value) ? call.add_inputs(value) : call.add_input(lone_key, value);
  call.add_inputs(named);
  return call.run();
}

nb::dict run(const Engine& engine, nb::handle inputs, nb::handle outputs, Stream stream) {
  Call call(engine, stream);
  call.add_inputs(inputs);
  if (!outputs.is_none()) call.add_outputs(outputs);
  return call.run();
}

std::vector<KernelProfile> profile(const Engine& engine, nb::handle inputs) {
  Borrower borrower(engine.gpu());
  Tensors tensors;
  for_each_item(inputs, [&](std::string_view key, nb::handle value) {
    const Array array = borrower.input(key, value);
    tensors.emplace(key, engine.to_host(array, borrower.stream().value_or(nullptr)));
  });
  return without_gil([&] { return engine.profile(tensors); });
}

DeviceTensor to_device(const Engine& engine, nb::handle value) {
  Borrower borrower;
  const Tensor tensor = borrower.input("array", value).tensor;
  return {engine, without_gil([&] { return engine.to_device(tensor); })};
}

nb::list profiles(const Engine& engine) {
  nb::list all;
  for (const Shapes& profile : engine.profiles()) {
    nb::dict named;
    for (const auto& [key, extents] : profile) {
      nb::list sizes;
      for (const auto [low, high] : extents)
        sizes.append(low == high ? nb::cast(low) : nb::make_tuple(low, high));
      named[nb::cast(key)] = sizes;
    }
    all.append(named);
  }
  return all;
}

bool in_profile(const Engine& engine, nb::handle inputs) {
  Borrower borrower(engine.gpu());
  Arrays arrays;
  for_each_item(inputs, [&](std::string_view key, nb::handle value) {
    arrays.emplace(key, borrower.input(key, value));
  });
  return engine.in_profile(arrays);
}

Engine build(nb::handle model, std::string device, std::string_view precision, std::string signature,
             Strings tags, Strings fetch, Strings feed, int threads, const nb::list& inputs,
             const NamedRanges& shape, std::string_view profile_strategy, bool implicit_batch,
             bool build_at_runtime, std::size_t cached_plans, std::size_t cached_profiles,
             std::size_t workspace_bytes, nb::handle calibration) {
  BuildOptions options;
  options.device = std::move(device);
  options.precision = parse_precision(precision);
  options.signature = std::move(signature);
  options.tags = std::move(tags);
  options.fetch = std::move(fetch);
  options.feed = std::move(feed);
  options.threads = threads;
  options.calibration = calibration_options(calibration);
  options.guard = guard_options(calibration);
  options.profile_strategy = parse_profile_strategy(profile_strategy);
  options.implicit_batch = implicit_batch;
  options.build_at_runtime = build_at_runtime;
  options.cached_plans = cached_plans;
  options.cached_profiles = cached_profiles;
  options.workspace_bytes = workspace_bytes;
  Borrower borrower;
  for (const nb::handle sample : inputs) options.inputs.push_back(host_tensors(sample, borrower));
  options.shape = to_shapes(shape);
  const std::string path = to_path(model);
  return without_gil([&] { return Engine::build(path, options); });
}

Engine load(nb::handle file, std::string device, const std::optional<std::string>& precision, int threads,
            std::optional<bool> build_at_runtime, std::optional<std::size_t> cached_plans,
            std::optional<std::size_t> cached_profiles, std::optional<std::size_t> workspace_bytes) {
  LoadOptions options{.device = std::move(device),
                      .threads = threads,
                      .build_at_runtime = build_at_runtime,
                      .cached_plans = cached_plans,
                      .cached_profiles = cached_profiles,
                      .workspace_bytes = workspace_bytes};
  if (precision) options.precision = parse_precision(*precision);
  const std::string path = to_path(file);
  return without_gil([&] { return Engine::load(path, options); });
}

nb::object download(const DeviceTensor& tensor) {
  return to_numpy(without_gil([&] { return tensor.engine.to_host(tensor.array, tensor.stream); }));
}

Pair dlpack_device(const DeviceTensor& tensor) { return {kDLCUDA, tensor.engine.gpu().value()}; }

void define_records(nb::module_& module) {
  nb::class_<TensorSpec>(module, "TensorSpec",
                         "An input or output. None stands for what the model leaves open.")
      .def_prop_ro(
          "dtype",
          [](const TensorSpec& spec) { return spec.dtype ? nb::cast(to_string(*spec.dtype)) : nb::none(); })
      .def_prop_ro("shape",
                   [](const TensorSpec& spec) -> nb::object {
                     return spec.shape ? nb::object(to_tuple(*spec.shape)) : nb::none();
                   })
      .def("__repr__", [](nb::handle spec) {
        return nb::str("TensorSpec(dtype={0.dtype!r}, shape={0.shape})").format(spec);
      });
  nb::class_<Counters>(module, "Counters", "What an engine has done since it was built or loaded.")
      .def_ro("plans_built", &Counters::plans_built)
      .def_ro("kernels_compiled", &Counters::kernels_compiled)
      .def_ro("profiles_added", &Counters::profiles_added)
      .def("__repr__", [](nb::handle counters) {
        return nb::str(
                   "Counters(plans_built={0.plans_built}, kernels_compiled={0.kernels_compiled}, "
                   "profiles_added={0.profiles_added})")
            .format(counters);
      });
  nb::class_<KernelProfile>(module, "KernelProfile", "The time and work of one kernel.")
      .def_ro("origin", &KernelProfile::origin)
      .def_ro("kernel", &KernelProfile::kernel)
      .def_ro("microseconds", &KernelProfile::microseconds)
      .def_ro("flops", &KernelProfile::flops)
      .def_ro("bytes", &KernelProfile::bytes)
      .def("__repr__", [](nb::handle row) {
        return nb::str("KernelProfile({0.origin!r}, {0.kernel!r}, {0.microseconds:.2f} µs)").format(row);
      });
}

void define_device_tensor(nb::module_& module) {
  const auto as_array = [](const DeviceTensor& tensor, nb::handle dtype, std::optional<bool> copy) {
    if (copy == false) throw nb::value_error("a DeviceTensor reaches NumPy only by a copy");
    return dtype.is_none() ? download(tensor) : download(tensor).attr("astype")(dtype);
  };
  const auto as_dlpack = [](const DeviceTensor& tensor, Stream stream, std::optional<Pair> max_version,
                            std::optional<Pair> device, std::optional<bool> copy) {
    if (copy == true || (device && device != dlpack_device(tensor))) {
      throw nb::buffer_error("a DeviceTensor is shared only in place; numpy() copies it to the host");
    }
    return export_dlpack(tensor, stream, max_version && max_version->first >= DLPACK_MAJOR_VERSION);
  };
  nb::class_<DeviceTensor>(module, "DeviceTensor", "An array on the GPU, for torch.from_dlpack and its like.")
      .def_prop_ro("dtype", [](const DeviceTensor& tensor) { return to_string(tensor.array.tensor.dtype()); })
      .def_prop_ro("shape", [](const DeviceTensor& tensor) { return to_tuple(tensor.array.tensor.shape()); })
      .def("numpy", download, "Waits for the tensor and copies it to the host.")
      .def("__array__", as_array, "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", dlpack_device)
      .def("__dlpack__", as_dlpack, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
           "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__repr__", [](nb::handle tensor) {
        return nb::str("DeviceTensor(dtype={0.dtype!r}, shape={0.shape})").format(tensor);
      });
}

void define_engine(nb::module_& module) {
  const auto save = [](const Engine& engine, nb::handle file) {
    const std::string path = to_path(file);
    without_gil([&] { engine.save(path); });
  };
  const auto synchronize = [](const Engine& engine, Stream stream) {
    without_gil([&] { engine.synchronize(to_stream(stream.value_or(0))); });
  };
  nb::class_<Engine> type(module, "Engine", "A compiled model. Any number of threads may call it at once.");
  define_deployment(module, type);
  define_precision(module, type);
  type.def_prop_ro("device", &Engine::device)
      .def_prop_ro("precision", [](const Engine& engine) { return to_string(engine.precision()); })
      .def_prop_ro("inputs", [](const Engine& engine) { return by_key(engine.inputs()); })
      .def_prop_ro("outputs", [](const Engine& engine) { return by_key(engine.outputs()); })
      .def_prop_ro("memory_bytes",
                   [](const Engine& engine) { return without_gil([&] { return engine.memory_bytes(); }); })
      .def_prop_ro("profiles", profiles)
      .def_prop_ro("counters",
                   [](const Engine& engine) { return without_gil([&] { return engine.counters(); }); })
      .def("in_profile", in_profile, "inputs"_a, "Whether the inputs' shapes lie inside a profile.")
      .def("__call__", call, "Runs on inputs given as keywords, as one dict, or as a lone array.")
      .def("run", run, "inputs"_a, nb::kw_only(), "outputs"_a = nb::none(), "stream"_a = nb::none(),
           "Runs, filling the buffers in `outputs`. With device tensors, the work is enqueued on `stream`.")
      .def("profile", profile, "inputs"_a, "Times each kernel.")
      .def("synchronize", synchronize, "stream"_a = nb::none(),
           "Waits for a stream, and raises what enqueued runs have failed with.")
      .def("to_device", to_device, "array"_a, "Copies a host array to the engine's GPU.")
      .def("save", save, "path"_a, "Writes an engine file, replacing `path` atomically.")
      .def("__repr__", [](nb::handle engine) {
        return nb::str("<tfkiln.Engine on {0.device} in {0.precision}>").format(engine);
      });
}

}  // namespace

NB_MODULE(_native, module) {
  nb::set_leak_warnings(false);  // An engine that a daemon thread holds at exit is no leak.
  nb::register_exception_translator(translate_exception);
  module.attr("__version__") = version();
  define_cancellation(module);
  define_records(module);
  define_device_tensor(module);
  define_engine(module);
  define_convert(module);
  module.def("build", build, "model"_a, "device"_a, "precision"_a, "signature"_a, "tags"_a, "fetch"_a,
             "feed"_a, "threads"_a, "inputs"_a, "shape"_a, "profile_strategy"_a, "implicit_batch"_a,
             "build_at_runtime"_a, "cached_plans"_a, "cached_profiles"_a, "workspace_bytes"_a,
             "calibration"_a);
  module.def("load", load, "path"_a, "device"_a, "precision"_a.none(), "threads"_a,
             "build_at_runtime"_a.none(), "cached_plans"_a.none(), "cached_profiles"_a.none(),
             "workspace_bytes"_a.none());
}

}  // namespace tfkiln::python
