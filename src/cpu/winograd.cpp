// 3x3 convolutions by Winograd's minimal filtering: a 4x4 tile of the output costs 36 products of channels by
// features instead of 144. The filter is transformed as it is used, since that form is four times as large.

#include <cmath>

#include "base/text.h"
#include "cpu/epilogue.h"
#include "cpu/kernels.h"
#include "cpu/panels.h"
#include "cpu/window.h"

namespace tfkiln::cpu {
namespace {

constexpr Index side = simd::winograd_side;
constexpr Index points = simd::winograd_points;
constexpr Index taps = 9;

Shape tile_grid(const Shape& output) {
  return {output[0], ceil_div(output[1], side), ceil_div(output[2], side), 1};
}

ir::Window patch_window(ir::Window window) {
  window.size = {side + 2, side + 2};
  window.stride = {side, side};
  return window;
}

class Winograd {
 public:
  Winograd(Planner& planner, const passes::Group& group)
      : shape_(planner.node(group.anchor).type.shape),
        grid_(tile_grid(shape_)),
        channels_(group.operands[0].view.extents.back()),
        features_(shape_.back()),
        patches_(patch_window(window_of(planner.node(group.anchor))), group.operands[0].view.extents, grid_),
        windows_(window_of(planner.node(group.anchor)), group.operands[0].view.extents, shape_),
        zeros_(channels_),
        epilogue_(planner, group),
        input_(planner.use(group.operands[0].buffer)),
        filter_(planner, group.operands[1].buffer, passes::View::dense({taps * channels_, features_})) {
    const Index tiles = element_count(grid_);
    threads_ = planner.threads_for(static_cast<double>(tiles * points * channels_ * features_) / 16);
    // A batch of tiles stays in the L2 cache if it can, but must be large enough to repay transforming the
    // filter.
    const Index limit = channels_ <= 64 ? 24 : 48;
    batches_ = {tiles, 1, even_piece(tiles, limit, simd::product_rows), 1};
    constexpr Index min_batches_per_thread = 4;
    if (threads_ > 1 && batches_.count() < min_batches_per_thread * threads_)
      shared_ = planner.temporary(batches_.count() * batch_size() * sizeof(float));
    const Index floats = sums_size() + windows_size() + (shared_ < 0 ? batch_size() : 0);
    planner.reserve_scratch(epilogue_.scratch_bytes() + floats * sizeof(float));
  }

  void operator()(const Frame& frame) const {
    const auto* filter = static_cast<const float*>(filter_.prepare(frame));
    if (shared_ >= 0) {
      run(frame, threads_, filter, {0, batches_.count()}, frame.get<float>(shared_));
      return;
    }
    frame.parallel(threads_, batches_.count(), [&](Index batch, const Worker& worker) {
      run(frame.within(worker.scratch), 1, filter, {batch, 1},
          sums_in(worker) + sums_size() + windows_size());
    });
  }

 private:
  struct Batches {
    Index first, count;
  };

  /// An odd number of cache lines, so that a tile's points fall into different cache sets.
  Index point_pitch(Index width) const { return round_up(batches_.block_rows * width, 16) | 16; }
  Index batch_size() const { return ceil_div(channels_, chunk_) * points * point_pitch(chunk_); }
  Index sums_size() const { return points * point_pitch(panel_); }
  Index windows_size() const { return round_up(side * taps * channels_ + WindowWalker::overshoot, 16); }
  float* sums_in(const Worker& worker) const {
    return reinterpret_cast<float*>(worker.scratch + epilogue_.scratch_bytes());
  }

  void run(const Frame& frame, int threads, const float* filter, const Batches& batches,
           float* inputs) const {
    const Index height = batches_.block_rows;
    const Index first = batches.first * height;
    const Index tiles = std::min(batches.count * height, batches_.rows - first);
    frame.parallel(threads, tiles, [&](Index tile, const Worker&) {
      transform_tile(frame, first + tile, inputs + tile / height * batch_size() + tile % height * chunk_);
    });
    const Index panels = ceil_div(features_, panel_);
    frame.parallel(threads, batches.count * panels, [&](Index task, const Worker& worker) {
      const Index feature = task % panels * panel_;
      multiply(frame, batches_[batches.first + task / panels], inputs + task / panels * batch_size(), feature,
               filter + feature * taps * channels_, sums_in(worker));
    });
    if (!epilogue_.has_rest()) return;
    const Index across = grid_[2];
    frame.parallel(threads, ceil_div(first + tiles, across) - first / across,
                   [&](Index task, const Worker& worker) {
                     const Index start = (first / across + task) * across;
                     finish_tiles(frame, worker.scratch, std::max(start, first),
                                  std::min(start + across, first + tiles));
                   });
  }

  /// The rest of the epilogue, for neighbours in one row of tiles.
  void finish_tiles(const Frame& frame, std::byte* scratch, Index begin, Index end) const {
    const Block place = locate(begin);
    const Index pixels = (end - 1 - begin) * side + locate(end - 1).columns;
    const Index joined = pixels == shape_[2] ? place.rows : 1;
    for (Index row = 0; row < place.rows; row += joined)
      epilogue_.run_rest(frame, scratch, {place.row + row * shape_[2], 0, joined * pixels, features_});
  }

  void transform_tile(const Frame& frame, Index tile, float* inputs) const {
    std::array<const float*, points> pixels;
    patches_.locate(tile, 1, frame.get<const float>(input_), zeros_.data(), pixels.data());
    for (Index first = 0; first < channels_; first += chunk_, inputs += points * point_pitch(chunk_))
      simd::winograd_input(pixels.data(), first, std::min(chunk_, channels_ - first), inputs,
                           point_pitch(chunk_));
  }

  /// The number of the tile's first pixel as `row`, and how much of the tile lies inside the image.
  Block locate(Index tile) const {
    const Index x = tile % grid_[2] * side;
    const Index y = tile / grid_[2] % grid_[1] * side;
    const Index pixel = (tile / (grid_[2] * grid_[1]) * shape_[1] + y) * shape_[2] + x;
    return {pixel, 0, std::min(side, shape_[1] - y), std::min(side, shape_[2] - x)};
  }

  /// One panel of features, for a batch of tiles.
  void multiply(const Frame& frame, const Block& tiles, const float* inputs, Index feature,
                const float* filter, float* sums) const {
    simd::winograd_multiply(
        {inputs, point_pitch(chunk_), filter, sums, point_pitch(panel_), tiles.rows, channels_});
    const simd::Finish finish = epilogue_.finish(frame);
    for (Index tile = 0; tile < tiles.rows; ++tile) {
      const Block place = locate(tiles.row + tile);
      const simd::OutputTile output{epilogue_.results(frame) + place.row * features_ + feature,
                                    place.rows,
                                    place.columns,
                                    std::min(panel_, features_ - feature),
                                    shape_[2],
                                    features_,
                                    finish.at(place.row, feature, features_)};
      if (!simd::winograd_output(sums + tile * panel_, point_pitch(panel_), output))
        convolve_directly(frame, place.row, filter, output, sums + sums_size());
    }
  }

  /// Leaves a NaN or an infinity in just the pixels whose windows hold it.
  void convolve_directly(const Frame& frame, Index pixel, const float* filter, const simd::OutputTile& tile,
                         float* windows) const {
    const Index depth = taps * channels_;
    for (Index row = 0; row < tile.rows; ++row) {
      const Index skipped = row * tile.width;
      windows_.copy(pixel + skipped, tile.columns, frame.get<float>(input_), windows);
      simd::multiply({windows, depth, filter, tile.out + skipped * features_, features_, tile.columns,
                      tile.count, depth, tile.finish.at(skipped, 0, features_)});
    }
  }

  Shape shape_, grid_;
  Index channels_, features_;
  Index chunk_ = simd::winograd_chunk(), panel_ = simd::panel_width();
  WindowWalker patches_, windows_;
  std::vector<float> zeros_;
  Epilogue epilogue_;
  Slot input_;
  Panels filter_;
  int threads_ = 1;
  Tiling batches_;
  /// The transformed inputs, where there are too few batches for each thread to have its own.
  Slot shared_ = -1;
};

}  // namespace

bool suits_winograd(const Planner& planner, const passes::Group& group) {
  const ir::Node& node = planner.node(group.anchor);
  const ir::Window& window = window_of(node);
  const ir::Axes ones{1, 1};
  if (window.size != ir::Axes{3, 3} || window.stride != ones || window.dilation != ones) return false;
  // Rough cycles, in units of one product of a pixel with a panel.
  const auto channels = static_cast<double>(group.operands[0].view.extents.back());
  const auto panels = static_cast<double>(ceil_div(node.type.shape.back(), 16));
  const auto tiles = static_cast<double>(element_count(tile_grid(node.type.shape)));
  const auto pixels = static_cast<double>(element_count(std::span(node.type.shape).first(3)));
  const double transforms = tiles * (150 * std::ceil(channels / 8) + 300 * panels) + 100 * channels * panels;
  return transforms + 1.2 * points * tiles * channels * panels < taps * pixels * channels * panels;
}

Kernel winograd_kernel(Planner& planner, const passes::Group& group) {
  return {text("winograd {} from {}", to_string(planner.node(group.anchor).type.shape),
               group.operands[0].view.extents.back()),
          Winograd(planner, group)};
}

}  // namespace tfkiln::cpu
