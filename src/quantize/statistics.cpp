#include "quantize/statistics.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

namespace tfkiln::quantize {
namespace {

constexpr std::uint32_t magnitude_mask = 0x7fffffff;

/// The Kullback-Leibler divergence of what `levels` levels over the first `kept` bins can express, from the
/// values clipped to those bins.
double divergence(std::span<const double> histogram, std::size_t kept, std::size_t levels) {
  const double clipped = std::accumulate(histogram.begin() + kept, histogram.end(), 0.0);
  const auto wanted = [&](std::size_t bin) { return histogram[bin] + (bin + 1 == kept ? clipped : 0); };
  double sum = 0;
  for (std::size_t level = 0; level < levels; ++level) {
    const std::size_t first = level * kept / levels, end = (level + 1) * kept / levels;
    double count = 0, occupied = 0;
    for (std::size_t bin = first; bin < end; ++bin) {
      count += histogram[bin];
      occupied += wanted(bin) > 0 ? 1 : 0;
    }
    constexpr double next_to_nothing = 1e-3;
    for (std::size_t bin = first; bin < end; ++bin) {
      if (wanted(bin) > 0)
        sum += wanted(bin) * std::log(wanted(bin) / std::max(count / occupied, next_to_nothing));
    }
  }
  return sum;
}

}  // namespace

ValueRange extremes_of(const Tensor& tensor) {
  // As integers, so that the loop vectorises: positive floats order as signed ones, negative as unsigned.
  std::int32_t most_positive = 0;
  std::uint32_t most_negative = ~magnitude_mask;
  for (const float value : tensor.values<float>()) {
    most_positive = std::max(most_positive, std::bit_cast<std::int32_t>(value));
    most_negative = std::max(most_negative, std::bit_cast<std::uint32_t>(value));
  }
  const ValueRange range{std::bit_cast<float>(most_negative) + 0.0F, std::bit_cast<float>(most_positive)};
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  return std::isnan(range.low) || std::isnan(range.high) ? ValueRange{nan, nan} : range;
}

bool Statistics::add(const Tensor& tensor) {
  const ValueRange extremes = extremes_of(tensor);
  if (!std::isfinite(extremes.low) || !std::isfinite(extremes.high)) return false;
  seen_ = {std::min(seen_.low, extremes.low), std::max(seen_.high, extremes.high)};
  track_channels(tensor);
  if (method_ != CalibrationMethod::minmax) count(tensor);
  return true;
}

void Statistics::track_channels(const Tensor& tensor) {
  const auto channels = static_cast<std::size_t>(tensor.shape().back());
  channels_vary_ = channels_vary_ || (!channel_peaks_.empty() && channel_peaks_.size() != channels);
  channel_peaks_.resize(channels_vary_ ? 0 : channels);
  channel_sums_.resize(channel_peaks_.size());
  if (channel_peaks_.empty()) return;
  rows_ += tensor.size() / tensor.shape().back();
  double* sums = channel_sums_.data();
  float* peaks = channel_peaks_.data();
  for (std::span rows = tensor.values<float>(); !rows.empty(); rows = rows.subspan(channels)) {
    for (std::size_t i = 0; i < channels; ++i) {
      peaks[i] = std::max(std::abs(rows[i]), peaks[i]);
      sums[i] += rows[i];
    }
  }
}

void Statistics::count(const Tensor& tensor) {
  constexpr int shift = 23 - mantissa_bits;
  std::vector<std::uint64_t> counts((magnitude_mask >> shift) + 1);
  for (const float value : tensor.values<float>())
    ++counts[(std::bit_cast<std::uint32_t>(value) & magnitude_mask) >> shift];
  constexpr std::size_t octave = std::tuple_size_v<Octave>;
  for (std::size_t bin = octave; bin < counts.size(); ++bin) {
    if (counts[bin] > 0) octaves_[static_cast<int>(bin / octave) - 127][bin % octave] += counts[bin];
  }
}

std::vector<Statistics::Bin> Statistics::bins() const {
  std::vector<Bin> all;
  for (const auto& [exponent, counts] : octaves_) {
    const auto edge = [&](std::size_t i) { return std::ldexp(counts.size() + i, exponent - mantissa_bits); };
    for (std::size_t i = 0; i < counts.size(); ++i) {
      if (counts[i] > 0) all.push_back({edge(i), edge(i + 1), static_cast<double>(counts[i])});
    }
  }
  return all;
}

double Statistics::percentile_threshold() const {
  const std::vector<Bin> all = bins();
  double wanted = 0;
  for (const Bin& bin : all) wanted += bin.count;
  wanted *= percentile_ / 100;
  for (const Bin& bin : all) {
    if (wanted <= bin.count) return bin.high;
    wanted -= bin.count;
  }
  return std::numeric_limits<float>::max();
}

double Statistics::entropy_threshold(double peak) const {
  constexpr std::size_t size = 2048, stride = 8;
  std::vector<double> histogram(size);
  const double per_unit = size / peak;
  for (const Bin& bin : bins()) {
    const double low = bin.low * per_unit, high = bin.high * per_unit;
    for (auto at = static_cast<std::size_t>(low); static_cast<double>(at) < high; ++at) {
      const double overlap = std::min<double>(high, at + 1) - std::max<double>(low, at);
      histogram[std::min(at, size - 1)] += bin.count * overlap / (high - low);
    }
  }
  // What rounds to zero at any threshold has no say in it.
  histogram[0] = histogram[1];
  const std::size_t levels = seen_.low < 0 ? 128 : 256;
  std::size_t best = size;
  double least = divergence(histogram, size, levels);
  for (std::size_t kept = size - stride; kept >= levels; kept -= stride) {
    if (const double loss = divergence(histogram, kept, levels); loss < least) {
      best = kept;
      least = loss;
    }
  }
  return static_cast<double>(best) / per_unit;
}

TensorRange Statistics::range() const {
  const float peak = std::max(-seen_.low, seen_.high);
  const auto limit = static_cast<float>(method_ == CalibrationMethod::minmax || peak == 0 ? peak
                                        : method_ == CalibrationMethod::entropy ? entropy_threshold(peak)
                                                                                : percentile_threshold());
  TensorRange range{{std::max(seen_.low, -limit) + 0.0F, std::min(seen_.high, limit)}};
  // From fewer values, a channel's own figures would suit the samples and nothing else.
  constexpr std::int64_t least_rows = 64;
  if (rows_ < least_rows) return range;
  range.channel_peaks = channel_peaks_;
  for (const double sum : channel_sums_)
    range.channel_means.push_back(static_cast<float>(sum / static_cast<double>(rows_)));
  return range;
}

}  // namespace tfkiln::quantize
