#include "precision.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/text.h"
#include "conversions.h"
#include "unlocked.h"

namespace tfkiln::python {
namespace {

using namespace nb::literals;
using Bounds = std::pair<float, float>;

/// Copies, since the iterator may reuse its buffers, and the build goes on without the GIL.
std::optional<Tensors> next_batch(nb::handle batches) {
  const nb::gil_scoped_acquire locked;
  const nb::object batch = nb::steal(PyIter_Next(batches.ptr()));
  if (!batch.is_valid()) {
    if (PyErr_Occurred() != nullptr) throw nb::python_error();
    return std::nullopt;
  }
  Borrower borrower;
  Tensors tensors = host_tensors(batch, borrower);
  for (auto& [key, tensor] : tensors) tensor = Tensor::copy_of(tensor.dtype(), tensor.shape(), tensor.data());
  return tensors;
}

void define_reports(nb::module_& module) {
  const auto precision_of = []<class Layer>() {
    return [](const Layer& layer) { return to_string(layer.precision); };
  };
  nb::class_<LayerPrecision>(module, "LayerPrecision", "A matrix product, convolution or attention.")
      .def_ro("name", &LayerPrecision::name)
      .def_ro("input", &LayerPrecision::input)
      .def_prop_ro("precision", precision_of.operator()<LayerPrecision>())
      .def_ro("reason", &LayerPrecision::reason)
      .def_ro("is_lifted", &LayerPrecision::is_lifted)
      .def_prop_ro("range",
                   [](const LayerPrecision& layer) {
                     return layer.range ? std::optional(Bounds(layer.range->low, layer.range->high))
                                        : std::nullopt;
                   })
      .def_ro("multiply_adds", &LayerPrecision::multiply_adds)
      .def("__repr__", [](nb::handle layer) {
        return nb::str("LayerPrecision({0.name!r}, {0.precision!r}, reason={0.reason!r}, range={0.range})")
            .format(layer);
      });
  nb::class_<PrecisionReport>(module, "PrecisionReport", "What calibration and the guard have decided.")
      .def_prop_ro("layers", [](const PrecisionReport& report) { return report.layers; })
      .def_ro("eight_bit_share", &PrecisionReport::eight_bit_share)
      .def_ro("budget", &PrecisionReport::budget)
      .def_ro("unguarded_error", &PrecisionReport::unguarded_error)
      .def_ro("error", &PrecisionReport::error)
      .def_ro("unmatched", &PrecisionReport::unmatched)
      .def("__repr__", [](nb::handle report) {
        return nb::str(
                   "PrecisionReport(eight_bit_share={0.eight_bit_share:.3f}, budget={0.budget}, "
                   "error={0.error})")
            .format(report);
      });
  nb::class_<LayerError>(module, "LayerError", "The error against FP32 after one layer.")
      .def_ro("name", &LayerError::name)
      .def_prop_ro("precision", precision_of.operator()<LayerError>())
      .def_ro("error", &LayerError::error)
      .def("__repr__", [](nb::handle layer) {
        return nb::str("LayerError({0.name!r}, {0.precision!r}, {0.error:.1e})").format(layer);
      });
}

std::vector<LayerError> layer_errors(const Engine& engine, nb::handle inputs) {
  Borrower borrower;
  const Tensors tensors = host_tensors(inputs, borrower);
  return without_gil([&] { return engine.layer_errors(tensors); });
}

void save_calibration(const Engine& engine, nb::handle file, std::string_view format) {
  if (format != "tfkiln" && format != "tensorrt")
    fail<InputError>("the format \"{}\" is not one of tfkiln, tensorrt", format);
  const std::string path = to_path(file);
  const auto choice = format == "tfkiln" ? CalibrationFormat::tfkiln : CalibrationFormat::tensorrt;
  without_gil([&] { engine.save_calibration(path, choice); });
}

}  // namespace

CalibrationOptions calibration_options(nb::handle settings) {
  CalibrationOptions options{
      .method = parse_calibration_method(nb::cast<std::string>(settings.attr("method"))),
      .percentile = nb::cast<double>(settings.attr("percentile")),
      .file = to_path(settings.attr("file"))};
  for (const auto& [name, range] : nb::cast<std::map<std::string, Bounds>>(settings.attr("ranges")))
    options.ranges[name] = {range.first, range.second};
  if (const nb::object batches = settings.attr("batches"); !batches.is_none())
    options.batches = [iterator = nb::handle(batches)] { return next_batch(iterator); };
  return options;
}

GuardOptions guard_options(nb::handle settings) {
  return {nb::cast<bool>(settings.attr("guard")), nb::cast<std::optional<double>>(settings.attr("budget"))};
}

void define_precision(nb::module_& module, nb::class_<Engine>& engine) {
  define_reports(module);
  engine
      .def(
          "precision_report",
          [](const Engine& self) { return without_gil([&] { return self.precision_report(); }); },
          "Each layer's precision, and what the guard found.")
      .def("layer_errors", layer_errors, "inputs"_a, "The error against FP32 after each layer.")
      .def(
          "save_calibration", save_calibration, "path"_a, "format"_a = "tfkiln",
          "Writes the ranges and the guard's choices, or with \"tensorrt\" the ranges in TensorRT's format.");
}

}  // namespace tfkiln::python
