// Instances of kernels/pipelined_product.cuh.

#include <algorithm>
#include <tuple>

#include "base/text.h"
#include "cuda/codegen/addressing.h"
#include "cuda/codegen/functor.h"
#include "cuda/tasks/elementwise.h"
#include "cuda/tasks/families.h"
#include "cuda/tasks/shortlist.h"

namespace tfkiln::cuda {
namespace {

struct Tiling {
  std::int64_t warpgroups, slabs, tile_n;
  bool alternating;
  std::int64_t sharing, splits;
  /// Whether it keeps to half of the shared memory, so that the next kernel can start beside it.
  bool modest;
  std::int64_t stages = 0, clusters = 0;
  double cycles = 0;

  std::int64_t tile_m() const { return 64 * slabs * (alternating ? 1 : warpgroups); }
  std::int64_t sums() const { return slabs * tile_n / 2; }
  std::int64_t units() const { return sums() / 8; }
  bool trades_registers() const { return warpgroups == 2 && sums() > 96; }
  std::int64_t stage_bytes() const { return 128 * (tile_m() + tile_n); }
  /// The inbox and the barriers.
  std::int64_t other_bytes() const { return (splits - 1) * units() / splits * 4096 * warpgroups + 512; }
  auto kind() const { return std::tuple(tile_m(), tile_n, alternating, splits, sums() >= 128 ? sharing : 0); }
};

/// wgmma takes each of its sums as an operand of its own.
std::string print_multiply(std::int64_t tile_n, DType dtype) {
  std::vector<std::string> registers, operands;
  for (std::int64_t i = 0; i < tile_n / 2; ++i) {
    registers.push_back(text("%{}", i));
    operands.push_back(text("\"+f\"(d[{}])", i));
  }
  return text(
      "INLINE static void multiply(float (&d)[{0}], u64 a, u64 b, bool adds) {{\n"
      "    asm volatile(\"{{ .reg .pred adds; setp.ne.b32 adds, %{1}, 0; "
      "wgmma.mma_async.sync.aligned.m64n{2}k16.f32.{3}.{3} {{{4}}}, %{0}, %{5}, adds, 1, 1, 0, 0; }}\"\n"
      "      : {6} : \"l\"(a), \"l\"(b), \"r\"(int(adds)));\n  }}",
      tile_n / 2, tile_n / 2 + 2, tile_n, cuda_type(dtype), join(registers, ","), tile_n / 2 + 1,
      join(operands, ","));
}

bool copy_engine_can_walk(const Geometry& geometry) {
  const auto fits = [&](int axis) {
    return geometry.stride[axis] <= 8 && geometry.low[axis] < 128 &&
           geometry.size[axis] * geometry.dilation[axis] < 128 &&
           geometry.out[axis] * geometry.stride[axis] < geometry.in[axis] + 128;
  };
  return geometry.is_pointwise() || (geometry.is_planar() && fits(1) && fits(2));
}

class PipelinedPlanner {
 public:
  PipelinedPlanner(const Layout& layout, const Product& product)
      : layout_(layout),
        product_(product),
        steps_(product.geometry.taps() * ceil_div(product.channels, 64)) {}

  std::vector<Tiling> tilings() const {
    std::vector<Tiling> tilings;
    for (const auto& [warpgroups, alternating] : {std::pair{1, false}, {2, false}, {2, true}}) {
      for (const int slabs : {1, 2}) {
        for (std::int64_t tile_n = 32; tile_n <= std::min<std::int64_t>(256, round_up(product_.n, 32));
             tile_n += 32) {
          for (const auto& [sharing, splits] :
               {std::pair{1, 1}, {2, 1}, {1, 2}, {1, 3}, {1, 4}, {1, 6}, {1, 8}}) {
            for (const bool modest : {true, false}) {
              Tiling tiling{warpgroups, slabs, tile_n, alternating, sharing, splits, modest};
              if (estimate(tiling)) tilings.push_back(tiling);
            }
          }
        }
      }
    }
    return tilings;
  }

  Candidate candidate(const Tiling& tiling) const {
    const DType dtype = *product_.operand_type;
    Candidate candidate{
        .name = text("wgmma {}x{}{}{}{}, {} stages", tiling.tile_m(), tiling.tile_n,
                     tiling.alternating ? " in turns" : "", tiling.sharing > 1 ? ", multicast" : "",
                     tiling.splits > 1 ? text(", split {}", tiling.splits) : "", tiling.stages)};
    KernelWriter kernel(layout_);
    kernel.set({{"m", product_.m},
                {"n", product_.n},
                {"channels", product_.channels},
                {"warpgroups", tiling.warpgroups},
                {"slabs", tiling.slabs},
                {"tile_n", tiling.tile_n},
                {"alternating", tiling.alternating},
                {"sharing", tiling.sharing},
                {"splits", tiling.splits},
                {"stages", tiling.stages},
                {"clusters", tiling.clusters},
                {"trades_registers", tiling.trades_registers()},
                {"loads_ahead", loads_ahead(tiling)}});
    product_.geometry.declare(kernel, "Geometry");
    kernel.declare(print_multiply(tiling.tile_n, dtype));
    kernel.add_functor("Epilogue", product_.group->program,
                       {.columns = product_.n,
                        .width = 8,
                        .result = layout_.storage(product_.group->output),
                        .preloads_constants = tiling.sums() / tiling.splits <= 64});
    kernel.set_pointer("output", layout_.pointer(product_.group->output));
    kernel.add_map(input_map(candidate, tiling.tile_m()));
    kernel.add_map(weight_map(tiling.tile_n / tiling.sharing));
    const std::int64_t cluster = tiling.sharing * tiling.splits;
    const Grid grid{.blocks = tiling.clusters * cluster,
                    .threads = 128 * tiling.warpgroups + (tiling.trades_registers() ? 128 : 32),
                    .shared_bytes = tiling.stages * tiling.stage_bytes() + tiling.other_bytes(),
                    .cluster = cluster};
    candidate.launches.push_back(kernel.finish("pipelined_product", "pipelined_product", grid));
    return candidate;
  }

 private:
  /// How many units of the epilogue's inputs fit in the registers beside the sums.
  std::int64_t loads_ahead(const Tiling& tiling) const {
    std::int64_t per_unit = 0;
    for (const passes::Instruction& step : product_.group->program) {
      if (step.buffer >= 0 && !layout_.is_constant(step.buffer))
        per_unit += 2 * static_cast<std::int64_t>(size_of(layout_.storage(step.buffer)));
    }
    const std::int64_t room =
        (tiling.warpgroups == 2 && !tiling.trades_registers() ? 128 : 192) - tiling.sums();
    return std::clamp<std::int64_t>(room / std::max<std::int64_t>(per_unit, 1), 1, tiling.units());
  }

  /// Fills in the stages, the grid and the cost. False if the tiling is impossible or pointless.
  bool estimate(Tiling& tiling) const {
    const Target& target = layout_.target();
    const std::int64_t cluster = tiling.sharing * tiling.splits, steps = steps_ / tiling.splits;
    const std::int64_t tiles =
        ceil_div(product_.m, tiling.tile_m() * tiling.sharing) * ceil_div(product_.n, tiling.tile_n);
    // Large clusters cannot use every multiprocessor, as they have to fit its neighbourhoods.
    const std::int64_t places =
        (cluster > 2 ? target.multiprocessors * 10 / 11 : target.multiprocessors) / cluster;
    if (places == 0) return false;
    const std::int64_t turns = ceil_div(tiles, places);
    tiling.clusters = ceil_div(tiles, turns);
    const std::int64_t room =
        (tiling.modest ? target.shared_bytes / 2 - 1024 : target.shared_bytes) - tiling.other_bytes();
    tiling.stages = std::min({room / tiling.stage_bytes(), steps * turns, std::int64_t{16}});
    if (tiling.sums() > 128 || tiling.stages < std::min<std::int64_t>(3, steps * turns) ||
        (tiling.alternating && turns < 2) || (tiling.modest && tiling.trades_registers()) ||
        (tiling.warpgroups == 1 && tiling.slabs > 1) ||
        (tiling.splits > 1 &&
         (turns > 1 || steps_ % tiling.splits != 0 || tiling.units() % tiling.splits != 0)) ||
        (tiling.sharing > 1 && (steps < 4 || tiling.tile_n < 128 || product_.m <= tiling.tile_m()))) {
      return false;
    }

    const auto m = static_cast<double>(tiling.tile_m()), n = static_cast<double>(tiling.tile_n);
    const double multiplying = m * std::max(n / 32, (64 + n) / 64);
    const double bandwidth = std::min(56.0, 4600.0 / static_cast<double>(tiling.clusters * cluster));
    const double early = tiling.modest && turns == 1
                             ? std::min(0.8, static_cast<double>(tiling.stages) / static_cast<double>(steps))
                             : 0;
    const double fetching = 128 * (m + (1 - early) * n / static_cast<double>(tiling.sharing)) / bandwidth;
    const double latency = 1200 / static_cast<double>(std::max<std::int64_t>(tiling.stages - 1, 1));
    const double step = std::max({multiplying, fetching, steps * turns > tiling.stages ? latency : 0}) +
                        0.1 * multiplying + 20;
    const double products = static_cast<double>(steps) * step;
    const double epilogue = 200 + m * n * (8 + instruction_count(product_.group->program)) /
                                      (tiling.alternating || tiling.warpgroups == 1 ? 96 : 128) /
                                      static_cast<double>(tiling.splits);
    const double meeting = tiling.splits > 1 ? 500 + m * n / 6 : 0;
    tiling.cycles =
        (tiling.modest ? 1500 : 2200) + meeting +
        (tiling.alternating
             ? static_cast<double>(turns) * std::max(products, (products + epilogue) / 2) + epilogue
             : static_cast<double>(turns) * (products + epilogue));
    return true;
  }

  TensorMap input_map(Candidate& candidate, std::int64_t rows) const {
    const Geometry& geometry = product_.geometry;
    const DType dtype = *product_.operand_type;
    TensorMap map{.shape = {product_.m, product_.channels}, .pitch = product_.channels, .box_rows = rows};
    const passes::View view = product_.input.view.merged();
    const auto parts = split_view(view, product_.channels);
    if (layout_.storage(product_.input.buffer) == dtype && run_of(view, 8) == Run::aligned_vector && parts &&
        parts->by_column.extents.size() == 1 && parts->by_row.extents.size() == 1 &&
        parts->by_row.strides[0] >= product_.channels) {
      map.base = layout_.pointer(product_.input.buffer);
      map.base.offset = 2 * view.offset;
      map.pitch = parts->by_row.strides[0];
    } else {
      map.base = stage(layout_, candidate, product_.input, dtype);
    }
    if (!geometry.is_pointwise()) {
      map.shape = {geometry.images, geometry.in[1], geometry.in[2], product_.channels};
      map.window = layout_.node(product_.group->anchor).as<ir::Conv>()->window;
    }
    return map;
  }

  /// [feature][tap][channel], with each tap's channels padded to whole steps.
  TensorMap weight_map(std::int64_t rows) const {
    const std::int64_t features = round_up(product_.n, 32), depth = 64 * steps_, channels = product_.channels;
    const Pointer weights = packed_weight(
        layout_, {&product_}, *product_.operand_type, features * depth, text("pipelined {}", channels),
        [features, channels, taps = product_.geometry.taps()](Packer& packer) {
          for (std::int64_t at = 0; at < features * taps; ++at) {
            packer.put(0, at % taps * channels, neighbourly(at / taps, 32), channels);
            packer.skip(round_up(channels, 64) - channels);
          }
        });
    return {.base = weights, .shape = {features, depth}, .pitch = depth, .box_rows = rows};
  }

  const Layout& layout_;
  const Product& product_;
  const std::int64_t steps_;
};

}  // namespace

Candidates pipelined_candidates(const Layout& layout, const Product& product, std::size_t count) {
  if (!layout.target().is_hopper() || !product.is_half_layer() || product.n % 8 != 0 ||
      product.channels % 8 != 0 || product.m >= (std::int64_t{1} << 30) ||
      !copy_engine_can_walk(product.geometry)) {
    return {};
  }
  const PipelinedPlanner planner(layout, product);
  Candidates candidates;
  for (const Tiling& tiling : shortlist(planner.tilings(), count))
    candidates.push_back(planner.candidate(tiling));
  return candidates;
}

}  // namespace tfkiln::cuda
