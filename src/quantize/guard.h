#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "quantize/trials.h"

namespace tfkiln::quantize {

using Progress = std::function<void(std::string_view phase, std::size_t done, std::size_t total)>;
/// Runs a sample on the real device.
using DeviceRun = std::function<std::vector<Tensor>(const Sample&)>;

double default_budget(Precision precision);

/// Compares a recipe with FP32 on a few samples, and lifts layers until a budget holds. Its search runs on
/// the host, which rounds as a device would, so that it costs no tuning and its choices hold on any device.
class Guard {
 public:
  /// Runs the samples in FP32, and throws what the model throws on them. The budget must hold for the first
  /// `given` by themselves, and for the rest.
  Guard(std::shared_ptr<const tf::FrozenGraph> graph, std::shared_ptr<plan::Backend> host,
        std::vector<Sample> samples, std::size_t given, Progress progress);

  void lift_overflows(Recipe& recipe) const { survey_.lift_overflows(recipe); }
  /// Lifts the layers that cost the most accuracy for their work until the error is within `share` of
  /// `budget`, and records the result in the recipe.
  void enforce(Recipe& recipe, double budget, double share = 1);
  /// Takes every layer to FP32.
  void lift_all(Recipe& recipe);

  /// The error of a real device on the given samples, from its outputs for the batches that those were cut
  /// from. Infinite if a later row is not finite, although the first are.
  double error_of_batches(std::span<const std::vector<Tensor>> outputs) const;
  /// The error of a real device on the given samples themselves.
  double error_on(const DeviceRun& run);

 private:
  using Outputs = std::vector<Tensor>;

  struct Suspect {
    std::vector<std::string> layers;
    double multiply_adds = 0, squared_error = 0;
  };

  double compare(std::span<const Outputs> found, std::span<const Outputs> wanted) const;
  std::vector<Outputs> run_all();
  double measure(const Recipe& recipe, Work& narrow);
  /// Stops comparing the outputs that differ from run to run even in FP32.
  void ignore_random_outputs();
  /// Returns the errors before and after.
  std::pair<double, double> search(Recipe& recipe, Lift lift, double budget);
  /// Most harmful first.
  std::vector<Suspect> rank(const Recipe& recipe, Lift lift, const Work& narrow);

  Rows rows_;
  std::vector<Sample> samples_;
  std::size_t given_;
  Progress progress_;
  Survey survey_;
  Workbench workbench_;
  std::vector<Outputs> wanted_;
  /// For each output; empty until that is known.
  std::vector<bool> is_random_;
};

}  // namespace tfkiln::quantize
