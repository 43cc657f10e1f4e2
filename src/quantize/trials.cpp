#include "quantize/trials.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "base/text.h"
#include "quantize/deviation.h"
#include "quantize/rewrite.h"

namespace tfkiln::quantize {
namespace {

/// A probe's label is one of these and then a name.
constexpr char calibrated_tensor = 't', value_of_layer = 'l';

/// The stage as the recipe would compute it, with each layer's result as a probe if `is_probed`.
Trial simulation(const ir::Graph& stage, const Recipe& recipe, bool is_probed,
                 std::vector<LayerPrecision>& choices) {
  const LayeredGraph layered(stage);
  const Placement placement(layered.graph, recipe);
  choices.insert(choices.end(), placement.layers.begin(), placement.layers.end());
  const std::span probes = std::span(layered.results).first(is_probed ? layered.results.size() : 0);
  const bool rounds = recipe.precision != Precision::fp32 && !is_eight_bit(recipe.precision);
  Trial trial{rounds ? with_rounding(layered, recipe, probes)
                     : with_eight_bits(layered.graph, placement, probes)};
  for (std::size_t i = 0; i < probes.size(); ++i)
    trial.probes.emplace_back(trial.graph.outputs[stage.outputs.size() + i], layered.layers[i].name);
  trial.graph.outputs.resize(stage.outputs.size());
  return trial;
}

}  // namespace

void simulate(Workbench& workbench, const Recipe& recipe, Work& narrow) {
  workbench.set_up([&](const ir::Graph& stage) {
    std::vector<LayerPrecision> choices;
    Trial trial = simulation(stage, recipe, false, choices);
    for (const LayerPrecision& layer : choices) {
      if (layer.precision == recipe.precision) narrow[layer.name] += layer.multiply_adds;
    }
    return trial;
  });
}

void Survey::watch(Workbench& workbench) {
  workbench.set_up([this](const ir::Graph& stage) { return prepare(stage); },
                   [this](const std::string& label, const Tensor& value) { observe(label, value); });
}

Trial Survey::prepare(const ir::Graph& stage) const {
  LayeredGraph layered(stage);
  Trial trial{std::move(layered.graph)};
  const ir::Graph& graph = trial.graph;
  std::set<std::pair<ir::NodeId, std::string>> probes;
  for (std::size_t i = 0; i < layered.layers.size(); ++i) {
    const Layer& layer = layered.layers[i];
    const std::vector<ir::NodeId>& operands = graph[layer.id].operands;
    if (calibration_ != nullptr && obstacle_to_8_bits(graph, layer.id).empty())
      probes.emplace(operands[0], calibrated_tensor + layer.input);
    probes.emplace(layered.results[i], value_of_layer + layer.name);
    // An attention's fourth operand is its mask.
    for (const ir::NodeId operand : std::span(operands).first(std::min<std::size_t>(operands.size(), 3)))
      probes.emplace(operand, value_of_layer + layer.name);
  }
  std::ranges::copy_if(probes, std::back_inserter(trial.probes),
                       [&](const auto& probe) { return !graph[probe.first].template is<ir::Constant>(); });
  return trial;
}

void Survey::observe(const std::string& label, const Tensor& value) {
  const std::string name = label.substr(1);
  if (label[0] == value_of_layer) {
    // Half of FP16's largest, since other inputs will go further than the samples.
    constexpr float limit = 32752;
    const auto [low, high] = extremes_of(value);
    if (std::isfinite(low) && std::isfinite(high) && std::max(-low, high) > limit) overflowing_.insert(name);
  } else if (!statistics_.try_emplace(name, calibration_->method, calibration_->percentile)
                  .first->second.add(value)) {
    fail<InputError>("the tensor \"{}\" holds a NaN or an infinity, so it has no range", name);
  }
}

std::map<std::string, TensorRange> Survey::ranges() const {
  std::map<std::string, TensorRange> all;
  for (const auto& [name, statistics] : statistics_) all.emplace(name, statistics.range());
  return all;
}

void Survey::lift_overflows(Recipe& recipe) const {
  if (recipe.precision != Precision::fp16 && !is_eight_bit(recipe.precision)) return;
  for (const std::string& name : overflowing_) recipe.lifted[name] = Lift::overflows;
}

std::vector<LayerError> measure_layers(Workbench& workbench, const Sample& sample, const Recipe& recipe) {
  std::vector<LayerPrecision> choices;
  std::map<std::string, std::deque<Tensor>> wanted;
  workbench.set_up([&](const ir::Graph& stage) { return simulation(stage, {}, true, choices); },
                   [&](const std::string& name, const Tensor& value) { wanted[name].push_back(value); });
  workbench.run(sample);

  choices.clear();
  std::map<std::string, Deviation> deviations;
  workbench.set_up([&](const ir::Graph& stage) { return simulation(stage, recipe, true, choices); },
                   [&](const std::string& name, const Tensor& value) {
                     std::deque<Tensor>& passes = wanted[name];
                     if (passes.empty()) return;
                     deviations[name].add(value, passes.front());
                     passes.pop_front();
                   });
  workbench.run(sample);
  workbench.set_up({});

  std::vector<LayerError> errors;
  for (const LayerPrecision& layer : choices) {
    if (const auto entry = deviations.extract(layer.name))
      errors.push_back({layer.name, layer.precision, entry.mapped().relative_l2()});
  }
  return errors;
}

}  // namespace tfkiln::quantize
