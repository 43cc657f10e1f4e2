#include "convert.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "conversions.h"
#include "precision.h"
#include "tfkiln/convert.h"
#include "unlocked.h"

namespace tfkiln::python {
namespace {

using namespace nb::literals;

/// A Python object that may be copied and dropped without the GIL.
std::shared_ptr<nb::object> shared(nb::object value) {
  return {new nb::object(std::move(value)), [](nb::object* held) {
            const nb::gil_scoped_acquire locked;
            delete held;
          }};
}

/// `open` gives calibration settings whose batches start anew.
std::function<BatchStream()> batch_opener(nb::object open) {
  return [open = shared(std::move(open))]() -> BatchStream {
    const nb::gil_scoped_acquire locked;
    const auto settings = shared((*open)());
    return [settings, batches = calibration_options(*settings).batches] { return batches(); };
  };
}

auto tensorflow_runner(nb::object run) {
  return [run = shared(std::move(run))](const ConvertedModel& model, const Tensors& sample) {
    const nb::gil_scoped_acquire locked;
    nb::dict arrays;
    for (const auto& [key, tensor] : sample) arrays[nb::cast(key)] = to_numpy(tensor);
    (*run)(nb::cast(model, nb::rv_policy::copy), arrays);
  };
}

std::vector<Tensors> host_samples(nb::handle samples, Borrower& borrower) {
  std::vector<Tensors> tensors;
  for (const nb::handle sample : samples) tensors.push_back(host_tensors(sample, borrower));
  return tensors;
}

ConvertOptions read_options(const nb::kwargs& given, Borrower& borrower) {
  ConvertOptions options;
  const auto read = [&]<class T>(const char* name, T& field) {
    if (!nb::try_cast(given[name], field))
      fail<InputError>("{} cannot be {}", name, nb::repr(given[name]).c_str());
  };
  read("device", options.device);
  read("signature", options.signature);
  read("tags", options.tags);
  read("fetch", options.fetch);
  read("feed", options.feed);
  read("threads", options.threads);
  read("workspace_bytes", options.workspace_bytes);
  read("minimum_segment_size", options.minimum_segment_size);
  read("deny", options.deny);
  read("cached_engines", options.cached_engines);
  read("dynamic_shape", options.dynamic_shape);
  read("build_at_runtime", options.build_at_runtime);
  read("static_engine", options.static_engine);
  read("fallback", options.fallback);
  read("use_calibration", options.use_calibration);
  options.precision = parse_precision(nb::cast<std::string>(given["precision"]));
  options.profile_strategy = parse_profile_strategy(nb::cast<std::string>(given["profile_strategy"]));
  options.inputs = host_samples(given["inputs"], borrower);
  options.shape = to_shapes(nb::cast<NamedRanges>(given["shape"]));
  options.calibration = calibration_options(given["calibration"]);
  options.guard = guard_options(given["calibration"]);
  if (!given["open_batches"].is_none()) options.open_batches = batch_opener(given["open_batches"]);
  if (!given["run_in_tensorflow"].is_none())
    options.run_in_tensorflow = tensorflow_runner(given["run_in_tensorflow"]);
  return options;
}

ConvertedModel convert_file(nb::handle model, const nb::kwargs& given) {
  Borrower borrower;
  const ConvertOptions options = read_options(given, borrower);
  const std::string path = to_path(model);
  return without_gil([&] { return convert_and_build(path, options); });
}

ConvertedModel convert_graph(const nb::bytes& graph_def, nb::handle variables, const nb::kwargs& given) {
  Borrower borrower;
  const ConvertOptions options = read_options(given, borrower);
  const GraphInMemory graph{{graph_def.c_str(), graph_def.size()}, host_tensors(variables, borrower)};
  return without_gil([&] { return convert_and_build(graph, options); });
}

void define_reports(nb::module_& module) {
  nb::class_<Cut>(module, "Cut", "A node that stays in TensorFlow.")
      .def_ro("name", &Cut::name)
      .def_ro("op", &Cut::op)
      .def_ro("reason", &Cut::reason);
  nb::class_<Segment>(module, "Segment", "An engine node, or what TensorFlow runs around engine nodes.")
      .def_ro("name", &Segment::name)
      .def_ro("is_engine", &Segment::is_engine)
      .def_ro("ops", &Segment::ops)
      .def_ro("op_count", &Segment::op_count)
      .def_ro("note", &Segment::note)
      .def_prop_ro("inputs", [](const Segment& segment) { return by_key(segment.inputs); })
      .def_prop_ro("outputs", [](const Segment& segment) { return by_key(segment.outputs); })
      .def_prop_ro("cuts", [](const Segment& segment) { return segment.cuts; });
  nb::class_<ConversionReport>(module, "ConversionReport", "The segments of a converted model.")
      .def_prop_ro("segments", [](const ConversionReport& report) { return report.segments; })
      .def_ro("converted_ops", &ConversionReport::converted_ops)
      .def_ro("total_ops", &ConversionReport::total_ops)
      .def_prop_ro("share", &ConversionReport::share);
  nb::class_<EngineNodeCounters>(module, "EngineNodeCounters", "What the engine nodes of one name have done.")
      .def_ro("engine_calls", &EngineNodeCounters::engine_calls)
      .def_ro("fallback_calls", &EngineNodeCounters::fallback_calls)
      .def_ro("engines_built", &EngineNodeCounters::engines_built)
      .def("__repr__", [](nb::handle counters) {
        return nb::str(
                   "EngineNodeCounters(engine_calls={0.engine_calls}, fallback_calls={0.fallback_calls}, "
                   "engines_built={0.engines_built})")
            .format(counters);
      });
}

void define_model(nb::module_& module) {
  const auto build = [](ConvertedModel& model, const nb::list& given) {
    Borrower borrower;
    const std::vector<Tensors> samples = host_samples(given, borrower);
    without_gil([&] { model.build(samples); });
  };
  const auto save = [](const ConvertedModel& model, nb::handle file) {
    const std::string path = to_path(file);
    without_gil([&] { model.save(path); });
  };
  const auto graph_def = [](const ConvertedModel& model) {
    const std::string bytes = without_gil([&] { return model.graph_def(); });
    return nb::bytes(bytes.data(), bytes.size());
  };
  nb::class_<ConvertedModel>(module, "ConvertedModel", "A TensorFlow model with engine nodes inside.")
      .def("build", build, "samples"_a, "Builds and stores the engines for a list of samples instead.")
      .def("without_engines", &ConvertedModel::without_engines,
           "The same model, with its engines left to be built by their first calls.")
      .def("save", save, "path"_a,
           "Writes a SavedModel's folder or a GraphDef's file, replacing it atomically.")
      .def("graph_def", graph_def, "The converted GraphDef, serialized.")
      .def("report", &ConvertedModel::report, "The segments, and each reason for a cut.");
}

}  // namespace

void define_convert(nb::module_& module) {
  define_reports(module);
  define_model(module);
  module.def("convert_file", convert_file);
  module.def("convert_graph", convert_graph);
  module.def("engine_node_counters", engine_node_counters);
  module.def("reset_engine_node_counters", reset_engine_node_counters);
  module.def("tensorflow_op_library", [] { return nb::bytes(tensorflow_op_library().c_str()); });
}

}  // namespace tfkiln::python
