// The public functions about calibration and the precision of layers.

#include <algorithm>
#include <array>
#include <utility>

#include "base/file.h"
#include "base/text.h"
#include "engine/device.h"
#include "engine/reference.h"
#include "engine/state.h"
#include "quantize/calibration_file.h"
#include "quantize/names.h"
#include "quantize/trials.h"
#include "runtime/survey.h"

namespace tfkiln {
namespace {

constexpr auto method_names = std::to_array<std::string_view>({"minmax", "entropy", "percentile"});

engine::InputTypes typical_inputs(const tf::FrozenGraph& graph, const quantize::Recipe& recipe) {
  engine::InputTypes types = runtime::example_inputs(graph);
  for (std::size_t i = 0; i < types.size() && recipe.input_shapes.size() == types.size(); ++i)
    types[i].shape = recipe.input_shapes[i];
  return types;
}

/// The layers as any device would run them for these inputs, up to the first value that depends on data.
/// None if the model does not take such inputs.
std::vector<LayerPrecision> possible_layers(const std::shared_ptr<const tf::FrozenGraph>& graph,
                                            const quantize::Recipe& recipe,
                                            const engine::InputTypes& types) try {
  const quantize::StageRewriter rewriter(recipe, {});
  runtime::Runner(graph, engine::make_reference_backend(), {.rewrite = std::cref(rewriter)}).prepare(types);
  return rewriter.layers();
} catch (const InputError&) {
  return {};
}

}  // namespace

BatchStream stream_of(std::vector<Tensors> batches) {
  return [batches = std::move(batches), next = std::size_t{0}]() mutable {
    return next < batches.size() ? std::optional(batches[next++]) : std::nullopt;
  };
}

std::string_view to_string(CalibrationMethod method) {
  return method_names.at(static_cast<std::size_t>(method));
}

CalibrationMethod parse_calibration_method(std::string_view name) {
  const auto* found = std::ranges::find(method_names, name);
  if (found == method_names.end())
    fail<InputError>("the calibration method \"{}\" is not one of {}", name, join(method_names));
  return static_cast<CalibrationMethod>(found - method_names.begin());
}

PrecisionReport Engine::precision_report() const {
  const quantize::Recipe& recipe = state_->saved.recipe;
  PrecisionReport report{.layers = state_->rewriter.layers(), .unmatched = recipe.unmatched};
  if (report.layers.empty()) {
    const std::vector<engine::InputTypes> plans = state_->plans();
    report.layers = possible_layers(state_->graph, recipe,
                                    plans.empty() ? typical_inputs(*state_->graph, recipe) : plans.front());
  }
  double all = 0, in_eight_bits = 0;
  for (const LayerPrecision& layer : report.layers) {
    all += layer.multiply_adds;
    if (is_eight_bit(layer.precision)) in_eight_bits += layer.multiply_adds;
  }
  report.eight_bit_share = all > 0 ? in_eight_bits / all : 0;
  if (recipe.guard) {
    report.budget = recipe.guard->budget;
    report.unguarded_error = recipe.guard->unguarded_error;
    report.error = recipe.guard->error;
  }
  return report;
}

std::vector<LayerError> Engine::layer_errors(const Tensors& inputs) const {
  quantize::Sample whole;
  for (Array& array : state_->bind(inputs)) whole.push_back(std::move(array.tensor));
  // The layers that this device leaves in floats for their speed stay so.
  quantize::Recipe recipe = state_->saved.recipe;
  for (const LayerPrecision& layer : state_->rewriter.layers()) {
    if (is_eight_bit(recipe.precision) && !is_eight_bit(layer.precision))
      recipe.lifted.try_emplace(layer.name, quantize::Lift::sensitive);
  }
  quantize::Workbench workbench(state_->graph, engine::open_device("cpu", {}), /*cached_shapes=*/1);
  const quantize::Rows rows(*state_->graph);
  try {
    return quantize::measure_layers(workbench, rows.first(whole, rows.wanted() / 2), recipe);
  } catch (const Error&) {  // The model may take no smaller batch.
    return quantize::measure_layers(workbench, whole, recipe);
  }
}

void Engine::save_calibration(const std::string& path, CalibrationFormat format) const {
  quantize::CalibrationFile file{format, state_->saved.recipe};
  if (format == CalibrationFormat::tfkiln) {
    file.model = quantize::model_fingerprint(*state_->graph);
  } else {
    // Those that the model's own quantisation nodes give.
    for (const LayerPrecision& layer : precision_report().layers) {
      if (layer.range) file.recipe.ranges[layer.input] = {*layer.range};
    }
    if (file.recipe.ranges.empty())
      fail<InputError>("this {} engine has no ranges to write", to_string(precision()));
  }
  const std::string contents = quantize::encode_calibration(file);
  write_file(path, std::array{std::string_view(contents)});
}

}  // namespace tfkiln
