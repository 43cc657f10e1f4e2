// Instances of kernels/stem.cuh.

#include <algorithm>
#include <tuple>

#include "base/text.h"
#include "cuda/codegen/addressing.h"
#include "cuda/codegen/programs.h"
#include "cuda/codegen/wgmma.h"
#include "cuda/tasks/families.h"
#include "cuda/tasks/shortlist.h"
#include "cuda/tasks/stem.h"

namespace tfkiln::cuda {
namespace {

using passes::Group;

struct Tiling {
  std::int64_t height, width, team;
  bool uses_wgmma;
  std::int64_t tiles = 0, shared_bytes = 0, resident = 0;
  double cycles = 0;
  bool is_general = true;

  auto knobs() { return std::tie(height, width, team, uses_wgmma); }
  auto kind() const { return std::tuple(height * width / 24, team, uses_wgmma); }
};

class StemPlanner {
 public:
  StemPlanner(const Layout& layout, const Stem& stem)
      : layout_(layout),
        stem_(stem),
        conv_(stem.conv),
        pool_(stem.pool),
        pooling_(stem.pooling),
        bands_(ceil_div(conv_.n, 32)),
        steps_(ceil_div(conv_.geometry.taps(), 4)) {}

  bool applies() const {
    return pooling_.is_planar() && pooling_.dilation == Geometry::Triple{1, 1, 1} && pooling_.taps() <= 16 &&
           bands_ <= 4 && steps_ <= 16;
  }

  std::vector<Tiling> tilings() const {
    std::vector<Tiling> tilings;
    for (const int height : {2, 4, 7, 8, 16}) {
      for (const int width : {4, 7, 8, 14, 16, 28, 32}) {
        for (const int team : {2, 4, 8}) {
          for (const bool uses_wgmma : {false, true}) {
            if (Tiling tiling{height, width, team, uses_wgmma}; estimate(tiling)) tilings.push_back(tiling);
          }
        }
      }
    }
    return tilings;
  }

  Candidate candidate(const Tiling& tiling) const {
    KernelWriter kernel = stem_.begin(layout_, 8);
    kernel.set_sizes({{"tiles", tiling.tiles},
                      {"tiles_y", ceil_div(pooling_.out[1], tiling.height)},
                      {"tiles_x", ceil_div(pooling_.out[2], tiling.width)}});
    kernel.set({{"tile_h", tiling.height},
                {"tile_w", tiling.width},
                {"uses_wgmma", tiling.uses_wgmma},
                {"pools", pool_ != nullptr}});
    if (tiling.uses_wgmma)
      kernel.declare(print_wgmma("multiply", 32 * bands_, *conv_.operand_type, {.left_in_registers = true}));
    kernel.set_pointer("weights", tiling.uses_wgmma ? swizzled_weights() : weights());

    const std::int64_t turns = ceil_div(tiling.tiles, tiling.resident * layout_.target().multiprocessors);
    const Grid grid{.blocks = ceil_div(tiling.tiles, turns),
                    .threads = 32 * warps_of(tiling),
                    .shared_bytes = tiling.shared_bytes,
                    .resident = tiling.resident};
    return {.name = text("stem{} {}x{}, {} warps{}", pool_ != nullptr ? " and pool" : "", tiling.height,
                         tiling.width, warps_of(tiling), tiling.uses_wgmma ? ", wgmma" : ""),
            .launches = {kernel.finish("stem", "stem", grid)}};
  }

  std::string problem() const { return text("stem {} {}", conv_.problem(), pooling_.taps()); }

  bool estimate(Tiling& tiling) const {
    const Target& target = layout_.target();
    if (tiling.uses_wgmma && (!target.is_hopper() || tiling.team % 4 != 0)) return false;
    const auto covered = [](const Geometry& window, int axis, std::int64_t outputs) {
      return (outputs - 1) * window.stride[axis] + (window.size[axis] - 1) * window.dilation[axis] + 1;
    };
    const std::int64_t conv_h = covered(pooling_, 1, tiling.height),
                       conv_w = covered(pooling_, 2, tiling.width);
    const std::int64_t patch = covered(conv_.geometry, 1, conv_h) * covered(conv_.geometry, 2, conv_w);
    const std::int64_t warps = warps_of(tiling), fetches = ceil_div(patch, 32 * warps);
    const std::int64_t registers =
        fetches * conv_.channels + (tiling.uses_wgmma ? 5 * steps_ + 24 * bands_ + 32 : 9 * steps_ + 72);
    tiling.shared_bytes = (tiling.uses_wgmma ? 2 * swizzled_size() : 0) + 8 * round_up(patch, 2) +
                          (pool_ != nullptr ? conv_h * conv_w * 64 * (bands_ | 1) : 0);
    tiling.resident = std::min(
        {target.shared_bytes / (tiling.shared_bytes + 1024), 4 * (512 / registers) / warps, std::int64_t{8}});
    if (tiling.resident == 0 || registers > 255 || fetches > 16) return false;
    tiling.tiles = conv_.geometry.images * ceil_div(pooling_.out[1], tiling.height) *
                   ceil_div(pooling_.out[2], tiling.width);
    const std::int64_t turns = ceil_div(tiling.tiles, target.multiprocessors),
                       together = std::min(turns, tiling.resident);
    const std::int64_t warp_work =
        ceil_div(ceil_div(conv_h * conv_w, 16), tiling.team) *
            (tiling.uses_wgmma ? (8 + 12 * bands_) * steps_ + 100 * bands_ : 28 * steps_ + 120) +
        40 * fetches;
    const std::int64_t round =
        warp_work * std::max<std::int64_t>(2, ceil_div(warps * together, 4)) + (together > 1 ? 500 : 1500);
    tiling.cycles = static_cast<double>(ceil_div(turns, together) * round);
    return true;
  }

 private:
  std::int64_t warps_of(const Tiling& tiling) const { return tiling.team * (tiling.uses_wgmma ? 1 : bands_); }
  std::int64_t swizzled_size() const { return ceil_div(steps_, 4) * 32 * bands_ * 64; }

  /// [4 steps][feature][64 of depth], with each row's 8 vectors permuted by the row's number.
  Pointer swizzled_weights() const {
    return packed_weight(
        layout_, {&conv_}, *conv_.operand_type, swizzled_size(), text("swizzled stem {}", conv_.channels),
        [size = swizzled_size(), rows = 32 * bands_, channels = conv_.channels](Packer& packer) {
          for (std::int64_t at = 0; at < size; ++at) {
            const std::int64_t row = at / 64 % rows, k = at / 64 / rows * 64 + (at % 64 ^ row % 8 * 8);
            const std::int64_t tap = k / 16 * 4 + k % 8 / 2, channel = k % 16 / 8 * 2 + k % 2;
            channel < channels ? packer.put(0, tap * channels + channel, neighbourly(row, 32))
                               : packer.skip(1);
          }
        });
  }

  Pointer weights() const {
    return packed_weight(layout_, {&conv_}, *conv_.operand_type, bands_ * steps_ * 32 * 16,
                         text("stem {}", conv_.channels),
                         [bands = bands_, steps = steps_, channels = conv_.channels](Packer& packer) {
                           for (std::int64_t at = 0; at < bands * steps * 32 * 4; ++at) {
                             const std::int64_t strip = at % 4, lane = at / 4 % 32, step = at / 128 % steps,
                                                band = at / 128 / steps;
                             packer.put(0, (4 * step + lane % 4) * channels,
                                        neighbourly(32 * band + 8 * strip + lane / 4, 32), channels);
                             packer.skip(4 - channels);
                           }
                         });
  }

  const Layout& layout_;
  const Stem& stem_;
  const Product& conv_;
  const Group* pool_;
  const Geometry& pooling_;
  const std::int64_t bands_, steps_;
};

}  // namespace

KernelWriter Stem::begin(const Layout& layout, int width) const {
  const ir::NodeId output = (pool != nullptr ? pool : conv.group)->output;
  KernelWriter kernel(layout);
  kernel.set({{"channels", conv.channels}, {"features", conv.n}});
  kernel.set_type("Operand", *conv.operand_type);
  conv.geometry.declare(kernel, "Geometry");
  pooling.declare(kernel, "Pool");
  kernel.add_functor("Source", source, {.columns = conv.channels});
  kernel.add_functor("Epilogue", conv.group->program,
                     {.columns = conv.n, .width = width, .result = layout.storage(conv.group->output)});
  if (pool != nullptr)
    kernel.add_functor("Pooled", pool->program,
                       {.columns = conv.n, .width = width, .result = layout.storage(output)});
  kernel.set_pointer("output", layout.pointer(output));
  return kernel;
}

Candidates stem_candidates(const Layout& layout, const Product& conv, const Group* prologue,
                           const Group* pool) {
  if (layout.target().capability < 80 || !conv.is_half_layer() || conv.channels > 4 || conv.n % 8 != 0 ||
      conv.geometry.taps() == 1 || !conv.geometry.is_planar() ||
      !is_per_column(conv.group->program, layout.graph(), conv.n) ||
      (pool != nullptr && layout.storage(conv.group->output) != conv.operand_type)) {
    return {};
  }
  Stem stem{conv, prologue != nullptr ? prologue->program : reading(layout, conv.input), pool};
  stem.pooling.out = conv.geometry.out;
  if (pool != nullptr) stem.pooling = Geometry(layout.graph(), layout.node(pool->anchor));
  const StemPlanner planner(layout, stem);
  if (!planner.applies()) return {};
  Candidates candidates = marching_stem_candidates(layout, stem);
  std::ranges::move(shortlist(layout, planner, 4), std::back_inserter(candidates));
  return candidates;
}

}  // namespace tfkiln::cuda
