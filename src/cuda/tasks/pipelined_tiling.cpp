#include "cuda/tasks/pipelined_tiling.h"

#include <algorithm>

#include "base/text.h"
#include "cuda/launch.h"

namespace tfkiln::cuda {
namespace {

using Tiling = PipelinedTiling;

bool divides_the_work(const Tiling& tiling, const PipelinedProblem& problem) {
  const std::int64_t granule_units = 2 * tiling.slabs * problem.granule / 32;
  const bool splits_evenly = problem.steps % tiling.splits == 0 && 4 % tiling.warp_owners() == 0;
  const bool shares_evenly = tiling.shares_input ? problem.n % (tiling.tile_n * tiling.sharing) == 0 &&
                                                       problem.m >= tiling.tile_m() * 3 / 4
                                                 : problem.m > tiling.tile_m() * (tiling.sharing - 1);
  return tiling.sums() <= 128 && (tiling.warpgroups == 2 || tiling.slabs == 1) &&
         tiling.sharing * tiling.splits <= 8 && splits_evenly && shares_evenly &&
         (tiling.sharing == 1 || problem.steps / tiling.splits >= 4) &&
         (problem.granule == 32 || tiling.own_units() % granule_units == 0) &&
         !(tiling.modest && tiling.trades_registers());
}

/// Fills in the grid and the stages.
bool place(Tiling& tiling, const PipelinedProblem& problem, const Target& target) {
  const std::int64_t cluster = tiling.sharing * tiling.splits, steps = problem.steps / tiling.splits;
  // Large clusters cannot use every multiprocessor, as they have to fit its neighbourhoods.
  const std::int64_t places =
      (cluster > 2 ? target.multiprocessors * 10 / 11 : target.multiprocessors) / cluster;
  if (places == 0) return false;
  tiling.row_bytes = problem.row_bytes;
  tiling.tiles = ceil_div(problem.m, tiling.tile_m() * tiling.sharing_m()) *
                 ceil_div(problem.n, tiling.tile_n * tiling.sharing_n());
  tiling.turns = ceil_div(tiling.tiles, places);
  tiling.clusters = ceil_div(tiling.tiles, tiling.turns);
  // The constants wait in registers if there are any to spare.
  const std::int64_t registers =
      tiling.sums() + 8 * problem.column_vectors * ceil_div(tiling.own_units(), 2 * tiling.slabs);
  if (registers > (tiling.warpgroups == 2 ? 112 : 144)) tiling.staged_vectors = problem.column_vectors;
  const std::int64_t half = target.shared_bytes / 2 - 1024,
                     room = (tiling.modest ? half : target.shared_bytes) - tiling.shared_bytes();
  constexpr std::int64_t most_stages = 24;
  const std::int64_t all_steps = problem.is_ranged && !tiling.one_turn ? most_stages : steps * tiling.turns;
  tiling.stages = std::min({room / tiling.stage_bytes(), all_steps, most_stages});
  tiling.is_general = !tiling.one_turn && cluster == 1 && !tiling.alternating;
  return tiling.stages >= std::min<std::int64_t>(3, all_steps) &&
         (tiling.modest || tiling.shared_bytes() > half || tiling.trades_registers()) &&
         (tiling.one_turn ? tiling.turns == 1 : tiling.splits == 1 && cluster <= 2) &&
         (tiling.turns > 1 || (!tiling.alternating && (tiling.one_turn || problem.is_ranged)));
}

double cycles(const Tiling& tiling, const PipelinedProblem& problem) {
  const auto m = static_cast<double>(tiling.tile_m()), n = static_cast<double>(tiling.tile_n);
  const auto turns = static_cast<double>(tiling.turns), stages = static_cast<double>(tiling.stages);
  const auto splits = static_cast<double>(tiling.splits), steps = static_cast<double>(problem.steps) / splits;
  const auto blocks = static_cast<double>(tiling.clusters * tiling.sharing * tiling.splits);

  // A step is bound by the tensor cores, by what one multiprocessor can take in, or by L2.
  const auto row_bytes = static_cast<double>(problem.row_bytes);
  const double multiplying = row_bytes / 128 * m * std::max(n / 32, (64 + n) / 64);
  const double late_weights =
      1 - (tiling.modest || blocks < 66 ? 0.6 : 0.1) * std::min(1.0, stages / steps / turns);
  const double real_m = std::min(m, static_cast<double>(problem.m));
  const double receiving = row_bytes * (real_m + late_weights * n) / 72;
  const double reading = row_bytes * blocks *
                         (real_m / static_cast<double>(tiling.sharing_n()) +
                          late_weights * n / static_cast<double>(tiling.sharing_m())) /
                         (turns > 1 ? 6500 : 4200);
  const double refilling = steps * turns > stages ? 1000 / std::max(stages - 1, 1.0) : 0;
  const double products =
      steps * (std::max({multiplying, receiving, reading, refilling}) + 0.1 * (multiplying + reading) + 30);

  const double lanes = tiling.alternating || tiling.warpgroups == 1 ? 96 : 128;
  const double epilogue = 200 + m * n * (6 + problem.epilogue_instructions) / lanes / splits;
  const double start = 1800 + (tiling.modest || blocks < 66 ? 0 : 500) + (tiling.sharing > 1 ? 200 : 0) +
                       (tiling.splits > 1 ? 600 + static_cast<double>(tiling.inbox_bytes()) / 14 : 0);
  return start + (tiling.alternating ? turns * std::max(products, (products + epilogue) / 2) + epilogue
                                     : turns * (products + epilogue));
}

}  // namespace

std::string PipelinedTiling::name() const {
  return text("wgmma {}x{}{}{}{}, {} stages", tile_m(), tile_n, alternating ? " in turns" : "",
              sharing > 1 ? text(", {} shared by {}", shares_input ? "input" : "weights", sharing) : "",
              splits > 1 ? text(", split {}", splits) : "", stages);
}

bool estimate(Tiling& tiling, const PipelinedProblem& problem, const Target& target) {
  if (!divides_the_work(tiling, problem) || !place(tiling, problem, target)) return false;
  tiling.cycles = cycles(tiling, problem);
  return true;
}

std::vector<Tiling> pipelined_tilings(const PipelinedProblem& problem, const Target& target) {
  std::vector<Tiling> tilings;
  const auto add_clusters = [&](std::int64_t warpgroups, std::int64_t slabs, std::int64_t tile_n,
                                bool alternating) {
    for (const auto& [sharing, shares_input] : {std::pair{1, false}, {2, false}, {2, true}, {4, true}}) {
      for (const int splits : {1, 2, 3, 4, 6, 8}) {
        for (const bool modest : {true, false}) {
          for (const bool one_turn : {true, false}) {
            Tiling tiling{warpgroups,   slabs,  tile_n, alternating, sharing,
                          shares_input, splits, modest, one_turn};
            if (estimate(tiling, problem, target)) tilings.push_back(tiling);
          }
        }
      }
    }
  };
  for (const auto& [warpgroups, alternating] : {std::pair{1, false}, {2, false}, {2, true}}) {
    for (std::int64_t tile_n = 32; tile_n <= std::min<std::int64_t>(256, round_up(problem.n, 32));
         tile_n += 32) {
      for (const int slabs : {1, 2}) add_clusters(warpgroups, slabs, tile_n, alternating);
    }
  }
  return tilings;
}

}  // namespace tfkiln::cuda
