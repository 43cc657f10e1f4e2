#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <vector>

#include "quantize/recipe.h"

namespace tfkiln::quantize {

/// The least and the greatest element of a float32 tensor, with zero between them. Both are NaN if an element
/// is.
ValueRange extremes_of(const Tensor& tensor);

/// What calibration keeps of all the values that one tensor takes. Its size does not depend on their number.
class Statistics {
 public:
  Statistics(CalibrationMethod method, double percentile) : method_(method), percentile_(percentile) {}

  /// Returns false, and ignores the tensor, if it holds a NaN or an infinity.
  bool add(const Tensor& tensor);
  TensorRange range() const;

 private:
  /// Magnitudes are counted by their exponent and their first bits, so that no range has to be known first.
  static constexpr int mantissa_bits = 7;
  using Octave = std::array<std::uint64_t, 1U << mantissa_bits>;

  struct Bin {
    double low, high, count;
  };

  void track_channels(const Tensor& tensor);
  void count(const Tensor& tensor);
  /// In rising order, without zero.
  std::vector<Bin> bins() const;
  double percentile_threshold() const;
  double entropy_threshold(double peak) const;

  CalibrationMethod method_;
  double percentile_;
  ValueRange seen_;
  std::vector<float> channel_peaks_;
  std::vector<double> channel_sums_;
  std::int64_t rows_ = 0;
  bool channels_vary_ = false;
  std::map<int, Octave> octaves_;
};

}  // namespace tfkiln::quantize
