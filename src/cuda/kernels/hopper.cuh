#pragma once

#include "warp_mma.cuh"

// Hopper's asynchronous machinery: transaction barriers, the tensor copy engine, clusters and wgmma.
// Barriers and tiles are named by their shared-memory addresses.

INLINE void init_barrier(u32 barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

INLINE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }

INLINE void await_barrier(u32 barrier, u32 parity) {
  asm volatile(
      "{ .reg .pred done;\n"
      "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra again; }" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

/// Arrives, and makes the barrier wait for `bytes` of copies too.
INLINE void expect_bytes(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

INLINE void arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

INLINE u32 cluster_rank() {
  u32 rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

/// The same address in another block of the cluster.
INLINE u32 in_block(u32 address, u32 rank) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

INLINE void arrive_in_block(u32 barrier, u32 rank) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(barrier, rank)) : "memory");
}

/// Writes to another block's shared memory, counting the 16 bytes on its barrier.
INLINE void send(u32 address, u32 barrier, u32 rank, float a, float b, float c, float d) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%2,%3,%4,%5}, [%1];" ::"r"(
          in_block(address, rank)),
      "r"(in_block(barrier, rank)), "f"(a), "f"(b), "f"(c), "f"(d)
      : "memory");
}

INLINE void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory");
}

INLINE void sync_warpgroup(u32 barrier) { asm volatile("bar.sync %0, 128;" ::"r"(barrier) : "memory"); }

INLINE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

/// One copy by the engine: to `target` in this block or, if `multicast`, in each of the cluster's `blocks`.
template <bool multicast>
struct Copy {
  u32 target, barrier;
  u16 blocks;

// Operands 0 to 3 are the target, the map, the barrier and the blocks.
#define TFKILN_COPY(form, place, ...)                                                                   \
  if constexpr (multicast) {                                                                            \
    asm volatile("cp.async.bulk.tensor." form ".mbarrier::complete_tx::bytes.multicast::cluster " place \
                 ", %3;" ::"r"(target),                                                                 \
                 "l"(&map), "r"(barrier), "h"(blocks), __VA_ARGS__                                      \
                 : "memory");                                                                           \
  } else {                                                                                              \
    asm volatile("cp.async.bulk.tensor." form ".mbarrier::complete_tx::bytes " place ";" ::"r"(target), \
                 "l"(&map), "r"(barrier), "h"(blocks), __VA_ARGS__                                      \
                 : "memory");                                                                           \
  }

  INLINE void tile(const TensorMap& map, int column, int row) const {
      TFKILN_COPY("2d.shared::cluster.global", "[%0], [%1, {%4,%5}], [%2]", "r"(column), "r"(row))}

  INLINE void tile(const TensorMap& map, int column, int row,
                   int matrix) const {TFKILN_COPY("3d.shared::cluster.global", "[%0], [%1, {%4,%5,%6}], [%2]",
                                                  "r"(column), "r"(row), "r"(matrix))}

  /// One tap's channels for a run of output pixels, the first of which has its window at (x, y).
  INLINE void pixels(const TensorMap& map, int channel, int x, int y, int image, u16 tap_x, u16 tap_y) const {
    TFKILN_COPY("4d.shared::cluster.global.im2col", "[%0], [%1, {%4,%5,%6,%7}], [%2], {%8,%9}", "r"(channel),
                "r"(x), "r"(y), "r"(image), "h"(tap_x), "h"(tap_y))
  }
};

/// Describes to wgmma a tile with rows of 128 or 64 bytes of depth, swizzled as the copy engine leaves them.
template <int row_bytes = 128>
INLINE u64 tile_descriptor(u32 address) {
  return u64{row_bytes == 128 ? 0x40000040 : 0x80000020} << 32 | (0x10000 | (address & 0x3ffff) >> 4);
}

/// Makes this thread's writes to shared memory visible to the wgmmas that follow a barrier.
INLINE void publish_to_wgmma() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int pending>
INLINE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

/// Keeps the compiler from moving uses of registers that wgmma reads or writes across this point.
template <class T, int rows, int count>
INLINE void pin(T (&values)[rows][count]) {
  UNROLL for (int i = 0; i < rows * count; ++i) {
    if constexpr (same<T, float>) {
      asm volatile("" : "+f"(values[i / count][i % count])::"memory");
    } else {
      asm volatile("" : "+r"(values[i / count][i % count])::"memory");
    }
  }
}
