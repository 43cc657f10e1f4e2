// Convolutions with too few features to fill a vector. Each tile of the input is copied into one plane for
// each channel, so that neighbouring pixels fill the lanes instead.

#include <set>

#include "base/text.h"
#include "cpu/epilogue.h"
#include "cpu/kernels.h"
#include "cpu/window.h"

namespace tfkiln::cpu {
namespace {

/// The pixels that one step of a stride passes over go to different planes, one for each phase.
struct Axis {
  Index inputs = 1, outputs = 1, size = 1, stride = 1, dilation = 1, low = 0;
  /// Those that a tap falls on, ascending.
  std::vector<Index> phases{0};

  Index shift(Index tap) const { return tap * dilation / stride; }
  Index phase(Index tap) const {
    return std::ranges::lower_bound(phases, tap * dilation % stride) - phases.begin();
  }
  /// How much longer a plane is than its outputs.
  Index reach() const { return shift(size - 1); }
  /// The position in the input of an element of a plane.
  Index source(Index position, Index phase) const { return position * stride + phase - low; }
};

Axis make_axis(const ir::Window& window, const Shape& input, const Shape& output, int from_last) {
  const auto axis = std::ssize(window.size) - 1 - from_last;
  if (axis < 0) return {};
  std::set<Index> phases;
  for (Index tap = 0; tap < window.size[axis]; ++tap)
    phases.insert(tap * window.dilation[axis] % window.stride[axis]);
  return {input[axis + 1],
          output[axis + 1],
          window.size[axis],
          window.stride[axis],
          window.dilation[axis],
          window.low[axis],
          {phases.begin(), phases.end()}};
}

/// How one image is cut into tiles, and how their planes are laid out.
struct Layout {
  Layout(const Planner& planner, const passes::Group& group)
      : channels(group.operands[0].view.extents.back()),
        features(planner.node(group.anchor).type.shape.back()) {
    const ir::Node& node = planner.node(group.anchor);
    for (int from_last = 0; Axis* axis : {&x, &y, &z})
      *axis = make_axis(window_of(node), group.operands[0].view.extents, node.type.shape, from_last++);
    planes = z.size * std::ssize(y.phases) * std::ssize(x.phases) * channels;
    constexpr Index resident_floats = 48 * 1024;
    constexpr Index max_pixels = 2048;
    const Index area = resident_floats / planes;
    const Index widest = std::max<Index>(area / (2 * y.reach() + 1) - x.reach(), 48);
    const Index columns = std::min(x.outputs, even_piece(x.outputs, std::min(widest, max_pixels), 24));
    pitch = columns + x.reach();
    const Index tallest = std::min(std::max(area / pitch - y.reach(), y.reach() + 1), max_pixels / columns);
    tiles = {y.outputs, x.outputs, even_piece(y.outputs, tallest), columns};
  }

  Index depth() const { return z.size * y.size * x.size * channels; }
  /// An odd number of cache lines, so that the planes fall into different cache sets.
  Index size_of_plane(Index rows) const { return round_up(rows * pitch, 16) | 16; }
  Index input_size() const { return size_of_plane(tiles.block_rows + y.reach()); }
  Index output_size() const { return round_up(tiles.block_rows * pitch + simd::Planes::overshoot, 16); }

  /// Rough cycles for each pixel.
  double cycles() const {
    const auto pixels = static_cast<double>(tiles.block_rows * tiles.block_columns);
    const Index lanes = std::min(tiles.block_rows * round_up(tiles.block_columns, 24),
                                 round_up(tiles.block_rows * pitch, 24));
    const double products = static_cast<double>(lanes * depth()) * (static_cast<double>(features) + 0.6) / 15;
    return (products + static_cast<double>(planes * input_size())) / pixels +
           1.5 * static_cast<double>(features);
  }

  Axis x, y, z;
  Index channels, features, planes = 0, pitch = 0;
  Tiling tiles;
};

class PlanarConv : Layout {
 public:
  PlanarConv(Planner& planner, const passes::Group& group)
      : Layout(planner, group),
        epilogue_(planner, group),
        input_(planner.use(group.operands[0].buffer)),
        filter_(planner.use(group.operands[1].buffer)),
        images_(planner.node(group.anchor).type.shape[0] * z.outputs),
        threads_(planner.threads_for(cycles() * static_cast<double>(images_ * y.outputs * x.outputs))) {
    const Index bands = ceil_div(2 * Index{threads_}, images_ * tiles.across());
    if (threads_ > 1) tiles.block_rows = std::min(tiles.block_rows, ceil_div(y.outputs, bands));
    for (Index k = 0; k < depth(); ++k) {
      const Index across = k / channels % x.size;
      const Index down = k / channels / x.size % y.size;
      const Index slab = k / channels / x.size / y.size;
      const Index phase =
          (slab * std::ssize(y.phases) + y.phase(down)) * std::ssize(x.phases) + x.phase(across);
      offsets_.push_back((phase * channels + k % channels) * input_size() + y.shift(down) * pitch +
                         x.shift(across));
    }
    // The outputs come last, so that reading past the planes stays inside.
    planner.reserve_scratch(epilogue_.scratch_bytes() +
                            (planes * input_size() + features * output_size()) * sizeof(float));
  }

  void operator()(const Frame& frame) const {
    frame.parallel(threads_, images_ * tiles.count(), [&](Index task, const Worker& worker) {
      const Index image = task / tiles.count();
      const Block tile = tiles[task % tiles.count()];
      auto* inputs = reinterpret_cast<float*>(worker.scratch + epilogue_.scratch_bytes());
      float* outputs = inputs + planes * input_size();
      copy_tile(frame.get<float>(input_), image, tile, inputs);
      simd::convolve_planes({inputs, offsets_.data(), frame.get<float>(filter_), epilogue_.finish(frame).bias,
                             outputs, output_size(), tile.rows, tile.columns, pitch, features, depth()});
      write_tile(frame, worker.scratch, (image * y.outputs + tile.row) * x.outputs + tile.column, tile,
                 outputs);
    });
  }

 private:
  void copy_tile(const float* input, Index image, const Block& tile, float* to) const {
    for (Index tap = 0; tap < z.size; ++tap) {
      const Index slab = z.source(image % z.outputs, tap * z.dilation);
      for (const Index down : y.phases) {
        for (const Index across : x.phases) {
          for (Index row = 0; row < tile.rows + y.reach(); ++row) {
            const Index line = y.source(tile.row + row, down);
            const bool is_inside = slab >= 0 && slab < z.inputs && line >= 0 && line < y.inputs;
            const Index start =
                ((image / z.outputs * z.inputs + slab) * y.inputs + line) * x.inputs * channels;
            copy_row(is_inside ? input + start : nullptr, x.source(tile.column, across), to + row * pitch);
          }
          to += channels * input_size();
        }
      }
    }
  }

  /// The pixels `first`, `first + stride`, ... of a row of the input, which is null in the padding.
  void copy_row(const float* from, Index first, float* to) const {
    const auto reaching = [&](Index pixel) {
      return std::min(ceil_div(std::max<Index>(pixel - first, 0), x.stride), pitch);
    };
    const Index begin = reaching(0);
    const Index end = from == nullptr ? begin : reaching(x.inputs);
    const Index plane = input_size();
    for (Index channel = 0; channel < channels; ++channel) {
      float* line = to + channel * plane;
      std::fill(line, line + begin, 0.0F);
      std::fill(line + end, line + pitch, 0.0F);
    }
    if (begin < end) {
      simd::transpose(from + (first + begin * x.stride) * channels, x.stride * channels,
                      {to + begin, plane, channels, end - begin});
    }
  }

  void write_tile(const Frame& frame, std::byte* scratch, Index first_pixel, const Block& tile,
                  const float* outputs) const {
    float* results = epilogue_.results(frame);
    for (Index row = 0; row < tile.rows; ++row) {
      simd::transpose(
          outputs + row * pitch, output_size(),
          {results + (first_pixel + row * x.outputs) * features, features, tile.columns, features});
    }
    const Index joined = tile.columns == x.outputs ? tile.rows : 1;
    for (Index row = 0; row < tile.rows; row += joined) {
      const Block pixels{first_pixel + row * x.outputs, 0, joined * tile.columns, features};
      simd::Finish finish = epilogue_.finish(frame).at(pixels.row, 0, features);
      finish.bias = nullptr;
      if (finish.residual != nullptr || finish.clamps())
        simd::finish_row(results + pixels.row * features, pixels.rows * features, finish);
      epilogue_.run_rest(frame, scratch, pixels);
    }
  }

  Epilogue epilogue_;
  Slot input_, filter_;
  Index images_;
  int threads_;
  std::vector<Index> offsets_;
};

}  // namespace

bool suits_planes(const Planner& planner, const passes::Group& group) {
  constexpr Index max_features = 12;
  constexpr Index max_floats = 256 * 1024;
  const ir::Node& node = planner.node(group.anchor);
  if (node.type.shape.back() > max_features || element_count(window_of(node).size) == 1) return false;
  const Layout layout(planner, group);
  const double as_product = static_cast<double>(layout.depth()) * (layout.features > 8 ? 1.2 : 0.8);
  return layout.planes * layout.input_size() <= max_floats && layout.cycles() < as_product;
}

Kernel planar_kernel(Planner& planner, const passes::Group& group) {
  const ir::Node& node = planner.node(group.anchor);
  return {text("planes {} {}", join(window_of(node).size, "x"), to_string(node.type.shape)),
          PlanarConv(planner, group)};
}

}  // namespace tfkiln::cpu
