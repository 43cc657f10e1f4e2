#pragma once

#include "hopper.cuh"

// A product with constant half-precision weights on Hopper: persistent blocks in which one thread feeds a
// ring of shared-memory stages through the copy engine, and one or two warpgroups multiply with wgmma.
//
// Two warpgroups either share a tile or, if `alternating`, take turns, so that one's epilogue hides behind
// the other's products. The blocks of a cluster either share each weight tile (`sharing`), or split the depth
// of one output tile (`splits`).
//
// The weights' rows are permuted within each 32 so that a thread's sums are 8 neighbouring columns: a *unit*,
// which the epilogue takes and stores as one vector. Map 0 is the input and map 1 the weights.

template <class C>
class PipelinedProduct {
  using G = typename C::Geometry;
  using Epilogue = typename C::Epilogue;
  static constexpr int cluster = C::sharing * C::splits;
  static constexpr int groups_per_tile = C::alternating ? 1 : C::warpgroups;
  static constexpr int tile_m = 64 * C::slabs * groups_per_tile;
  static constexpr int input_bytes = tile_m * 128, stage_bytes = input_bytes + C::tile_n * 128;
  static constexpr u32 steps_per_tap = ceil_div(C::channels, 64), steps = G::taps * steps_per_tap / C::splits;
  static constexpr u32 tiles_n = ceil_div(C::n, C::tile_n);
  static constexpr u32 tiles = ceil_div(C::m, tile_m* C::sharing) * tiles_n;
  static constexpr int units = C::slabs * C::tile_n / 16, consumers = 128 * C::warpgroups;
  static constexpr int own_units = units / C::splits;
  static constexpr int inbox_bytes = (C::splits - 1) * own_units * consumers * 32;
  static constexpr int inbox = C::stages * stage_bytes, barriers = inbox + inbox_bytes;
  using Sums = float[C::slabs][C::tile_n / 2];
  static_assert(barriers + 8 * (2 * C::stages + 1) <= C::shared_bytes);

 public:
  INLINE explicit PipelinedProduct(const Params& p)
      : p_(p), base_(shared_address(shared_memory)), rank_(cluster > 1 ? cluster_rank() : 0) {}

  INLINE void run() {
    begin_kernel(p_);
    if (threadIdx.x == consumers) {
      prefetch_map(p_.maps[0]);
      prefetch_map(p_.maps[1]);
      for (int stage = 0; stage < C::stages; ++stage) {
        init_barrier(filled(stage), 1);
        init_barrier(drained(stage), 4 * groups_per_tile * C::sharing);
      }
      if constexpr (C::splits > 1) {
        init_barrier(delivered(), 1);
        expect_bytes(delivered(), inbox_bytes);
      }
      publish_barriers();
    }
    __syncthreads();
    if constexpr (cluster > 1) sync_cluster();

    if (warp() >= consumers / 32) {
      if constexpr (C::trades_registers) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
      if (threadIdx.x == consumers) produce();
      __syncwarp();
    } else {
      if constexpr (C::trades_registers) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
      consume();
    }
    // No block may leave while another can still signal its barriers.
    if constexpr (C::sharing > 1) sync_cluster();
  }

 private:
  struct Tile {
    u32 m, n;
  };

  INLINE u32 filled(u32 stage) const { return base_ + barriers + 8 * stage; }
  INLINE u32 drained(u32 stage) const { return filled(C::stages + stage); }
  INLINE u32 delivered() const { return filled(2 * C::stages); }
  INLINE u32 own_tiles() const { return (tiles - blockIdx.x / cluster + C::clusters - 1) / C::clusters; }

  INLINE Tile tile_at(u32 turn) const {
    const u32 index = in_cache_order(p_, blockIdx.x / cluster + turn * C::clusters, tiles);
    return {(index / tiles_n * C::sharing + rank_ % C::sharing) * tile_m, index % tiles_n * C::tile_n};
  }

  INLINE u32 depth_step(u32 step) const { return C::splits > 1 ? rank_ * steps + step : step; }

  INLINE void fetch_weights(u32 stage, Tile tile, u32 step) const {
    constexpr int rows = C::tile_n / C::sharing;
    const u32 first = rank_ % C::sharing * rows;
    expect_bytes(filled(stage), stage_bytes);
    copy_tile<C::sharing>(base_ + stage * stage_bytes + input_bytes + first * 128, p_.maps[1], filled(stage),
                          depth_step(step) * 64, tile.n + first);
  }

  INLINE void fetch_input(u32 stage, Tile tile, u32 step) const {
    const u32 target = base_ + stage * stage_bytes;
    const u32 tap = depth_step(step) / steps_per_tap, channel = depth_step(step) % steps_per_tap * 64;
    if constexpr (G::pointwise) {
      copy_tile(target, p_.maps[0], filled(stage), channel, tile.m);
    } else {
      copy_pixels(target, p_.maps[0], filled(stage), channel, tile.m % G::out_w * G::stride_w - G::low_w,
                  tile.m / G::out_w % G::out_h * G::stride_h - G::low_h, tile.m / (G::out_w * G::out_h),
                  tap % G::size_w * G::dilation_w, tap / G::size_w * G::dilation_h);
    }
  }

  INLINE void produce() const {
    constexpr u32 early = least(C::stages, steps);
    for (u32 step = 0; step < early; ++step) fetch_weights(step, tile_at(0), step);
    await_inputs();
    u32 stage = 0, parity = 1;
    for (u32 turn = 0; turn < own_tiles(); ++turn) {
      const Tile tile = tile_at(turn);
#pragma unroll 1
      for (u32 step = 0; step < steps; ++step) {
        if (turn > 0 || step >= early) {
          await_barrier(drained(stage), parity);
          fetch_weights(stage, tile, step);
        }
        fetch_input(stage, tile, step);
        if (++stage == C::stages) stage = 0, parity ^= 1;
      }
    }
  }

  INLINE void release(u32 stage) const {
    if constexpr (C::sharing > 1) {
      if (lane() < C::sharing) arrive_in_block(drained(stage), lane());
    } else {
      if (lane() == 0) arrive(drained(stage));
    }
  }

  INLINE void multiply(Sums& sums, u32 turn, u32 group, u32 first_row) const {
    // Taking turns in order also keeps a warpgroup from mistaking an older phase of a stage for its own.
    if (C::alternating && turn > 0) asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
    u32 stage = turn * steps % C::stages, parity = turn * steps / C::stages % 2, previous = 0;
#pragma unroll 1
    for (u32 step = 0; step < steps; ++step) {
      await_barrier(filled(stage), parity);
      const u64 input = tile_descriptor(base_ + stage * stage_bytes + first_row * 128);
      const u64 weights = tile_descriptor(base_ + stage * stage_bytes + input_bytes);
      begin_products();
      UNROLL for (int k = 0; k < least(4, ceil_div(C::channels, 16)); ++k) {
        UNROLL for (int slab = 0; slab < C::slabs; ++slab) {
          C::multiply(sums[slab], input + slab * 512 + 2 * k, weights + 2 * k, step > 0 || k > 0);
        }
      }
      commit_products();
      await_products<1>();
      if (step > 0) release(previous);
      previous = stage;
      if (++stage == C::stages) stage = 0, parity ^= 1;
    }
    if (C::alternating && turn + 1 < own_tiles())
      asm volatile("bar.arrive %0, 256;" ::"r"(2 - group) : "memory");
    await_products<0>();
    pin(sums);
    release(previous);
  }

  /// Units count through the upper and lower row of a thread, then the slabs, then the columns.
  INLINE static Vec<float, 8> unit_sums(const Sums& sums, int unit) {
    Vec<float, 8> values;
    UNROLL for (int i = 0; i < 8; ++i) {
      values[i] = sums[unit / 2 % C::slabs][unit / (2 * C::slabs) * 16 + i / 2 * 4 + unit % 2 * 2 + i % 2];
    }
    return values;
  }

  INLINE static Tile unit_place(Tile corner, u32 unit) {
    return {corner.m + unit / 2 % C::slabs * 64 + unit % 2 * 8, corner.n + unit / (2 * C::slabs) * 32};
  }

  INLINE void prepare(Epilogue& epilogue, Tile at) const {
    epilogue.load(p_, min(at.m, C::m - 1), C::n % C::tile_n == 0 ? at.n : min(at.n, C::n - 8));
  }

  INLINE void finish(const Epilogue& epilogue, Tile at, const Vec<float, 8>& values) const {
    const auto result = epilogue(p_, values);
    if ((C::m % (tile_m * C::sharing) == 0 || at.m < C::m) && (C::n % C::tile_n == 0 || at.n < C::n)) {
      store(p_.pointers[C::output], Index{at.m} * C::n + at.n, result);
    }
  }

  /// Byte offset in the inbox of this thread's half of a unit, from the `sender`-th other block.
  INLINE static u32 letter(u32 sender, int unit, int half) {
    return inbox + (((sender * own_units + unit) * 2 + half) * consumers + threadIdx.x) * 16;
  }

  /// Sends each unit to the block that owns it, and finishes the units of this block.
  INLINE void finish_split(const Sums& sums, const Epilogue (&epilogues)[own_units], Tile corner) const {
    Vec<float, 8> totals[own_units];
    UNROLL for (int owner = 0; owner < C::splits; ++owner) {
      UNROLL for (int unit = 0; unit < own_units; ++unit) {
        const Vec<float, 8> v = unit_sums(sums, owner * own_units + unit);
        const u32 sender = rank_ - (rank_ > owner);
        if (owner == rank_) {
          totals[unit] = v;
        } else {
          send(base_ + letter(sender, unit, 0), delivered(), owner, v[0], v[1], v[2], v[3]);
          send(base_ + letter(sender, unit, 1), delivered(), owner, v[4], v[5], v[6], v[7]);
        }
      }
    }
    await_barrier(delivered(), 0);
    UNROLL for (int unit = 0; unit < own_units; ++unit) {
      UNROLL for (int sender = 0; sender < C::splits - 1; ++sender) {
        UNROLL for (int half = 0; half < 2; ++half) {
          const auto part = load<float, 4>(shared_memory + letter(sender, unit, half), 0);
          UNROLL for (int i = 0; i < 4; ++i) totals[unit][4 * half + i] += part[i];
        }
      }
      finish(epilogues[unit], unit_place(corner, rank_ * own_units + unit), totals[unit]);
    }
  }

  INLINE void consume() const {
    constexpr int ahead = C::splits > 1 ? own_units : least(units, C::loads_ahead);
    const u32 group = warp() / 4, first_row = C::alternating ? 0 : group * 64 * C::slabs;
    await_inputs();
    for (u32 turn = C::alternating ? group : 0; turn < own_tiles(); turn += C::alternating ? 2 : 1) {
      const Tile tile = tile_at(turn);
      const Tile corner = {tile.m + first_row + warp() % 4 * 16 + quad(), tile.n + 8 * in_quad()};
      Epilogue epilogues[own_units];
      UNROLL for (int unit = 0; unit < ahead; ++unit) {
        prepare(epilogues[unit], unit_place(corner, C::splits > 1 ? rank_ * own_units + unit : unit));
      }
      Sums sums;
      multiply(sums, turn, group, first_row);
      if constexpr (C::splits > 1) {
        finish_split(sums, epilogues, corner);
      } else {
        UNROLL for (int unit = 0; unit < units; ++unit) {
          if (unit + ahead < units) prepare(epilogues[unit + ahead], unit_place(corner, unit + ahead));
          finish(epilogues[unit], unit_place(corner, unit), unit_sums(sums, unit));
        }
      }
    }
  }

  const Params& p_;
  const u32 base_, rank_;
};

template <class C>
INLINE void pipelined_product(const Params& p) {
  PipelinedProduct<C>(p).run();
}
