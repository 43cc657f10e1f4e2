#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tfkiln/error.h"
#include "tfkiln/precision.h"
#include "tfkiln/tensor.h"

// Where an 8-bit engine's ranges come from, and the guard that keeps any reduced precision accurate.

namespace tfkiln {

/// Gives one batch of inputs for each call, and then nothing. It is read once, on the thread that builds.
/// Batches may differ in shape.
using BatchStream = std::function<std::optional<Tensors>()>;

/// The batches in order.
TFKILN_API BatchStream stream_of(std::vector<Tensors> batches);

/// How an INT8 tensor's range is chosen from the values seen. FP8 always covers them all.
enum class CalibrationMethod : std::uint8_t {
  minmax,      ///< All of them.
  entropy,     ///< The range that loses the least information.
  percentile,  ///< CalibrationOptions::percentile of their magnitudes.
};

/// "minmax".
TFKILN_API std::string_view to_string(CalibrationMethod method);
/// Throws an InputError that lists the choices.
TFKILN_API CalibrationMethod parse_calibration_method(std::string_view name);

/// The least and the greatest value that a tensor is to keep.
struct ValueRange {
  float low = 0, high = 0;

  bool operator==(const ValueRange&) const = default;
};

struct CalibrationOptions {
  /// Typical inputs, which also serve the guard. BuildOptions::inputs stand in for them, unless there is a
  /// file to read or the model has quantisation nodes.
  BatchStream batches;
  CalibrationMethod method = CalibrationMethod::minmax;
  double percentile = 99.999;
  /// If it exists it is read, in tfkiln's format or TensorRT's, in place of calibrating. Else it is written.
  std::string file;
  /// By tensor name, with or without ":0". These override every other source.
  std::map<std::string, ValueRange> ranges;
};

/// The guard compares a reduced-precision build with FP32 on its samples, and lifts the most sensitive
/// layers to a higher precision until the budget holds.
struct GuardOptions {
  bool enabled = true;
  /// The relative L2 error allowed in each output. By default 0.01 in TF32 and FP16, 0.03 in BF16, and 0.08
  /// in 8 bits.
  std::optional<double> budget;
};

/// A matrix product, convolution or attention.
struct LayerPrecision {
  /// Its TensorFlow node.
  std::string name;
  /// The tensor that it reads, as CalibrationOptions::ranges names it.
  std::string input;
  Precision precision = Precision::fp32;
  /// Why that is not the engine's precision; empty if it is.
  std::string reason;
  /// Of the input, if it has one.
  std::optional<ValueRange> range;
  double multiply_adds = 0;
  /// Whether the guard chose the precision.
  bool is_lifted = false;
};

/// What calibration and the guard have decided for an engine.
struct PrecisionReport {
  /// In the order in which they run.
  std::vector<LayerPrecision> layers;
  /// The share of the layers' multiply-adds that is done in 8 bits.
  double eight_bit_share = 0;
  /// If the guard ran: its budget, and the error before and after it lifted layers.
  std::optional<double> budget, unguarded_error, error;
  /// The names in a TensorRT calibration file that matched no tensor.
  std::vector<std::string> unmatched;
};

/// One row of `tfkiln verify`.
struct LayerError {
  std::string name;
  Precision precision = Precision::fp32;
  /// The relative L2 error of the layer's result against FP32, with all that came before it.
  double error = 0;
};

enum class CalibrationFormat : std::uint8_t {
  tfkiln,    ///< Ranges, the guard's choices and the model's fingerprint.
  tensorrt,  ///< TensorRT's text format, which holds symmetric ranges alone.
};

}  // namespace tfkiln
