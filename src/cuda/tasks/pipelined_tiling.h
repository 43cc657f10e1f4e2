#pragma once

#include <cstdint>
#include <numeric>
#include <string>
#include <tuple>
#include <vector>

#include "cuda/target.h"

namespace tfkiln::cuda {

/// What the choice of a tiling for kernels/pipelined_product.cuh depends on.
struct PipelinedProblem {
  std::int64_t m = 0, n = 0;
  /// Stretches of `row_bytes` along the depth.
  std::int64_t steps = 0, row_bytes = 128;
  double epilogue_instructions = 0;
  /// A block has to finish whole stretches of this many columns.
  std::int64_t granule = 32;
  /// Constants of the epilogue that have a value for each column.
  std::int64_t column_vectors = 0;
  /// Whether `m` may change after the kernel is compiled.
  bool is_ranged = false;
};

/// The fields are the kernel's.
struct PipelinedTiling {
  std::int64_t warpgroups, slabs, tile_n;
  bool alternating;
  std::int64_t sharing;
  bool shares_input;
  std::int64_t splits;
  /// Whether it keeps to half of the shared memory, so that the next kernel can start beside it.
  bool modest;
  /// Whether it is compiled for no more tiles than blocks.
  bool one_turn;
  std::int64_t row_bytes = 0, staged_vectors = 0, stages = 0, tiles = 0, clusters = 0, turns = 0;
  double cycles = 0;
  bool is_general = false;

  std::int64_t tile_m() const { return 64 * slabs * (alternating ? 1 : warpgroups); }
  std::int64_t sharing_m() const { return shares_input ? 1 : sharing; }
  std::int64_t sharing_n() const { return shares_input ? sharing : 1; }
  std::int64_t sums() const { return slabs * tile_n / 2; }
  std::int64_t own_units() const { return sums() / 8 / std::gcd(sums() / 8, splits); }
  std::int64_t warp_owners() const { return splits / std::gcd(sums() / 8, splits); }
  bool trades_registers() const { return warpgroups == 2 && sums() > 96; }
  std::int64_t stage_bytes() const { return row_bytes * (tile_m() + tile_n); }
  std::int64_t inbox_bytes() const { return (splits - 1) * own_units() * 4096 * warpgroups / warp_owners(); }
  std::int64_t shared_bytes() const {
    return stages * stage_bytes() + inbox_bytes() + 4 * staged_vectors * tile_n * warpgroups + 512;
  }
  auto knobs() {
    return std::tie(warpgroups, slabs, tile_n, alternating, sharing, shares_input, splits, modest, one_turn);
  }
  /// With one turn, what matters most is the start; with many, the traffic.
  auto kind() const {
    return std::tuple(tile_m(), tile_n, alternating, splits, sharing > 1, turns == 1 ? modest : shares_input);
  }
  std::string name() const;
};

/// Fills in the rest from the knobs. False if the tiling does not fit, or gains nothing.
bool estimate(PipelinedTiling& tiling, const PipelinedProblem& problem, const Target& target);
/// All that fit, with their estimates.
std::vector<PipelinedTiling> pipelined_tilings(const PipelinedProblem& problem, const Target& target);

}  // namespace tfkiln::cuda
