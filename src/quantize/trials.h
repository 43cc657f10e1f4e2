#pragma once

#include <map>
#include <string>

#include "quantize/recipe.h"
#include "quantize/statistics.h"
#include "quantize/workbench.h"

// What is measured on a workbench.

namespace tfkiln::quantize {

/// The multiply-adds of layers, by name.
using Work = std::map<std::string, double>;

/// Makes the workbench compute as the recipe says, wherever any device could. The layers that it runs in the
/// recipe's own precision are entered in `narrow`. Both must outlive the runs.
void simulate(Workbench& workbench, const Recipe& recipe, Work& narrow);

/// Watches a model's layers in FP32.
class Survey {
 public:
  /// With `calibration`, it gathers the statistics of the layers' inputs too.
  explicit Survey(const CalibrationOptions* calibration = nullptr) : calibration_(calibration) {}

  /// The survey must outlive the runs. These throw an InputError if a calibrated tensor is not finite.
  void watch(Workbench& workbench);

  std::map<std::string, TensorRange> ranges() const;
  /// Lifts the layers whose values come near the end of FP16, if the recipe's precision stores that.
  void lift_overflows(Recipe& recipe) const;

 private:
  Trial prepare(const ir::Graph& stage) const;
  void observe(const std::string& label, const Tensor& value);

  const CalibrationOptions* calibration_;
  std::map<std::string, Statistics> statistics_;
  std::set<std::string> overflowing_;
};

/// Runs the sample in FP32 and as the recipe says, and compares the two after each layer.
std::vector<LayerError> measure_layers(Workbench& workbench, const Sample& sample, const Recipe& recipe);

}  // namespace tfkiln::quantize
