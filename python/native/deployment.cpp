#include "deployment.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/file.h"
#include "conversions.h"
#include "tfkiln/export.h"
#include "unlocked.h"

namespace tfkiln::python {
namespace {

using namespace nb::literals;

Engine from_bytes(nb::handle contents, std::string device, int threads) {
  Borrower borrower;
  const Tensor bytes = borrower.input("contents", contents).tensor;
  return without_gil(
      [&] { return Engine::from_bytes(bytes_of(bytes), {.device = device, .threads = threads}); });
}

/// As an array, the contents pass through Ray's object store without another copy.
nb::tuple reduce(const Engine& engine) {
  const LoadOptions options = engine.load_options();
  const Tensor contents = without_gil([&] { return engine.to_bytes(); });
  return nb::make_tuple(nb::module_::import_("tfkiln").attr("_unpickle"),
                        nb::make_tuple(to_numpy(contents), options.device, options.threads));
}

bool has_independent_rows(const Engine& engine, nb::handle inputs) {
  Borrower borrower;
  const Tensors sample = host_tensors(inputs, borrower);
  return without_gil([&] { return engine.has_independent_rows(sample); });
}

ExportReport export_to(const Engine& engine, nb::handle file, nb::handle shape, nb::handle inputs,
                       bool external_data) {
  Borrower borrower;
  ExportOptions options;
  options.shape =
      to_shapes(nb::cast<NamedRanges>(nb::module_::import_("tfkiln._options").attr("named_ranges")(shape)));
  if (!inputs.is_none()) options.inputs = host_tensors(inputs, borrower);
  options.external_data = external_data;
  const std::string path = to_path(file);
  return without_gil([&] { return export_onnx(engine, path, options); });
}

nb::object decoded_or_none(const std::string& bytes) {
  return bytes.empty() ? nb::none()
                       : nb::steal(PyUnicode_DecodeFSDefaultAndSize(bytes.data(), std::ssize(bytes)));
}

}  // namespace

void define_deployment(nb::module_& module, nb::class_<Engine>& engine) {
  nb::class_<ExportReport>(module, "ExportReport", "What Engine.export_onnx has written.")
      .def_prop_ro("inputs", [](const ExportReport& report) { return by_key(report.inputs); })
      .def_prop_ro("outputs", [](const ExportReport& report) { return by_key(report.outputs); })
      .def_prop_ro("fixed_batch_reason",
                   [](const ExportReport& report) { return decoded_or_none(report.fixed_batch_reason); })
      .def_prop_ro("data_path", [](const ExportReport& report) { return decoded_or_none(report.data_path); });
  engine.def_prop_ro("signature", &Engine::signature)
      .def("__reduce__", reduce)
      .def("has_independent_rows", has_independent_rows, "inputs"_a,
           "Whether there is a proof that calls with rows of these shapes can be merged into one.")
      .def("export_onnx", export_to, "path"_a, nb::kw_only(), "shape"_a = nb::none(), "inputs"_a = nb::none(),
           "external_data"_a = false, "Writes the optimised graph as ONNX, replacing `path` atomically.");
  module.def("from_bytes", from_bytes);
  module.def("is_engine_file", [](nb::handle path) { return Engine::is_saved_at(to_path(path)); });
}

}  // namespace tfkiln::python
