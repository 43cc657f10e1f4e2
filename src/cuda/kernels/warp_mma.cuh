#pragma once

#include "scalar.cuh"

// Warp-wide tensor-core instructions. In a fragment a lane holds rows quad() and quad() + 8, and columns
// 2 * in_quad() and the next.

INLINE u32 lane() { return threadIdx.x % 32; }
INLINE u32 quad() { return lane() / 4; }
INLINE u32 in_quad() { return threadIdx.x % 4; }
/// Through a shuffle, which tells the compiler that the value is the same in every lane.
INLINE u32 warp() { return __shfl_sync(~0U, threadIdx.x / 32, 0); }

#define TFKILN_SUMS(d) "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])

/// d[16x8] += a[16x8] b[8x8], in halves.
template <class T>
INLINE void mma(float (&d)[4], u32 a0, u32 a1, u32 b) {
  if constexpr (same<T, f16>) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : TFKILN_SUMS(d)
        : "r"(a0), "r"(a1), "r"(b));
  } else {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : TFKILN_SUMS(d)
        : "r"(a0), "r"(a1), "r"(b));
  }
}

/// The type in which tensor cores sum the products of `T`s.
template <class T>
using Sum = typename Choose<same<T, i8> || same<T, u8>, int, float>::Type;

/// d[16x8] += a[16x32] b[32x8], where `b` is signed. Needs compute capability 8.0.
template <class T>
INLINE void mma(int (&d)[4], const Vec<u32, 4>& a, u32 b0, u32 b1) {
#define TFKILN_INTEGER_MMA(type)                                      \
  asm("mma.sync.aligned.m16n8k32.row.col.s32." type                   \
      ".s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])                \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (same<T, i8>) {
    TFKILN_INTEGER_MMA("s8");
  } else {
    TFKILN_INTEGER_MMA("u8");
  }
}

/// d[16x8] += a b over a depth of 32 bytes: 32 of f8, 16 halves, or 8 floats as TF32.
template <class T>
INLINE void mma(float (&d)[4], const Vec<u32, 4>& a, u32 b0, u32 b1) {
#define TFKILN_MMA(shape, type)                                    \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type      \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : TFKILN_SUMS(d)                                             \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
#if __CUDA_ARCH__ >= 800
  if constexpr (same<T, f16>) {
    TFKILN_MMA("m16n8k16", "f16");
  } else if constexpr (same<T, bf16>) {
    TFKILN_MMA("m16n8k16", "bf16");
  } else if constexpr (same<T, f8>) {
    TFKILN_MMA("m16n8k32", "e4m3");
  } else {
    TFKILN_MMA("m16n8k8", "tf32");
  }
#else
  mma<T>(d, a[0], a[1], b0);
  mma<T>(d, a[2], a[3], b1);
#endif
}

/// The tensor core would cut the extra bits off instead.
INLINE u32 round_to_tf32(u32 bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

/// Four 8x8 matrices of halves; lane i gives the shared address of row i % 8 of matrix i / 8.
template <bool transposed = false>
INLINE Vec<u32, 4> load_matrices(u32 address) {
  Vec<u32, 4> m;
  if constexpr (transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                 : "r"(address)
                 : "memory");
  }
  return m;
}

/// Writes a 16x16 fragment of halves to the shared tile at `tile`, whose rows are `pitch` bytes apart.
template <int pitch>
INLINE void store_fragment(char* tile, const Vec<u32, 4>& m) {
#if __CUDA_ARCH__ >= 900
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(
                   shared_address(tile) + lane() % 16 * pitch + lane() / 16 * 16),
               "r"(m[0]), "r"(m[1]), "r"(m[2]), "r"(m[3])
               : "memory");
#else
  UNROLL for (int i = 0; i < 4; ++i) {
    *reinterpret_cast<u32*>(tile + (quad() + i % 2 * 8) * pitch + i / 2 * 16 + in_quad() * 4) = m[i];
  }
#endif
}

/// Starts copying 16 bytes to shared memory, or zeros if not `real`.
INLINE void copy_async(void* target, const void* source, bool real = true) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(target)), "l"(source),
               "r"(real ? 16 : 0)
               : "memory");
#else
  *static_cast<uint4*>(target) = real ? *static_cast<const uint4*>(source) : uint4{};
#endif
}

INLINE void await_own_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

/// Waits for the whole block and for all of its copies.
INLINE void await_copies() {
  await_own_copies();
  __syncthreads();
}

/// A tile of sums, in `parts` that warps computed over different stretches of the depth. They meet in shared
/// memory, from where the whole block runs the epilogue on vectors of neighbouring columns.
template <class Epilogue, int threads, int parts, int rows, int columns>
class SharedSums {
  static constexpr int width = Epilogue::width, vectors = columns / width;
  static constexpr int rounds = ceil_div(rows * vectors, threads);
  static constexpr int pitch = columns | 8;

 public:
  /// Issues the epilogue's loads. `place(row of the tile)` gives the output row, or one beyond `m`.
  template <Index n, class Place>
  INLINE void prepare(const Params& p, Index m, Index first_column, const Place& place) {
    UNROLL for (int i = 0; i < rounds; ++i) {
      const u32 at = i * threads + threadIdx.x;
      const Index row = place(at / vectors), column = first_column + at % vectors * width;
      wanted_[i] = at < rows * vectors && row < m && column < n;
      offsets_[i] = row * n + column;
      epilogues_[i].load(p, min(row, m - 1), min(column, n - width));
    }
  }

  template <class T>
  INLINE static void put(u32 part, u32 first_row, u32 first_column, const T (&fragment)[4]) {
    const u32 at = (part * rows + first_row + quad()) * pitch + first_column + 2 * in_quad();
    store(shared_memory, at, Vec<float, 2>{float(fragment[0]), float(fragment[1])});
    store(shared_memory, at + 8 * pitch, Vec<float, 2>{float(fragment[2]), float(fragment[3])});
  }

  /// Call after a barrier that follows every put().
  INLINE void finish(const Params& p, void* output) const {
    UNROLL for (int i = 0; i < rounds; ++i) {
      if (!wanted_[i]) continue;
      const u32 at = i * threads + threadIdx.x, first = at / vectors * pitch + at % vectors * width;
      auto total = load<float, width>(shared_memory, first);
      UNROLL for (int part = 1; part < parts; ++part) {
        const auto more = load<float, width>(shared_memory, first + part * rows * pitch);
        UNROLL for (int j = 0; j < width; ++j) total[j] += more[j];
      }
      store(output, offsets_[i], epilogues_[i](p, total));
    }
  }

 private:
  Epilogue epilogues_[rounds];
  Index offsets_[rounds];
  bool wanted_[rounds];
};
