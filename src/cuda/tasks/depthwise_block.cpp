// Instances of kernels/depthwise_block.cuh.

#include <algorithm>
#include <cmath>
#include <tuple>

#include "base/text.h"
#include "cuda/codegen/addressing.h"
#include "cuda/codegen/programs.h"
#include "cuda/tasks/families.h"
#include "cuda/tasks/shortlist.h"

namespace tfkiln::cuda {
namespace {

struct Tiling {
  std::int64_t unit, reach, height, width;
  /// What a block holds of the input: all that the tile reads, or all of a smaller image.
  std::int64_t window_h, window_w;
  std::int64_t teams, rounds;
  std::int64_t tiles = 0, splits = 0, shared_bytes = 0, resident = 0;
  double cycles = 0;
  bool is_general = true;

  std::int64_t team() const { return ceil_div(height / reach * width, 16); }
  std::int64_t warps() const { return team() * teams; }
  auto knobs() { return std::tie(unit, reach, height, width, window_h, window_w, teams, rounds); }
  auto kind() const { return std::tuple(unit, reach, (warps() + 1) / 5); }
};

/// The tile extents, in multiples of `step`, that cut `extent` into nearly equal parts.
std::vector<std::int64_t> even_cuts(std::int64_t extent, std::int64_t step, std::int64_t largest) {
  std::vector<std::int64_t> cuts;
  for (std::int64_t cut = step; cut < std::min(extent, largest) + step; cut += step) {
    if (round_up(ceil_div(extent, ceil_div(extent, cut)), step) == cut) cuts.push_back(cut);
  }
  return cuts;
}

/// Appends one unit's weights, from `first` on, in the order that the kernel describes.
void pack_unit(Packer& packer, std::int64_t first, std::int64_t unit, std::int64_t depth_steps,
               std::int64_t taps, std::int64_t out_strips) {
  const std::size_t depthwise = depth_steps > 0 ? 1 : 0;
  for (std::int64_t at = 0; at < depth_steps * unit * 8; ++at) {
    const std::int64_t lane = at / 4 % 32, pair = at / 128 % (unit / 16), step = at / 128 / (unit / 16);
    const std::int64_t position = 16 * pair + at % 4 / 2 * 8 + lane / 4;
    packer.put(0, 16 * step + at % 2 * 8 + lane % 4 * 2, first + neighbourly(position, unit), 2);
  }
  for (std::int64_t at = 0; at < taps * unit; ++at) packer.put(depthwise, at / unit, first + at % unit);
  for (std::int64_t feature = 0; feature < 8 * out_strips; ++feature)
    packer.put(depthwise + 1, first, feature, unit);
}

class BlockPlanner {
 public:
  BlockPlanner(const Layout& layout, const DepthwiseBlock& block)
      : layout_(layout),
        block_(block),
        geometry_(block.depthwise.geometry),
        channels_(block.depthwise.groups),
        depth_steps_(block.expansion ? ceil_div(block.expansion->k, 16) : 0),
        out_strips_(block.projection ? ceil_div(block.projection->n, 8) : 0) {}

  std::vector<Tiling> tilings() const {
    std::vector<Tiling> tilings;
    const std::vector<std::int64_t> widths = even_cuts(geometry_.out[2], 1, 32);
    for (const int unit : {16, 32}) {
      for (const int reach : {1, 2, 4, 7}) {
        for (const std::int64_t height : even_cuts(geometry_.out[1], reach, 28)) {
          for (const std::int64_t width : widths) {
            if (width < std::min<std::int64_t>(geometry_.out[2], 4)) continue;
            const Tiling whole{unit, reach, height, width, window(1, height), window(2, width)};
            Tiling cropped = whole;
            cropped.window_h = std::min(whole.window_h, geometry_.in[1]);
            cropped.window_w = std::min(whole.window_w, geometry_.in[2]);
            add_channel_cuts(cropped, tilings);
            if (layout_.is_ranged() && !is_whole(cropped)) add_channel_cuts(whole, tilings);
          }
        }
      }
    }
    return tilings;
  }

  Candidate candidate(const Tiling& tiling) const {
    const DType dtype = *block_.depthwise.operand_type;
    const passes::Group& last = *(block_.projection ? *block_.projection : block_.depthwise).group;
    const Access per_thread{
        .columns = channels_, .width = static_cast<int>(tiling.unit / 4), .result = dtype};
    Candidate candidate{.name = text("{}depthwise{} {}x{}/{}, {}x{} warps, {}x{} channels",
                                     block_.expansion ? "expand, " : "",
                                     block_.projection   ? ", project"
                                     : block_.excitation ? ", excite"
                                                         : "",
                                     tiling.height, tiling.width, tiling.reach, tiling.team(), tiling.teams,
                                     tiling.rounds, tiling.unit)};
    KernelWriter kernel(layout_);
    kernel.set_sizes({{"out_pixels", block_.depthwise.m},
                      {"tiles_y", ceil_div(geometry_.out[1], tiling.height)},
                      {"tiles_x", ceil_div(geometry_.out[2], tiling.width)}});
    kernel.set({{"in_channels", block_.expansion ? block_.expansion->k : 0},
                {"channels", channels_},
                {"out_channels", block_.projection ? block_.projection->n : 0},
                {"expands", block_.expansion.has_value()},
                {"projects", block_.projection.has_value()},
                {"pools", block_.excitation.has_value()},
                {"unit", tiling.unit},
                {"reach", tiling.reach},
                {"tile_h", tiling.height},
                {"tile_w", tiling.width},
                {"window_h", tiling.window_h},
                {"window_w", tiling.window_w},
                {"team", tiling.team()},
                {"teams", tiling.teams},
                {"rounds", tiling.rounds},
                {"splits", tiling.splits}});
    kernel.set_type("Operand", dtype);
    geometry_.declare(kernel, "Geometry");
    kernel.add_functor("Filtered", block_.depthwise.group->program, per_thread);
    if (block_.expansion) {
      kernel.add_functor("Expanded", block_.expansion->group->program, per_thread);
    } else {
      kernel.declare("struct Expanded {};");
    }
    if (block_.projection) {
      kernel.add_functor("Epilogue", last.program,
                         {.columns = block_.projection->n,
                          .width = vector_width(block_.projection->n),
                          .result = layout_.storage(last.output),
                          .preloads_constants = tiling.reach * out_strips_ <= 8 * tiling.teams});
    }
    kernel.set_pointer(
        "input", layout_.pointer((block_.expansion ? *block_.expansion : block_.depthwise).input.buffer));
    kernel.set_pointer("weights", weights(tiling));
    kernel.set_pointer("output", layout_.pointer(last.output));
    const std::int64_t parts = tiling.tiles / geometry_.images * tiling.team();
    const Pointer sums =
        block_.excitation ? candidate.reserve(4 * geometry_.images * parts * channels_) : Pointer{};
    if (block_.excitation) kernel.set_pointer("sums", sums);
    const Grid grid{.blocks = tiling.tiles * tiling.splits,
                    .threads = 32 * tiling.warps(),
                    .shared_bytes = tiling.shared_bytes,
                    .resident = tiling.resident};
    candidate.launches.push_back(kernel.finish("depthwise_block", "depthwise_block", grid));
    if (block_.excitation)
      candidate.launches.push_back(excite_launch(layout_, *block_.excitation, sums, parts));
    return candidate;
  }

  std::string problem() const {
    return text("depthwise {} {} {} {}", block_.depthwise.problem(), depth_steps_, out_strips_,
                block_.excitation.has_value());
  }

  /// Fills in the resources and the cost. False if the tiling does not fit.
  bool estimate(Tiling& tiling) const {
    const Target& target = layout_.target();
    if (tiling.window_h < std::min(window(1, tiling.height), geometry_.in[1]) ||
        tiling.window_w < std::min(window(2, tiling.width), geometry_.in[2])) {
      return false;
    }
    tiling.is_general = is_whole(tiling);
    tiling.splits = ceil_div(channels_, tiling.unit * tiling.teams * tiling.rounds);
    const std::int64_t slabs = ceil_div(tiling.window_h * round_up(tiling.window_w, geometry_.stride[2]), 16);
    const std::int64_t strips = tiling.unit / 8, own_slabs = ceil_div(slabs, tiling.team()),
                       in_rows = window(1, tiling.reach);
    const std::int64_t input_bytes = block_.expansion ? 16 * slabs * (32 * depth_steps_ + 16) : 0;
    const std::int64_t weight_bytes = 2 * tiling.teams * unit_elements(tiling.unit);
    tiling.shared_bytes = std::max(input_bytes + tiling.teams * (16 * slabs + 1) * (2 * tiling.unit + 16) +
                                       std::min<std::int64_t>(tiling.rounds, 2) * weight_bytes,
                                   block_.projection ? 64 * tiling.warps() * (8 * out_strips_ | 8) : 0);
    const std::int64_t registers = 44 + in_rows + 4 * strips + 4 * tiling.reach * out_strips_ +
                                   std::max(strips * (4 * tiling.reach + geometry_.size[1]),
                                            4 * std::min<std::int64_t>(own_slabs * strips, 8));
    tiling.tiles = geometry_.images * ceil_div(geometry_.out[1], tiling.height) *
                   ceil_div(geometry_.out[2], tiling.width);
    const std::int64_t turns = ceil_div(tiling.tiles * tiling.splits, target.multiprocessors);
    tiling.resident = std::min({(target.shared_bytes + 1024) / (tiling.shared_bytes + 1024),
                                4 * (512 / registers) / tiling.warps(), std::int64_t{12}});
    const std::int64_t together = std::min(tiling.resident, turns);
    if (!layout_.is_ranged()) tiling.resident = together;
    if (tiling.resident == 0 || registers > 240 || own_slabs * std::max<std::int64_t>(depth_steps_, 2) > 96)
      return false;

    // Cycles of one scheduler for one warp and round; a shared-memory cycle counts four times, as all share
    // it.
    const std::int64_t expanding =
        block_.expansion
            ? own_slabs * (depth_steps_ * (6 * strips + 12) + strips * (14 + 2 * expansion_work())) +
                  depth_steps_ * strips * 6
            : own_slabs * strips * 24;
    const std::int64_t filtering =
        geometry_.size[2] * strips * (6 * in_rows + geometry_.size[1] * (1 + 3 * tiling.reach)) +
        tiling.reach * strips * (block_.projection ? 16 : 44) + (block_.excitation ? 80 : 0);
    const std::int64_t projecting = out_strips_ * strips * (3 + 3 * tiling.reach);
    const std::int64_t warp_work =
        tiling.rounds * (expanding + filtering + projecting + 60) + 150 + tiling.reach * out_strips_ * 40;
    const double schedulers = static_cast<double>(tiling.warps() * together) / 4;
    const std::int64_t late_bytes = input_bytes + tiling.rounds * weight_bytes / (turns > 1 ? 1 : 3);
    const double fetching = static_cast<double>(late_bytes) / 64;
    const double waiting =
        1000 + static_cast<double>(tiling.rounds) * (block_.expansion ? 150 : 700) + fetching;
    const double waves = static_cast<double>(turns > 2 * together ? turns : round_up(turns, together)) /
                         static_cast<double>(together);
    // A lone warp runs at well under a scheduler's rate; many hide each other's waits.
    tiling.cycles = waves * std::hypot(static_cast<double>(warp_work) * schedulers +
                                           fetching * static_cast<double>(together - 1),
                                       2 * static_cast<double>(warp_work) + waiting);
    return true;
  }

 private:
  std::int64_t unit_elements(std::int64_t unit) const {
    return unit * (16 * depth_steps_ + geometry_.taps() + 8 * out_strips_);
  }

  void add_channel_cuts(Tiling tiling, std::vector<Tiling>& tilings) const {
    for (const int teams : {1, 2, 3, 4, 6, 8, 12, 16}) {
      tiling.teams = teams;
      if (tiling.warps() > 16 || (teams - 1) * tiling.unit >= channels_) return;
      const std::int64_t all_rounds = ceil_div(channels_, tiling.unit * teams);
      for (const std::int64_t rounds : even_cuts(all_rounds, 1, all_rounds)) {
        tiling.rounds = rounds;
        if ((rounds == all_rounds || !block_.projection) && tiling.warps() > 1 && estimate(tiling))
          tilings.push_back(tiling);
      }
    }
  }

  std::int64_t window(int axis, std::int64_t outputs) const {
    return (outputs - 1) * geometry_.stride[axis] + geometry_.size[axis];
  }

  bool is_whole(const Tiling& tiling) const {
    return tiling.window_h == window(1, tiling.height) && tiling.window_w == window(2, tiling.width);
  }

  std::int64_t expansion_work() const {
    return std::lround(instruction_count(block_.expansion->group->program));
  }

  Pointer weights(const Tiling& tiling) const {
    std::vector<const Product*> filters;
    if (block_.expansion) filters.push_back(&*block_.expansion);
    filters.push_back(&block_.depthwise);
    if (block_.projection) filters.push_back(&*block_.projection);
    const std::int64_t units = tiling.splits * tiling.rounds * tiling.teams;
    return packed_weight(layout_, filters, *block_.depthwise.operand_type, units * unit_elements(tiling.unit),
                         text("depthwise block {} {} {}", tiling.unit, depth_steps_, out_strips_),
                         [units, unit = tiling.unit, steps = depth_steps_, taps = geometry_.taps(),
                          strips = out_strips_](Packer& packer) {
                           for (std::int64_t i = 0; i < units; ++i)
                             pack_unit(packer, i * unit, unit, steps, taps, strips);
                         });
  }

  const Layout& layout_;
  const DepthwiseBlock& block_;
  const Geometry& geometry_;
  const std::int64_t channels_, depth_steps_, out_strips_;
};

bool applies(const Layout& layout, const DepthwiseBlock& block) {
  const Product& depthwise = block.depthwise;
  const Geometry& geometry = depthwise.geometry;
  const auto is_half = [&](ir::NodeId buffer) { return layout.storage(buffer) == depthwise.operand_type; };
  const auto stays_on_chip = [&](const Product& product) {
    return is_half(product.input.buffer) && is_half(product.group->output) &&
           product.input.view.merged().is_identity() &&
           is_per_column(product.group->program, layout.graph(), product.features());
  };
  const auto is_pointwise = [](const Product& product) {
    return product.is_half_layer() && product.geometry.is_pointwise();
  };
  if (layout.target().capability < 80 || !depthwise.operand_type ||
      depthwise.operand_type == DType::float32 || !depthwise.has_constant_filter || depthwise.n != 1 ||
      depthwise.groups % 8 != 0 || !geometry.is_planar() || geometry.dilation != Geometry::Triple{1, 1, 1} ||
      std::max(geometry.size[1], geometry.size[2]) > 7 ||
      std::max(geometry.stride[1], geometry.stride[2]) > 2 || !stays_on_chip(depthwise)) {
    return false;
  }
  // Past this depth, the expansion deserves the faster products of a kernel of its own.
  constexpr std::int64_t deepest_expansion = 320;
  const auto& [expansion, _, projection, excitation] = block;
  return (!expansion ||
          (is_pointwise(*expansion) && stays_on_chip(*expansion) && expansion->n == depthwise.groups &&
           expansion->k % 8 == 0 && expansion->k <= deepest_expansion)) &&
         (!projection ||
          (is_pointwise(*projection) && projection->k == depthwise.groups && projection->m == depthwise.m));
}

}  // namespace

Candidates depthwise_block_candidates(const Layout& layout, const DepthwiseBlock& block) {
  if (!applies(layout, block)) return {};
  return shortlist(layout, BlockPlanner(layout, block), 5);
}

}  // namespace tfkiln::cuda
