#pragma once

#include "hopper.cuh"
#include "moments.cuh"

// A product with constant weights of 16 or 8 bits on Hopper: persistent blocks in which one thread feeds a
// ring of shared-memory stages through the copy engine, and one or two warpgroups multiply with wgmma.
//
// Two warpgroups either share a tile or, if `alternating`, take turns, so that one's epilogue hides behind
// the other's products. Within a cluster, `sharing` blocks fetch one operand's tiles for each other, and
// `splits` blocks divide the depth of one output tile. The depth may go on into a second input, which sums
// two products in one.
//
// The weights' rows are permuted so that a thread's sums come as 8 or 16 neighbouring columns: a *unit*,
// which the epilogue takes and stores as one vector. The tensor maps are the weights', then the inputs'.

template <class C>
class PipelinedProduct {
  using Epilogue = typename C::Epilogue;
  static constexpr int cluster = C::sharing * C::splits;
  static constexpr int sharing_m = C::shares_input ? 1 : C::sharing, sharing_n = C::sharing / sharing_m;
  static constexpr int groups_per_tile = C::alternating ? 1 : C::warpgroups;
  static constexpr int tile_m = 64 * C::slabs * groups_per_tile;
  static constexpr int width = Epilogue::width, step_depth = C::row_bytes / sizeof(typename C::Operand);
  static constexpr int input_bytes = tile_m * C::row_bytes,
                       stage_bytes = input_bytes + C::tile_n * C::row_bytes;
  static constexpr u32 steps = (C::first_steps + C::second_steps) / C::splits;
  static constexpr u32 tiles_n = ceil_div(C::n, (C::tile_n * sharing_n));

  static constexpr int rows = 2 * C::slabs, units = rows * C::tile_n / (4 * width),
                       consumers = 128 * C::warpgroups;
  // The blocks that split a tile each finish some units, and if those are too few, some warps' share of them.
  static constexpr int own_units = units * C::warp_owners / C::splits, finishers = consumers / C::warp_owners;
  static constexpr int inbox_bytes = (C::splits - 1) * own_units * finishers * 32;
  static constexpr int inbox = C::stages * stage_bytes, staged_at = inbox + inbox_bytes;
  static constexpr int staged_floats = C::staged_vectors * C::tile_n,
                       barriers = staged_at + 4 * staged_floats * C::warpgroups;
  using Sums = Sum<typename C::Operand>[C::slabs][C::tile_n / 2];
  static_assert(width == 8 || C::splits == 1);
  static_assert(barriers + 8 * (2 * C::stages + 1) <= C::shared_bytes);

 public:
  INLINE explicit PipelinedProduct(const Params& p)
      : p_(p), base_(shared_address(shared_memory)), rank_(cluster > 1 ? cluster_rank() : 0) {}

  INLINE void run() {
    if (blockIdx.x >= C::clusters * cluster) return await_inputs();
    if (threadIdx.x == consumers) {
      for (const TensorMap& map : p_.maps) prefetch_map(map);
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
    } else {
      if constexpr (C::trades_registers) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
      consume();
    }
  }

 private:
  struct Tile {
    u32 m, n;
  };

  INLINE u32 filled(u32 stage) const { return base_ + barriers + 8 * stage; }
  INLINE u32 drained(u32 stage) const { return filled(C::stages + stage); }
  INLINE u32 delivered() const { return filled(2 * C::stages); }
  INLINE u32 own_tiles() const {
    return C::one_turn ? 1 : (C::tiles - blockIdx.x / cluster + C::clusters - 1) / C::clusters;
  }
  INLINE u32 sharer() const { return rank_ % C::sharing; }
  INLINE u32 splitter() const { return C::splits > 1 ? rank_ / C::sharing : 0; }
  INLINE u16 sharers() const { return ((1 << C::sharing) - 1) << (rank_ - sharer()); }

  INLINE Tile tile_at(u32 turn) const {
    const u32 index = in_cache_order(p_, blockIdx.x / cluster + turn * C::clusters, C::tiles);
    return {(index / tiles_n * sharing_m + rank_ % sharing_m) * tile_m,
            (index % tiles_n * sharing_n + rank_ % sharing_n) * C::tile_n};
  }

  INLINE void fetch_weights(u32 stage, Tile tile, u32 step) const {
    const u32 first = rank_ % sharing_m * (C::tile_n / sharing_m);
    expect_bytes(filled(stage), stage_bytes);
    const Copy<(sharing_m > 1)> copy{base_ + stage * stage_bytes + input_bytes + first * C::row_bytes,
                                     filled(stage), sharers()};
    copy.tile(p_.maps[0], (splitter() * steps + step) * step_depth, tile.n + first);
  }

  template <class G, int input_steps>
  INLINE void fetch_from(const TensorMap& map, u32 stage, Tile tile, u32 step) const {
    constexpr u32 per_tap = input_steps / G::taps;
    const u32 first = rank_ % sharing_n * (tile_m / sharing_n), row = tile.m + first, tap = step / per_tap;
    const Copy<(sharing_n > 1)> copy{base_ + stage * stage_bytes + first * C::row_bytes, filled(stage),
                                     sharers()};
    if constexpr (G::pointwise) {
      copy.tile(map, step * step_depth, row);
    } else {
      copy.pixels(map, step % per_tap * step_depth, row % G::out_w * G::stride_w - G::low_w,
                  row / G::out_w % G::out_h * G::stride_h - G::low_h, row / G::out_w / G::out_h,
                  tap % G::size_w * G::dilation_w, tap / G::size_w * G::dilation_h);
    }
  }

  INLINE void fetch_input(u32 stage, Tile tile, u32 own_step) const {
    const u32 step = splitter() * steps + own_step;
    if constexpr (C::second_steps > 0) {
      if (step >= C::first_steps) {
        return fetch_from<typename C::Second, C::second_steps>(p_.maps[2], stage, tile,
                                                               step - C::first_steps);
      }
    }
    fetch_from<typename C::First, C::first_steps>(p_.maps[1], stage, tile, step);
  }

  INLINE void produce() const {
    constexpr u32 early = least(C::stages, steps);
    Tile tile = tile_at(0);
#pragma unroll 1
    for (u32 step = 0; step < early; ++step) fetch_weights(step, tile, step);
    await_inputs();
    UNROLL for (u32 step = 0; step < early; ++step) fetch_input(step, tile, step);
    u32 stage = early % C::stages, parity = early < C::stages, step = early;
    for (u32 turn = 0; turn < own_tiles(); tile = tile_at(++turn), step = 0) {
#pragma unroll 1
      for (; step < steps; ++step) {
        await_barrier(drained(stage), parity);
        fetch_weights(stage, tile, step);
        fetch_input(stage, tile, step);
        if (++stage == C::stages) stage = 0, parity ^= 1;
      }
    }
  }

  /// Frees the stage of the `count`-th step. A stage that will not be refilled is left alone, as the block
  /// that would be told may be gone.
  INLINE void release(u32 stage, u32 count) const {
    if (count + C::stages >= own_tiles() * steps || lane() >= C::sharing) return;
    C::sharing > 1 ? arrive_in_block(drained(stage), rank_ - sharer() + lane()) : arrive(drained(stage));
  }

  INLINE void multiply(Sums& sums, u32 turn, u32 group, u32 first_row) const {
    // Taking turns in order also keeps a warpgroup from mistaking an older phase of a stage for its own.
    if (C::alternating && turn > 0) asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
    u32 stage = turn * steps % C::stages, parity = turn * steps / C::stages % 2, previous = 0;
#pragma unroll 1
    for (u32 step = 0; step < steps; ++step) {
      await_barrier(filled(stage), parity);
      const u64 input = tile_descriptor<C::row_bytes>(base_ + stage * stage_bytes + first_row * C::row_bytes);
      const u64 weights = tile_descriptor<C::row_bytes>(base_ + stage * stage_bytes + input_bytes);
      begin_products();
      UNROLL for (int k = 0; k < C::products_per_step; ++k) {
        UNROLL for (int slab = 0; slab < C::slabs; ++slab) {
          C::multiply(sums[slab], input + slab * 4 * C::row_bytes + 2 * k, weights + 2 * k,
                      step > 0 || k > 0);
        }
      }
      commit_products();
      await_products<1>();
      if (step > 0) release(previous, turn * steps + step - 1);
      previous = stage;
      if (++stage == C::stages) stage = 0, parity ^= 1;
    }
    if (C::alternating && turn + 1 < own_tiles()) {
      asm volatile("bar.arrive %0, 256;" ::"r"(2 - group) : "memory");
    }
    await_products<0>();
    pin(sums);
    release(previous, (turn + 1) * steps - 1);
  }

  /// Units count through the upper and lower row of a thread, then the slabs, then the columns.
  INLINE static Vec<float, width> unit_sums(const Sums& sums, int unit) {
    Vec<float, width> values;
    UNROLL for (int i = 0; i < width; ++i) {
      values[i] = sums[unit / 2 % C::slabs][unit / rows * 2 * width + i / 2 * 4 + unit % 2 * 2 + i % 2];
    }
    return values;
  }

  INLINE static float* staged() {
    return reinterpret_cast<float*>(shared_memory + staged_at) + threadIdx.x / 128 * staged_floats;
  }

  /// The epilogue of one thread's own units of a tile.
  class Finisher {
    static constexpr int ahead = least(own_units, C::loads_ahead), own_rows = least(own_units, rows);

   public:
    INLINE Finisher(const Params& p, Tile corner, u32 first_unit)
        : p_(p), corner_(corner), first_unit_(first_unit) {
      UNROLL for (int unit = 0; unit < own_rows; ++unit) read_[unit].load(p, min(place(unit).m, C::m - 1));
      UNROLL for (int unit = 0; unit < ahead; ++unit) prepare(unit);
    }

    /// Takes the units in order.
    INLINE void finish(int unit, const Vec<float, width>& values) {
      if (unit + ahead < own_units) prepare(unit + ahead);
      if (unit < own_rows) read_[unit].settle();
      const Tile at = place(unit);
      if constexpr (C::staged_vectors > 0)
        epilogues_[unit].staged = staged() + (at.n - corner_.n + width * in_quad());
      const auto result = read_[unit % rows].apply(epilogues_[unit], p_, values);
      const bool real =
          (is_multiple(C::m, tile_m * sharing_m) || at.m < C::m) && (C::n % C::tile_n == 0 || at.n < C::n);
      if (real)
        store(static_cast<typename Epilogue::Result*>(p_.pointers[C::output]) + Index{at.m} * C::n, at.n,
              result);
      written_[unit % rows].add(p_, result, unit / rows, at.m, at.n, real);
    }

   private:
    INLINE Tile place(int own_unit) const {
      const u32 unit = first_unit_ + own_unit;
      return {corner_.m + unit / 2 % C::slabs * 64 + unit % 2 * 8, corner_.n + unit / rows * 4 * width};
    }

    INLINE void prepare(int unit) {
      const Tile at = place(unit);
      epilogues_[unit].load(p_, min(at.m, C::m - 1), C::n % C::tile_n == 0 ? at.n : min(at.n, C::n - width));
    }

    const Params& p_;
    const Tile corner_;
    const u32 first_unit_;
    Epilogue epilogues_[own_units];
    typename C::MomentsRead read_[own_rows];
    typename C::MomentsWritten written_[own_rows];
  };

  /// Starts copying a tile's constants, which the epilogue would otherwise wait for one after the other.
  INLINE void stage_constants(u32 first_column) const {
    UNROLL for (int i = 0; i < ceil_div(staged_floats, 512); ++i) {
      const u32 at = 4 * (128 * i + threadIdx.x % 128), column = min(first_column + at % C::tile_n, C::n - 4);
      if (at < staged_floats) copy_async(staged() + at, Epilogue::vector(p_, at / C::tile_n) + column);
    }
  }

  /// Byte offset in the inbox of this thread's half of a unit, from the `sender`-th other block.
  INLINE static u32 letter(u32 sender, int unit, int half) {
    const u32 finisher = threadIdx.x / 32 / C::warp_owners * 32 + lane();
    return inbox + (((sender * own_units + unit) * 2 + half) * finishers + finisher) * 16;
  }

  /// Sends each unit to the block that owns it, and finishes the units of this block.
  INLINE void finish_split(const Sums& sums, Finisher& finisher) const {
    const u32 warp_owner = warp() % C::warp_owners;
    Vec<float, 8> totals[own_units];
    UNROLL for (int unit = 0; unit < units; ++unit) {
      const Vec<float, 8> v = unit_sums(sums, unit);
      const u32 owner = unit / own_units * C::warp_owners + warp_owner,
                sender = splitter() - (splitter() > owner);
      const u32 rank = owner * C::sharing + sharer();
      if (owner == splitter()) {
        totals[unit % own_units] = v;
      } else {
        send(base_ + letter(sender, unit % own_units, 0), delivered(), rank, v[0], v[1], v[2], v[3]);
        send(base_ + letter(sender, unit % own_units, 1), delivered(), rank, v[4], v[5], v[6], v[7]);
      }
    }
    if (warp_owner != splitter() % C::warp_owners) return;
    await_barrier(delivered(), 0);
    UNROLL for (int unit = 0; unit < own_units; ++unit) {
      UNROLL for (int sender = 0; sender < C::splits - 1; ++sender) {
        UNROLL for (int half = 0; half < 2; ++half) {
          const auto part = load<float, 4>(shared_memory + letter(sender, unit, half), 0);
          UNROLL for (int i = 0; i < 4; ++i) totals[unit][4 * half + i] += part[i];
        }
      }
      finisher.finish(unit, totals[unit]);
    }
  }

  INLINE void consume() const {
    const u32 group = warp() / 4, first_row = C::alternating ? 0 : group * 64 * C::slabs;
    await_inputs();
    for (u32 turn = C::alternating ? group : 0; turn < own_tiles(); turn += C::alternating ? 2 : 1) {
      const Tile tile = tile_at(turn);
      Finisher finisher(p_, {tile.m + first_row + warp() % 4 * 16 + quad(), tile.n + width * in_quad()},
                        splitter() / C::warp_owners * own_units);
      if constexpr (C::staged_vectors > 0) {
        sync_warpgroup(3 + group);
        stage_constants(tile.n);
      }
      Sums sums;
      multiply(sums, turn, group, first_row);
      if constexpr (C::staged_vectors > 0) {
        await_own_copies();
        sync_warpgroup(3 + group);
      }
      if constexpr (C::splits > 1) {
        finish_split(sums, finisher);
      } else {
        UNROLL for (int unit = 0; unit < units; ++unit) finisher.finish(unit, unit_sums(sums, unit));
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
