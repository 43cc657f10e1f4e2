// Resizing images. Coordinates are computed in float32, step by step as TensorFlow computes
// them.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "lower/ops/nn.h"

namespace tfkiln::lower {
namespace {

/// How the positions along one axis of the result lie over those of the source.
struct Grid {
  std::int64_t from = 0, to = 0;
  bool aligns_corners = false, centres_pixels = false;

  float scale() const {
    const std::int64_t inset = aligns_corners && to > 1 ? 1 : 0;
    return static_cast<float>(from - inset) / static_cast<float>(to - inset);
  }
  float source(std::int64_t i) const {
    return centres_pixels ? (static_cast<float>(i) + 0.5F) * scale() - 0.5F : static_cast<float>(i) * scale();
  }
  std::int64_t clamped(float position) const {
    return std::clamp<std::int64_t>(static_cast<std::int64_t>(position), 0, from - 1);
  }
};

using Resize = Value (*)(Value x, int axis, const Grid& grid);

/// Whole rows blend faster than the pixels within them, so the height changes while the image has few rows.
std::array<int, 2> axis_order(Value x, const Shape& size) {
  return size[0] < x.extent(1) ? std::array{1, 2} : std::array{2, 1};
}

/// Pixels of fewer channels than a vector has lanes are addressed and weighted channel by channel.
bool is_narrow(Value x, int axis) { return axis == 2 && x.extent(3) < 8; }

Value take(Value x, int axis, const Axes& sources) {
  if (!is_narrow(x, axis)) return gather(x, axis, x.builder().integers(sources, DType::int32));
  const std::int64_t channels = x.extent(3);
  Axes elements;
  for (const std::int64_t source : sources) {
    for (std::int64_t channel = 0; channel < channels; ++channel)
      elements.push_back(source * channels + channel);
  }
  const Value taken = gather(as_matrix(x, 2), 1, x.builder().integers(elements, DType::int32));
  return reshape(taken, {x.extent(0), x.extent(1), std::ssize(sources), channels});
}

/// One number for each position of the result along the axis.
Value factors(Value x, int axis, const std::vector<double>& numbers) {
  const Value line = along(x.builder().reals(numbers, x.dtype()), axis, x.rank());
  if (!is_narrow(x, axis)) return line;
  return x.builder().constant(broadcast(line, {1, 1, line.size(), x.extent(3)}).tensor());
}

Value resized(const Context& c, Value x, Resize resize, bool aligns_corners) {
  const Shape size = image_size(c, 1);
  const bool centres_pixels = c.flag("half_pixel_centers");
  require(!aligns_corners || !centres_pixels, "align_corners and half_pixel_centers exclude each other");
  for (const int axis : axis_order(x, size)) {
    const Grid grid{x.extent(axis), size[axis - 1], aligns_corners, centres_pixels};
    if (grid.from != grid.to) x = resize(x, axis, grid);
  }
  return x;
}

template <Resize Method>
void interpolate(Context& c) {
  c.give(resized(c, cast(c[0], DType::float32), Method, c.flag("align_corners")));
}

Value nearest(Value x, int axis, const Grid& grid) {
  Axes sources;
  const std::int64_t copies = grid.to / grid.from;
  bool only_repeats = grid.to % grid.from == 0;
  for (std::int64_t i = 0; i < grid.to; ++i) {
    const float position = (static_cast<float>(i) + (grid.centres_pixels ? 0.5F : 0)) * grid.scale();
    sources.push_back(grid.clamped(grid.aligns_corners ? std::round(position) : std::floor(position)));
    only_repeats = only_repeats && sources.back() == i / copies;
  }
  if (!only_repeats || is_narrow(x, axis)) return take(x, axis, sources);
  const Value repeated =
      broadcast(insert_axis(x, axis + 1), joined({extents(x, 0, axis + 1), {copies}, extents(x, axis + 1)}));
  return reshape(repeated, joined({extents(x, 0, axis), {grid.to}, extents(x, axis + 1)}));
}

Value linear(Value x, int axis, const Grid& grid) {
  Axes lows;
  Axes highs;
  std::vector<double> fractions;
  for (std::int64_t i = 0; i < grid.to; ++i) {
    const float position = grid.source(i);
    lows.push_back(grid.clamped(std::floor(position)));
    highs.push_back(grid.clamped(std::ceil(position)));
    fractions.push_back(position - std::floor(position));
  }
  return lerp(take(x, axis, lows), take(x, axis, highs), factors(x, axis, fractions));
}

struct Tap {
  std::int64_t source = -1;
  double weight = 0;
};
using Taps = std::vector<Tap>;

void normalise(Taps& taps) {
  double total = 0;
  for (const Tap& tap : taps) total += tap.weight;
  for (Tap& tap : taps) tap.weight = total == 0 ? 0 : tap.weight / total;
}

/// The sources and the weights of `count` taps from `first`, position by position.
std::pair<Axes, std::vector<double>> some_taps(const std::vector<Taps>& positions, std::size_t first,
                                               std::size_t count) {
  std::pair<Axes, std::vector<double>> columns;
  for (const Taps& taps : positions) {
    for (std::size_t i = first; i < first + count; ++i) {
      const Tap tap = i < taps.size() ? taps[i] : Tap{};
      columns.first.push_back(tap.source);
      columns.second.push_back(tap.weight);
    }
  }
  return columns;
}

/// Each position of the result is the weighted sum of its taps.
Value resample(Value x, int axis, const std::vector<Taps>& positions) {
  constexpr std::int64_t most_unrolled = 16;
  const auto width = std::max<std::int64_t>(std::ssize(std::ranges::max(positions, {}, &Taps::size)), 1);
  if (width > most_unrolled) {
    const auto [sources, weights] = some_taps(positions, 0, width);
    const Value index = reshape(x.builder().integers(sources, DType::int32), {std::ssize(positions), width});
    const Value factor = reshape(x.builder().reals(weights, x.dtype()),
                                 joined({index.shape(), Shape(x.rank() - axis - 1, 1)}));
    return drop_axes(sum(gather(x, axis, index) * factor, {axis + 1}), {axis + 1});
  }
  Value total;
  for (std::int64_t tap = 0; tap < width; ++tap) {
    const auto [sources, weights] = some_taps(positions, tap, 1);
    const Value term = take(x, axis, sources) * factors(x, axis, weights);
    total = total ? total + term : term;
  }
  return total;
}

/// Keys's cubic kernel, of a distance.
double cubic_kernel(double x, double a) {
  return x >= 2 ? 0 : x > 1 ? ((a * x - 5 * a) * x + 8 * a) * x - 4 * a : ((a + 2) * x - (a + 3)) * x * x + 1;
}

Value cubic(Value x, int axis, const Grid& grid) {
  // TensorFlow looks the weights up in a table with this many steps to a pixel.
  constexpr float steps = 1024;
  std::vector<Taps> positions(grid.to);
  for (std::int64_t i = 0; i < grid.to; ++i) {
    const float base = std::floor(grid.source(i));
    const float fraction = std::rint((grid.source(i) - base) * steps) / steps;
    for (const float offset : {-1.F, 0.F, 1.F, 2.F}) {
      const std::int64_t source = grid.clamped(base + offset);
      if (grid.centres_pixels && static_cast<float>(source) != base + offset) continue;
      positions[i].push_back(
          {source, cubic_kernel(std::abs(offset - fraction), grid.centres_pixels ? -0.5 : -0.75)});
    }
    normalise(positions[i]);
  }
  return resample(x, axis, positions);
}

Value area(Value x, int axis, const Grid& grid) {
  std::vector<Taps> positions(grid.to);
  for (std::int64_t i = 0; i < grid.to; ++i) {
    const float begin = grid.source(i);
    const float end = grid.source(i + 1);
    for (auto pixel = static_cast<std::int64_t>(begin); static_cast<float>(pixel) < end; ++pixel) {
      const auto edge = static_cast<float>(pixel);
      positions[i].push_back(
          {grid.clamped(edge), (std::min(edge + 1, end) - std::max(edge, begin)) / grid.scale()});
    }
  }
  return resample(x, axis, positions);
}

struct Kernel {
  float radius;
  double (*weight)(double distance);
};

template <int Radius>
double lanczos(double x) {
  const double turn = std::numbers::pi * x;
  return x > Radius ? 0 : x <= 1e-3 ? 1 : Radius * std::sin(turn) * std::sin(turn / Radius) / (turn * turn);
}

double mitchell(double x) {
  return x >= 2   ? 0
         : x >= 1 ? ((-7.0 / 18 * x + 2) * x - 10.0 / 3) * x + 16.0 / 9
                  : (7.0 / 6 * x - 2) * x * x + 8.0 / 9;
}

Kernel sampling_kernel(const Context& c) {
  constexpr auto kernels = std::to_array<Kernel>({
      {1, lanczos<1>},
      {3, lanczos<3>},
      {5, lanczos<5>},
      {1.5, [](double x) { return x >= 1.5 ? 0 : std::exp(-2 * x * x); }},
      {1, [](double x) { return x < 0.5    ? 1
                                : x == 0.5 ? 0.5
                                           : 0; }},
      {1, [](double x) { return std::max(1 - x, 0.0); }},
      {2, [](double x) { return cubic_kernel(x, -0.5); }},
      {2, mitchell},
  });
  return kernels.at(choice(
      c, "kernel_type",
      {"lanczos1", "lanczos3", "lanczos5", "gaussian", "box", "triangle", "keyscubic", "mitchellcubic"}));
}

void scale_and_translate(Context& c) {
  const Shape size = image_size(c, 1);
  const Kernel kernel = sampling_kernel(c);
  const auto entry = [&](int position, int axis) {
    return c.stage()
        .known(cast(element_at(c.ranked(position, 1), 0, axis - 1), DType::float32))
        .values<float>()
        .front();
  };
  Value x = cast(c[0], DType::float32);
  for (const int axis : axis_order(x, size)) {
    const float step = 1 / entry(2, axis);
    const float origin = -step * entry(3, axis);
    require(step > 0 && std::isfinite(origin), "the scale must be positive, and the translation finite");
    const float spread = c.flag("antialias") ? std::max(step, 1.F) : 1;
    const auto last = static_cast<float>(x.extent(axis) - 1);
    const auto inside = [&](float position) {
      return static_cast<std::int64_t>(std::clamp(position, 0.F, last));
    };
    std::vector<Taps> positions(size[axis - 1]);
    for (std::size_t i = 0; i < positions.size(); ++i) {
      const float centre = (static_cast<float>(i) + 0.5F) * step + origin;
      if (centre < 0 || centre > last + 1) continue;
      const std::int64_t end = inside(std::floor(centre + kernel.radius * spread - 0.5F));
      for (std::int64_t pixel = inside(std::ceil(centre - kernel.radius * spread - 0.5F)); pixel <= end;
           ++pixel) {
        positions[i].push_back(
            {pixel, kernel.weight(std::abs((static_cast<float>(pixel) + 0.5F - centre) * (1 / spread)))});
      }
      normalise(positions[i]);
    }
    x = resample(x, axis, positions);
  }
  c.give(x);
}

/// The last two operands are the padding and the filter.
void pad_and_convolve(Context& c) {
  Value x = c.ranked(0, 4);
  if (c.count() == 4) x = resized(c, x, linear, c.flag("resize_align_corners"));
  const auto [low, high] = padding_operand(c, c.count() - 2, 4);
  c.give(convolve(c, mirror_pad(x, low, high, choice(c, "mode", {"REFLECT", "SYMMETRIC"}) == 1),
                  c.ranked(c.count() - 1, 4)));
}

using namespace dtypes;
constexpr std::string_view resize_operands = "images, size:constant";
constexpr std::string_view corner_origin = "align_corners=false half_pixel_centers=false";
constexpr std::string_view fused_defaults =
    "resize_align_corners=false half_pixel_centers=false data_format=NHWC dilations=";

constexpr auto ops = std::to_array<Op>({
    {"FusedPadConv2D", "input, paddings:constant, filter:either", floats, pad_and_convolve, fused_defaults},
    {"FusedResizeAndPadConv2D", "input, size:constant, paddings:constant, filter:either", floats,
     pad_and_convolve, fused_defaults},
    {"ResizeArea", resize_operands, reals, interpolate<area>, corner_origin},
    {"ResizeBicubic", resize_operands, reals, interpolate<cubic>, corner_origin},
    {"ResizeBilinear", resize_operands, reals, interpolate<linear>, corner_origin},
    {"ResizeNearestNeighbor", resize_operands, reals,
     [](Context& c) { c.give(resized(c, c[0], nearest, c.flag("align_corners"))); }, corner_origin},
    {"ScaleAndTranslate", "images, size:constant, scale:constant, translation:constant", reals,
     scale_and_translate, "kernel_type=lanczos3 antialias=true"},
});

}  // namespace

Shape image_size(const Context& c, int position) {
  Shape size = shape_operand(c, position);
  // Beyond this, float32 no longer tells one position from the next.
  constexpr std::int64_t largest = 1 << 24;
  const auto is_valid = [](std::int64_t extent) { return extent > 0 && extent <= largest; };
  if (size.size() != 2 || !std::ranges::all_of(size, is_valid))
    c.reject(position,
             text("must be a positive height and width up to {}, not {}", largest, to_string(size)));
  require(element_count(size) <= std::int64_t{1} << 32, "an image of {} has too many pixels",
          to_string(size));
  require(c.ranked(0, 4).extent(1) > 0 && c[0].extent(2) > 0, "the image is empty");
  return size;
}

Family resize_ops() { return ops; }

}  // namespace tfkiln::lower
