// 3x3 convolutions by Winograd's minimal filtering: a 4x4 tile of the output costs 36 products of channels by
// features instead of 144, and a 2x2 tile 16 instead of 36.

#include "base/text.h"
#include "cpu/epilogue.h"
#include "cpu/kernels.h"
#include "cpu/panels.h"
#include "cpu/window.h"

namespace tfkiln::cpu {
namespace {

constexpr Index max_points = 36;
constexpr Index cache_line_floats = 16;

Shape tile_grid(const Shape& output, Index side) {
  return {output[0], ceil_div(output[1], side), ceil_div(output[2], side), 1};
}

/// The side of the tiles, or 0 if neither size pays. The transformed filter is larger, so it takes enough
/// well-filled tiles to repay reading it.
Index choose_side(const Shape& output) {
  constexpr Index min_tiles = 12;
  const Index pixels = element_count(output) / output.back();
  const Index large = element_count(tile_grid(output, 4));
  const Index small = element_count(tile_grid(output, 2));
  if (large >= min_tiles && 8 * large <= pixels) return 4;
  return small >= min_tiles && 5 * small <= 2 * pixels ? 2 : 0;
}

/// The filter [3, 3, channels, features] as one matrix of panels for each point.
void transform_filter(const float* filter, Index side, Index channels, Index features, int threads,
                      float* panels) {
  using Taps = std::array<float, 3>;
  constexpr std::array<Taps, 4> small{{{1, 0, 0}, {0.5F, 0.5F, 0.5F}, {0.5F, -0.5F, 0.5F}, {0, 0, 1}}};
  constexpr std::array<Taps, 6> large{{{1 / 4.F, 0, 0},
                                       {-1 / 6.F, -1 / 6.F, -1 / 6.F},
                                       {-1 / 6.F, 1 / 6.F, -1 / 6.F},
                                       {1 / 24.F, 1 / 12.F, 1 / 6.F},
                                       {1 / 24.F, -1 / 12.F, 1 / 6.F},
                                       {0, 0, 1}}};
  const Taps* weights = side == 4 ? large.data() : small.data();
  const Index patch = side + 2;
  const Index size = channels * features;
  std::vector<float> matrices(threads * size);
  const Frame frame{.scratch = reinterpret_cast<std::byte*>(matrices.data()),
                    .scratch_bytes = size * sizeof(float)};
  frame.parallel(threads, patch * patch, [&](Index point, const Worker& worker) {
    auto* matrix = reinterpret_cast<float*>(worker.scratch);
    std::fill_n(matrix, size, 0.0F);
    for (Index tap = 0; tap < 9; ++tap) {
      const float factor = weights[point / patch][tap / 3] * weights[point % patch][tap % 3];
      if (factor == 0) continue;
#pragma omp simd
      for (Index i = 0; i < size; ++i) matrix[i] += factor * filter[tap * size + i];
    }
    pack_panels({matrix, channels, features, features, 1}, panels + point * panels_size(channels, features));
  });
}

class Winograd {
 public:
  Winograd(Planner& planner, const passes::Group& group)
      : shape_(planner.node(group.anchor).type.shape),
        grid_(tile_grid(shape_, choose_side(shape_))),
        side_(choose_side(shape_)),
        points_((side_ + 2) * (side_ + 2)),
        channels_(group.operands[0].view.extents.back()),
        features_(shape_.back()),
        walker_(patch_window(planner.node(group.anchor)), group.operands[0].view.extents, grid_),
        zeros_(channels_),
        epilogue_(planner, group),
        input_(planner.use(group.operands[0].buffer)) {
    const Index tiles = element_count(grid_);
    threads_ = planner.threads_for(static_cast<double>(tiles * points_ * channels_ * features_) / 16);
    const ir::NodeId filter = group.operands[1].buffer;
    matrix_size_ = panels_size(channels_, features_);
    filter_ = planner.packed(filter, text("winograd {} {} {}", side_, channels_, features_),
                             points_ * matrix_size_ * sizeof(float), [&](void* panels) {
                               transform_filter(planner.constant(filter)->values<float>().data(), side_,
                                                channels_, features_, threads_, static_cast<float*>(panels));
                             });
    // A batch of tiles stays in the L2 cache if it can, but must be large enough to repay reading the filter.
    constexpr Index resident_floats = 96 * 1024;
    const Index limit = std::max(resident_floats / (points_ * (channels_ + features_)),
                                 std::clamp<Index>(channels_ / 2, 18, 96));
    shares_batches_ = threads_ > 1 && tiles < 2 * threads_ * limit;
    batches_ = {tiles, 1, even_piece(tiles, shares_batches_ ? threads_ * limit : limit, simd::product_rows),
                1};
    const std::size_t bytes = points_ * (point_pitch(channels_) + point_pitch(features_)) * sizeof(float);
    if (shares_batches_) shared_ = planner.temporary(bytes);
    planner.reserve_scratch(epilogue_.scratch_bytes() + (shares_batches_ ? 0 : bytes));
  }

  void operator()(const Frame& frame) const {
    if (shares_batches_) {
      for (Index batch = 0; batch < batches_.count(); ++batch)
        run(frame, threads_, batches_[batch], frame.get<float>(shared_));
      return;
    }
    frame.parallel(threads_, batches_.count(), [&](Index batch, const Worker& worker) {
      run(frame.within(worker.scratch), 1, batches_[batch],
          reinterpret_cast<float*>(worker.scratch + epilogue_.scratch_bytes()));
    });
  }

 private:
  ir::Window patch_window(const ir::Node& node) const {
    ir::Window window = window_of(node);
    window.size = {side_ + 2, side_ + 2};
    window.stride = {side_, side_};
    return window;
  }

  /// An odd number of cache lines, so that a tile's points fall into different cache sets.
  Index point_pitch(Index width) const { return (batches_.block_rows * width) | cache_line_floats; }

  void run(const Frame& frame, int threads, const Block& tiles, float* inputs) const {
    float* outputs = inputs + points_ * point_pitch(channels_);
    frame.parallel(threads, tiles.rows, [&](Index tile, const Worker&) {
      std::array<const float*, max_points> taps;
      walker_.locate(tiles.row + tile, 1, frame.get<const float>(input_), zeros_.data(), taps.data());
      simd::winograd_input(side_, taps.data(), channels_, inputs + tile * channels_, point_pitch(channels_));
    });
    frame.parallel(threads, points_, [&](Index point, const Worker&) {
      simd::multiply({inputs + point * point_pitch(channels_), channels_,
                      static_cast<const float*>(filter_.get()) + point * matrix_size_,
                      outputs + point * point_pitch(features_), features_, tiles.rows, features_, channels_});
    });
    frame.parallel(threads, tiles.rows, [&](Index tile, const Worker& worker) {
      write_tile(frame, worker.scratch, tiles.row + tile, outputs + tile * features_);
    });
  }

  void write_tile(const Frame& frame, std::byte* scratch, Index tile, const float* products) const {
    const Index x = tile % grid_[2] * side_;
    const Index y = tile / grid_[2] % grid_[1] * side_;
    const Index pixel = (tile / (grid_[2] * grid_[1]) * shape_[1] + y) * shape_[2] + x;
    const simd::OutputTile output{epilogue_.results(frame) + pixel * features_,
                                  std::min(side_, shape_[1] - y),
                                  std::min(side_, shape_[2] - x),
                                  shape_[2],
                                  features_,
                                  epilogue_.finish(frame).at(pixel, 0, features_)};
    simd::winograd_output(side_, products, point_pitch(features_), output);
    for (Index row = 0; row < output.rows; ++row) {
      epilogue_.run_rest(frame, scratch, {pixel + row * shape_[2], 0, output.columns, features_});
    }
  }

  Shape shape_, grid_;
  Index side_, points_, channels_, features_;
  WindowWalker walker_;
  std::vector<float> zeros_;
  Epilogue epilogue_;
  Slot input_, shared_ = -1;
  Packed filter_;
  Index matrix_size_ = 0;
  int threads_ = 1;
  Tiling batches_;
  /// With too few tiles for a batch each, all the threads work on every batch.
  bool shares_batches_ = false;
};

}  // namespace

bool suits_winograd(const Planner& planner, const passes::Group& group) {
  const ir::Node& node = planner.node(group.anchor);
  const ir::Window& window = window_of(node);
  const ir::Axes ones{1, 1};
  if (window.size != ir::Axes{3, 3} || window.stride != ones || window.dilation != ones ||
      planner.constant(group.operands[1].buffer) == nullptr) {
    return false;
  }
  const Index channels = group.operands[0].view.extents.back();
  const Index features = node.type.shape.back();
  return channels % cache_line_floats == 0 && features % cache_line_floats == 0 &&
         choose_side(node.type.shape) > 0;
}

Kernel winograd_kernel(Planner& planner, const passes::Group& group) {
  return {text("winograd {} from {}", to_string(planner.node(group.anchor).type.shape),
               group.operands[0].view.extents.back()),
          Winograd(planner, group)};
}

}  // namespace tfkiln::cpu
