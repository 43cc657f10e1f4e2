#include "runtime/samples.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <random>
#include <set>
#include <utility>

namespace tfkiln::runtime {
namespace {

using Accepts = std::function<bool(const InputTypes&)>;
using Sizes = std::vector<std::int64_t>;

constexpr std::size_t most_tuned = 16, most_samples = 160;

struct Place {
  std::size_t input, axis;
};

/// Axes that move together.
struct Dimension {
  std::vector<Place> places;
  std::int64_t low = 0, high = 0, step = 1;

  std::int64_t count() const { return (high - low) / step + 1; }
  /// The nearest size that is a whole number of steps from `low`.
  std::int64_t nearest(std::int64_t size) const {
    return low + std::clamp<std::int64_t>((size - low + step / 2) / step, 0, count() - 1) * step;
  }
  /// Geometrically, from `low` at 0 to `high` at 1.
  std::int64_t at(double fraction) const {
    const double least = std::max<double>(low, 1);
    return nearest(std::llround(least * std::pow(high / least, fraction)));
  }
};

InputTypes with_size(InputTypes types, const std::vector<Place>& places, std::int64_t size) {
  for (const auto [input, axis] : places) types[input].shape[axis] = size;
  return types;
}

/// Cuts off each part of the dimension that the model lets move on its own. Parts are told apart by `key`.
void split(const Dimension& whole, std::size_t Place::* key, const Profile& range, const Accepts& accepts,
           std::vector<Dimension>& found) {
  std::map<std::size_t, std::vector<Place>> parts;
  for (const Place place : whole.places) parts[place.*key].push_back(place);
  // A size of 1 could pass by broadcasting.
  const std::int64_t trial = std::max<std::int64_t>(whole.low, 2);
  Dimension rest{.low = whole.low, .high = whole.high};
  for (auto& [position, places] : parts) {
    if (parts.size() > 1 && trial < whole.high && accepts(with_size(range.high, places, trial))) {
      found.push_back({std::move(places), whole.low, whole.high});
    } else {
      rest.places.insert(rest.places.end(), places.begin(), places.end());
    }
  }
  if (!rest.places.empty()) found.push_back(std::move(rest));
}

/// A model that halves and doubles an image, or cuts it into patches, takes only every so many sizes.
std::int64_t find_step(const Dimension& dimension, const Profile& range, const Accepts& accepts) {
  constexpr std::int64_t longest = 64;
  const auto accepts_size = [&](std::int64_t size) {
    return size < dimension.low || accepts(with_size(range.high, dimension.places, size));
  };
  for (std::int64_t step = 1; step <= std::min(longest, dimension.high - dimension.low); ++step) {
    if ((dimension.high - dimension.low) % step == 0 && accepts_size(dimension.high - step) &&
        accepts_size(dimension.high - 2 * step)) {
      return step;
    }
  }
  return 1;
}

std::vector<Dimension> find_dimensions(const Profile& range, const Accepts& accepts) {
  std::map<std::pair<std::int64_t, std::int64_t>, std::vector<Place>> by_ends;
  for (std::size_t input = 0; input < range.low.size(); ++input) {
    const Shape &low = range.low[input].shape, &high = range.high[input].shape;
    for (std::size_t axis = 0; axis < low.size(); ++axis) {
      if (low[axis] < high[axis]) by_ends[{low[axis], high[axis]}].push_back({input, axis});
    }
  }
  std::vector<Dimension> by_axis, dimensions;
  for (const auto& [ends, places] : by_ends)
    split({places, ends.first, ends.second}, &Place::axis, range, accepts, by_axis);
  for (const Dimension& dimension : by_axis) split(dimension, &Place::input, range, accepts, dimensions);
  for (Dimension& dimension : dimensions) dimension.step = find_step(dimension, range, accepts);
  return dimensions;
}

std::int64_t next_prime(std::int64_t number) {
  for (std::int64_t divisor = 2; divisor * divisor <= number; ++divisor) {
    if (number % divisor != 0) continue;
    ++number;
    divisor = 1;
  }
  return number;
}

/// The sizes at which kernels tend to differ, shuffled.
Sizes odd_sizes(const Dimension& dimension, std::mt19937& random) {
  // Among this many sizes in a row, each of five halvings is odd and even in every combination.
  constexpr std::int64_t period = 32;
  std::set<std::int64_t> sizes;
  const auto add = [&](std::int64_t size) { sizes.insert(dimension.nearest(size)); };
  for (std::int64_t i = 0; i < 4; ++i) {
    add(dimension.low + i * dimension.step);
    add(dimension.high - i * dimension.step);
  }
  for (std::int64_t power = 4; power <= dimension.high; power *= 2) {
    for (const std::int64_t size : {power - 1, power, power + 1, power / 2 * 3}) add(size);
  }
  for (std::int64_t i = 0; i < period; ++i) {
    const std::int64_t evenly = dimension.low + (dimension.high - dimension.low) * (i * 13 % period) / period;
    add(evenly / period * period + i);
    const std::int64_t size = dimension.at(static_cast<double>(i) / period);
    add(i % 4 == 0 ? size / 64 * 64 : i % 2 == 0 ? size / 8 * 8 : next_prime(size));
  }
  // The standard's own shuffle differs from library to library.
  Sizes shuffled(sizes.begin(), sizes.end());
  for (std::size_t i = shuffled.size(); i > 1; --i) std::swap(shuffled[i - 1], shuffled[random() % i]);
  return shuffled;
}

class Sampler {
 public:
  Sampler(const Profile& range, const Accepts& accepts)
      : range_(range), accepts_(accepts), dimensions_(find_dimensions(range, accepts)) {}

  Samples run() && {
    add_tuned();
    samples_.tuned = samples_.types.size();
    if (samples_.tuned == 0) return {};
    if (!add_all()) add_probes();
    return std::move(samples_);
  }

 private:
  template <class SizeOf>
  Sizes point(const SizeOf& size_of) const {
    Sizes sizes;
    for (std::size_t i = 0; i < dimensions_.size(); ++i) sizes.push_back(size_of(dimensions_[i], i));
    return sizes;
  }

  /// One dimension at a fraction of its own, and the others at another.
  Sizes point(std::size_t chosen, double its_fraction, double others_fraction) const {
    return point([&](const Dimension& d, std::size_t i) {
      return d.at(i == chosen ? its_fraction : others_fraction);
    });
  }

  void add(const Sizes& sizes, bool is_tuned = false) {
    if (samples_.types.size() >= (is_tuned ? most_tuned : most_samples) || !seen_.insert(sizes).second)
      return;
    InputTypes types = range_.high;
    for (std::size_t i = 0; i < sizes.size(); ++i)
      types = with_size(std::move(types), dimensions_[i].places, sizes[i]);
    if (!is_tuned || accepts_(types)) samples_.types.push_back(std::move(types));
  }

  void add_tuned() {
    add(point([](const Dimension& d, std::size_t) { return d.high; }), true);
    add(point([](const Dimension& d, std::size_t) { return d.low; }), true);
    add(point(0, 0, 1), true);
    add(point(0, 1, 0), true);
    // Most of a range lies in its upper half, of which a geometric spread has few.
    for (const std::int64_t quarters : {2, 3})
      add(point([&](const Dimension& d, std::size_t) {
            return d.nearest(d.low + (d.high - d.low) * quarters / 4);
          }),
          true);
    // A lattice, in which each dimension takes each of its ten levels once.
    constexpr std::size_t modulus = 11;
    constexpr std::array<std::size_t, 5> strides{1, 4, 3, 7, 2};
    for (std::size_t k = 1; k < modulus; ++k) {
      add(point([&](const Dimension& d, std::size_t i) {
            return d.at(static_cast<double>(k * strides[i % strides.size()] % modulus) / modulus);
          }),
          true);
    }
  }

  /// If the range is small enough.
  bool add_all() {
    std::int64_t total = 1;
    for (const Dimension& dimension : dimensions_) {
      if (std::cmp_greater(dimension.count(), most_samples / total)) return false;
      total *= dimension.count();
    }
    for (std::int64_t number = 0; number < total; ++number) {
      std::int64_t digits = number;
      add(point([&](const Dimension& d, std::size_t) {
        return d.low + std::exchange(digits, digits / d.count()) % d.count() * d.step;
      }));
    }
    return true;
  }

  void add_probes() {
    constexpr std::size_t most_with_ends = 4;
    for (std::size_t i = 0; i < std::min(dimensions_.size(), most_with_ends); ++i) {
      for (const double others : {0.0, 0.3, 0.7, 1.0}) {
        add(point(i, 0, others));
        add(point(i, 1, others));
      }
    }
    std::mt19937 random;
    std::vector<Sizes> choices;
    for (const Dimension& dimension : dimensions_) choices.push_back(odd_sizes(dimension, random));
    for (std::size_t k = 0; k < 2 * most_samples; ++k) {
      const Sizes sizes = point([&](const Dimension&, std::size_t i) {
        return choices[i][(k + k / choices[i].size() * i) % choices[i].size()];
      });
      add(sizes);
      if (k % 4 != 0) continue;
      // The same, with every dimension that can be as large as one of them.
      const std::int64_t shared = sizes[k / 4 % sizes.size()];
      add(point([&](const Dimension& d, std::size_t i) {
        return d.nearest(shared) == shared ? shared : sizes[i];
      }));
    }
  }

  const Profile& range_;
  const Accepts& accepts_;
  std::vector<Dimension> dimensions_;
  std::set<Sizes> seen_;
  Samples samples_;
};

}  // namespace

Samples sample_range(const Profile& range, const Accepts& accepts) { return Sampler(range, accepts).run(); }

}  // namespace tfkiln::runtime
