#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tfkiln/calibration.h"

// What calibration and the guard decide. It is keyed by the names of TensorFlow's nodes, so that it applies
// to every stage of every shape, on any device.

namespace tfkiln::quantize {

struct TensorRange {
  ValueRange kept;
  /// The greatest magnitude and the mean at each position of the last axis; empty if unknown.
  std::vector<float> channel_peaks, channel_means;
  /// The user's, which overrides even the model's own quantisation nodes.
  bool is_given = false;
};

/// Why the guard has taken a layer to a higher precision.
enum class Lift : std::uint8_t {
  /// From 8 bits to FP16.
  sensitive,
  /// To FP32, since its values pass FP16's largest.
  overflows,
  /// To FP32, since even halves are too coarse.
  very_sensitive,
};

struct GuardResult {
  double budget = 0, unguarded_error = 0, error = 0;
};

struct Recipe {
  Precision precision = Precision::fp32;
  std::map<std::string, TensorRange> ranges;
  std::map<std::string, Lift> lifted;
  /// Nothing if the guard has not run.
  std::optional<GuardResult> guard;
  std::vector<std::string> unmatched;
  /// Of the first calibration batch, to report on an engine that has planned nothing yet.
  std::vector<Shape> input_shapes;
  /// For export, and never stored: no tensor is uint8 or has a zero point.
  bool signed_only = false;

  std::set<std::string> fp32_layers() const {
    std::set<std::string> names;
    for (const auto& [name, lift] : lifted) {
      if (lift != Lift::sensitive) names.insert(name);
    }
    return names;
  }

  /// Whether an engine that ignored it would compute something else.
  bool changes_layers() const { return is_eight_bit(precision) || !lifted.empty(); }
};

}  // namespace tfkiln::quantize
