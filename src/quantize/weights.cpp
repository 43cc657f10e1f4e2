#include "quantize/weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "base/text.h"
#include "ir/eight_bit.h"
#include "ir/evaluate.h"

namespace tfkiln::quantize {
namespace {

using Sources = std::span<const Tensor>;

/// Weights as a matrix [depth, features], whose rows take the input's steps in turn.
struct Matrix {
  explicit Matrix(Sources sources)
      : data(sources[0].values<float>().data()),
        features(sources[0].shape().back()),
        depth(sources[0].size() / features),
        channels(sources[0].shape().end()[-2]),
        input_steps(sources[1].values<float>()) {}

  const float* row(std::int64_t number) const { return data + number * features; }
  float step(std::int64_t number) const { return input_steps[number % input_steps.size()]; }

  const float* data;
  std::int64_t features, depth, channels;
  std::span<const float> input_steps;
};

/// The step at which a feature's weights are all int8 levels, if there is one.
std::optional<float> grid_step(const Matrix& matrix, std::int64_t feature, float peak) {
  constexpr float tolerance = 2e-3F;
  const auto fits = [&](float step) {
    for (std::int64_t row = 0; row < matrix.depth; ++row) {
      const float level = matrix.row(row)[feature] * matrix.step(row) / step;
      if (std::abs(level - std::rint(level)) > tolerance || level > 127.5F) return false;
    }
    return true;
  };
  // Only a negative weight can be 128 steps large, and a batch norm may have changed its sign.
  if (fits(-peak / 128)) return -peak / 128;
  for (int count = 128; count > 0; --count) {
    if (const float step = peak / static_cast<float>(count); fits(step)) return step;
  }
  return std::nullopt;
}

Tensor compute_steps(const Matrix& matrix, float largest_level, bool keeps_grid) {
  Tensor result = Tensor::zeros(DType::float32, {matrix.features});
  float* peaks = result.values<float>().data();
  for (std::int64_t row = 0; row < matrix.depth; ++row) {
    const float* weights = matrix.row(row);
    const float step = matrix.step(row);
    for (std::int64_t i = 0; i < matrix.features; ++i) {
      // A NaN stays, and reaches the results through the step.
      const float magnitude = std::abs(weights[i] * step);
      peaks[i] = magnitude > peaks[i] || std::isnan(magnitude) ? magnitude : peaks[i];
    }
  }
  constexpr float least_peak = 1e-33F;
  for (std::int64_t i = 0; i < matrix.features; ++i) {
    const float peak = std::max(peaks[i], least_peak);
    peaks[i] = (keeps_grid ? grid_step(matrix, i, peak) : std::nullopt).value_or(peak / largest_level);
  }
  return result;
}

/// Rounds again the few taps of each window that were nearest to a tie, until its rounding errors add up to
/// less than half a level. Neighbouring pixels are alike, so that their sum is most of what reaches the
/// result. `wanted` and `levels` are [taps, features].
void balance_windows(const Tensor& wanted, const Tensor& levels) {
  const std::int64_t features = wanted.shape()[1];
  const std::span exact = wanted.values<const float>();
  const std::span rounded = levels.values<std::int8_t>();
  const auto excess = [&](std::int64_t at) { return static_cast<float>(rounded[at]) - exact[at]; };
  std::vector<float> totals(features);
  for (std::int64_t first = 0; first < wanted.size(); first += features) {
    for (std::int64_t i = 0; i < features; ++i) totals[i] += excess(first + i);
  }
  for (std::int64_t feature = 0; feature < features; ++feature) {
    const int sign = totals[feature] > 0 ? 1 : -1;
    const float total = std::abs(totals[feature]);
    // Weights that are not finite, or beyond the levels, are left as they are.
    const bool is_mendable = total < static_cast<float>(wanted.shape()[0]);
    for (int flips = is_mendable ? static_cast<int>(std::ceil(total - 0.5F)) : 0; flips > 0; --flips) {
      std::int64_t worst = feature;
      float most = 0;
      for (std::int64_t at = feature; at < wanted.size(); at += features) {
        const float amount = static_cast<float>(sign) * excess(at);
        worst = amount > most ? at : worst;
        most = std::max(amount, most);
      }
      rounded[worst] = static_cast<std::int8_t>(std::clamp(rounded[worst] - sign, -128, 127));
    }
  }
}

/// One channel at a time.
Tensor compute_levels(const Matrix& matrix, std::span<const float> steps, DType dtype) {
  Tensor result(dtype, {matrix.depth, matrix.features});
  const std::int64_t taps = matrix.depth / matrix.channels;
  const Tensor wanted(DType::float32, {taps, matrix.features});
  for (std::int64_t channel = 0; channel < matrix.channels; ++channel) {
    const float step = matrix.step(channel);
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const float* weights = matrix.row(tap * matrix.channels + channel);
      float* scaled = &wanted.values<float>()[tap * matrix.features];
      for (std::int64_t i = 0; i < matrix.features; ++i) scaled[i] = weights[i] * step / steps[i];
    }
    const Tensor levels = ir::quantize(wanted, dtype);
    if (taps > 1 && dtype == DType::int8) balance_windows(wanted, levels);
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      std::memcpy(&result.values<std::byte>()[(tap * matrix.channels + channel) * matrix.features],
                  &levels.values<std::byte>()[tap * matrix.features], matrix.features);
    }
  }
  return result;
}

/// After the Matrix's sources come the steps, the levels and the means.
Tensor compute_loss(Sources sources) {
  const Matrix matrix(sources);
  const float* steps = sources[2].values<float>().data();
  const Tensor levels = ir::cast(sources[3], DType::float32);
  Tensor result = Tensor::zeros(DType::float32, {matrix.features});
  float* losses = result.values<float>().data();
  for (std::int64_t row = 0; row < matrix.depth; ++row) {
    const float* weights = matrix.row(row);
    const float* rounded = &levels.values<float>()[row * matrix.features];
    const float step = matrix.step(row), mean = sources[4].values<float>()[row % matrix.channels] / step;
    for (std::int64_t i = 0; i < matrix.features; ++i)
      losses[i] += mean * (weights[i] * step - rounded[i] * steps[i]);
  }
  return result;
}

Tensor compute_sums(Sources sources) {
  const std::int64_t features = sources[0].shape().back();
  // Exact, since no sum passes 2^23.
  Tensor result = Tensor::zeros(DType::float32, {features});
  float* sums = result.values<float>().data();
  for (std::span rows = sources[0].values<std::int8_t>(); !rows.empty(); rows = rows.subspan(features)) {
    for (std::int64_t i = 0; i < features; ++i) sums[i] += static_cast<float>(rows[i]);
  }
  return result;
}

ir::Type feature_vector(const ir::Constant& weights) {
  return {DType::float32, {weights.type().shape.back()}};
}

}  // namespace

Weights::Weights(ir::Constant floats, const Coding& input, bool keeps_grid)
    : floats_(std::move(floats)),
      input_steps_(vector_of(input.steps)),
      dtype_(input.dtype == DType::float8 ? DType::float8 : DType::int8),
      keeps_grid_(keeps_grid) {}

ir::Constant Weights::finest_steps() const {
  const float largest = dtype_ == DType::float8 ? ir::largest_float8 : 127;
  return ir::Constant::derive(feature_vector(floats_),
                              text("steps for {} levels, grid {}", largest, keeps_grid_),
                              {floats_, input_steps_}, [largest, grid = keeps_grid_](Sources sources) {
                                return compute_steps(Matrix(sources), largest, grid);
                              });
}

ir::Constant Weights::levels(const ir::Constant& steps) const {
  return ir::Constant::derive({dtype_, floats_.type().shape}, "balanced levels",
                              {floats_, input_steps_, steps}, [dtype = dtype_](Sources sources) {
                                return compute_levels(Matrix(sources), sources[2].values<float>(), dtype);
                              });
}

ir::Constant Weights::rounding_loss(const ir::Constant& steps, std::span<const float> means) const {
  return ir::Constant::derive(feature_vector(floats_), "rounding loss",
                              {floats_, input_steps_, steps, levels(steps), ir::Constant(vector_of(means))},
                              compute_loss);
}

ir::Constant feature_sums(const ir::Constant& levels) {
  return ir::Constant::derive(feature_vector(levels), "feature sums", {levels}, compute_sums);
}

Tensor vector_of(std::span<const float> values) {
  return Tensor::copy_of(DType::float32, {std::ssize(values)}, values.data());
}

}  // namespace tfkiln::quantize
