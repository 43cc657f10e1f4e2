// Instances of kernels/marching_stem.cuh.

#include <algorithm>
#include <tuple>

#include "base/text.h"
#include "cuda/codegen/wgmma.h"
#include "cuda/tasks/shortlist.h"
#include "cuda/tasks/stem.h"

namespace tfkiln::cuda {
namespace {

struct Tiling {
  /// Rows of the pool's output, and columns of the convolution's.
  std::int64_t height, columns;
  Grid grid{};
  double cycles = 0;
  bool is_general = true;

  std::int64_t width() const { return columns / 2 - 1; }
  auto knobs() { return std::tie(height, columns); }
  auto kind() const { return columns; }
};

class MarchingPlanner {
 public:
  MarchingPlanner(const Layout& layout, const Stem& stem)
      : layout_(layout),
        stem_(stem),
        window_(stem.conv.geometry),
        row_steps_(ceil_div(window_.size[2], 4)),
        steps_(window_.size[1] * row_steps_) {}

  bool applies() const {
    const Geometry& pool = stem_.pooling;
    return layout_.target().is_hopper() && stem_.pool != nullptr && pool.size == Geometry::Triple{1, 3, 3} &&
           pool.stride == Geometry::Triple{1, 2, 2} && window_.stride[2] == 2 && window_.dilation[2] == 1 &&
           stem_.conv.n <= 64 && steps_ <= 16;
  }

  std::string problem() const { return "marching stem " + stem_.conv.problem(); }

  std::vector<Tiling> tilings() const {
    std::vector<Tiling> tilings;
    for (const int height : {1, 2, 4, 7, 10, 14, 19, 28, 56}) {
      for (const int columns : {32, 40, 64, 88, 120}) {
        if (Tiling tiling{height, columns}; estimate(tiling)) tilings.push_back(tiling);
      }
    }
    return tilings;
  }

  bool estimate(Tiling& tiling) const {
    const Target& target = layout_.target();
    const std::int64_t pairs = tiling.columns + ceil_div(window_.size[2], 2) - 1, stride = window_.stride[1];
    const std::int64_t lead = (window_.size[1] - 1) * window_.dilation[1] / stride,
                       fetches = ceil_div(stride * pairs, 128);
    const std::int64_t registers =
        4 * steps_ + tiling.columns * 3 / 4 + 2 * fetches * stem_.conv.channels + 36;
    // compute-sanitizer takes an operand whose halves overlap to be as long as both, hence the margin.
    const std::int64_t margin = 16 * tiling.columns;
    Grid& grid = tiling.grid;
    grid = {.blocks = window_.images * tiles_y(tiling) * tiles_x(tiling),
            .threads = 128,
            .shared_bytes = (lead + 2) * stride * 32 * pairs + margin};
    grid.resident = std::min(target.shared_bytes / (grid.shared_bytes + 1024), 512 / registers);
    if (grid.resident < 2) return false;
    const std::int64_t turns = ceil_div(grid.blocks, target.multiprocessors),
                       rows = 2 * std::min(tiling.height, stem_.pooling.out[1]) + 1;
    const std::int64_t products = steps_ * tiling.columns / 2, rest = 500 + 3 * tiling.columns + 80 * fetches;
    tiling.cycles = static_cast<double>(
        std::max(turns * rows * products, ceil_div(turns, grid.resident) * rows * (products + rest)) +
        ceil_div(turns, grid.resident) * 700 * (lead + 2));
    return true;
  }

  Candidate candidate(const Tiling& tiling) const {
    KernelWriter kernel = stem_.begin(layout_, 2);
    kernel.set_sizes({{"tile_h", tiling.height}, {"tiles_y", tiles_y(tiling)}, {"tiles_x", tiles_x(tiling)}});
    kernel.set({{"columns", tiling.columns}});
    kernel.declare(
        print_wgmma("multiply", tiling.columns, *stem_.conv.operand_type, {.left_in_registers = true}));
    kernel.set_pointer("weights", weights());
    return {.name = text("marching stem and pool {}x{}", tiling.height, tiling.width()),
            .launches = {kernel.finish("marching_stem", "marching_stem", tiling.grid)}};
  }

 private:
  std::int64_t tiles_y(const Tiling& tiling) const { return ceil_div(stem_.pooling.out[1], tiling.height); }
  std::int64_t tiles_x(const Tiling& tiling) const { return ceil_div(stem_.pooling.out[2], tiling.width()); }

  Pointer weights() const {
    const std::int64_t size = steps_ * 128 * 8, width = window_.size[2], channels = stem_.conv.channels;
    const auto arrange = [size, width, channels, row_steps = row_steps_](Packer& packer) {
      for (std::int64_t at = 0; at < size; ++at) {
        const std::int64_t word = at / 2 % 4, thread = at / 8 % 128, step = at / 1024;
        const std::int64_t k = word / 2 * 8 + thread % 4 * 2 + at % 2, x = step % row_steps * 4 + k / 4;
        if (x < width && k % 4 < channels) {
          packer.put(0, (step / row_steps * width + x) * channels + k % 4, thread / 4 * 2 + word % 2);
        } else {
          packer.skip(1);
        }
      }
    };
    return packed_weight(layout_, {&stem_.conv}, *stem_.conv.operand_type, size,
                         text("marching stem {} {}", width, channels), arrange);
  }

  const Layout& layout_;
  const Stem& stem_;
  const Geometry& window_;
  const std::int64_t row_steps_, steps_;
};

}  // namespace

Candidates marching_stem_candidates(const Layout& layout, const Stem& stem) {
  const MarchingPlanner planner(layout, stem);
  return planner.applies() ? shortlist(layout, planner, 4) : Candidates();
}

}  // namespace tfkiln::cuda
