#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tfkiln/engine.h"

// The flags and the words that concern calibration and the accuracy guard.

namespace tfkiln::cli {

struct CalibrationArguments {
  /// Array files, and folders of them.
  std::vector<std::string> data;
  /// Without its batches.
  CalibrationOptions options;
  GuardOptions guard;
  std::string tensorrt_output;

  /// Whether any flag asks for a calibration or a budget.
  bool is_given() const;
  /// With a stream that reads one file at a time.
  CalibrationOptions with_batches() const;
};

/// Says on stderr which names of a TensorRT calibration file matched nothing.
void warn_of_unmatched(const PrecisionReport& report);
/// The share of 8 bits, the guard's result and the layers that it lifted.
void print_precisions(const Engine& engine);
/// A line for each layer.
void print_layer_errors(const Engine& engine, const Tensors& inputs);

}  // namespace tfkiln::cli
