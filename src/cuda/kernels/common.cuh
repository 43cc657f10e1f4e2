#pragma once

// What every kernel shares: element types, vectors, parameters and the dependent-launch protocol.
//
// The generator defines TFKILN_INDEX, TFKILN_MAPS, TFKILN_POINTERS and TFKILN_APPROXIMATE, includes one
// template, and instantiates it with a struct `C` of compile-time constants and functors. A functor is a
// scalar program over `width` neighbouring columns of a row: load() issues its memory reads, and
// operator() computes, so that a template can put other work between the two.

#define INLINE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

/// Unsigned, so that division by a constant is cheap; negative strides work by wrapping around.
using Index = TFKILN_INDEX;

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

template <class A, class B>
constexpr bool same = false;
template <class A>
constexpr bool same<A, A> = true;
template <class T>
constexpr bool is_half = same<T, f16> || same<T, bf16>;

template <bool condition, class A, class B>
struct Choose {
  using Type = B;
};
template <class A, class B>
struct Choose<true, A, B> {
  using Type = A;
};

/// The type in which stored `T`s are computed.
template <class T>
using Wide = typename Choose<is_half<T>, float, T>::Type;

template <int n>
struct Tag {};

__host__ __device__ constexpr int ceil_div(i64 a, i64 b) { return static_cast<int>((a + b - 1) / b); }
__host__ __device__ constexpr int least(int a, int b) { return a < b ? a : b; }
__host__ __device__ constexpr int greatest(int a, int b) { return a > b ? a : b; }

template <class To, class From>
INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T, int n>
struct alignas(least(sizeof(T) * n, 16)) Vec {
  T elements[n];

  INLINE T& operator[](int i) { return elements[i]; }
  INLINE const T& operator[](int i) const { return elements[i]; }
};

/// The 32-bit registers that hold a vector of at least four bytes.
template <class T, int n>
INLINE Vec<u32, sizeof(T) * n / 4> words(const Vec<T, n>& vector) {
  return bit_cast<Vec<u32, sizeof(T) * n / 4>>(vector);
}

template <class T>
INLINE Wide<T> widen(T value) {
  if constexpr (same<T, f16>) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide;
  } else if constexpr (same<T, bf16>) {
    return __uint_as_float(static_cast<u32>(value.bits) << 16);
  } else {
    return value;
  }
}

template <class T>
INLINE T narrow(Wide<T> value) {
  if constexpr (same<T, f16>) {
    f16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(value));
    return half;
  } else if constexpr (same<T, bf16>) {
    const u32 bits = __float_as_uint(value);
    return {static_cast<u16>((value != value ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
  } else {
    return value;
  }
}

/// Two halves in one register, `low` first.
template <class T>
INLINE u32 pack(float low, float high) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  if constexpr (same<T, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  return narrow<T>(low).bits | static_cast<u32>(narrow<T>(high).bits) << 16;
#endif
}

template <class T, int n>
INLINE Vec<T, n> narrow(const Vec<Wide<T>, n>& values) {
  if constexpr (is_half<T> && n > 1) {
    Vec<u32, n / 2> pairs;
    UNROLL for (int i = 0; i < n / 2; ++i) pairs[i] = pack<T>(values[2 * i], values[2 * i + 1]);
    return bit_cast<Vec<T, n>>(pairs);
  } else {
    Vec<T, n> result;
    UNROLL for (int i = 0; i < n; ++i) result[i] = narrow<T>(values[i]);
    return result;
  }
}

/// The widest built-in type that moves part of an object of this size in one access.
template <int bytes>
using Word = typename Choose<
    bytes >= 16, uint4,
    typename Choose<
        bytes == 8, uint2,
        typename Choose<bytes == 4, u32, typename Choose<bytes == 2, u16, u8>::Type>::Type>::Type>::Type;

/// `n` elements at `offset`, a multiple of n. Only what no kernel ever writes may be read as `constant`:
/// under dependent launch the read-only cache is not coherent with the kernel before.
template <class T, int n, bool constant = false>
INLINE Vec<T, n> load(const void* base, Index offset) {
  using W = Word<sizeof(T) * n>;
  Vec<W, sizeof(T) * n / sizeof(W)> parts;
  const W* source = reinterpret_cast<const W*>(static_cast<const T*>(base) + offset);
  UNROLL for (int i = 0; i < sizeof(parts) / sizeof(W); ++i) {
    if constexpr (constant) {
      parts[i] = __ldg(source + i);
    } else {
      parts[i] = source[i];
    }
  }
  return bit_cast<Vec<T, n>>(parts);
}

template <class T, int n>
INLINE void store(void* base, Index offset, const Vec<T, n>& values) {
  using W = Word<sizeof(T) * n>;
  const auto parts = bit_cast<Vec<W, sizeof(T) * n / sizeof(W)>>(values);
  W* target = reinterpret_cast<W*>(static_cast<T*>(base) + offset);
  UNROLL for (int i = 0; i < sizeof(parts) / sizeof(W); ++i) target[i] = parts[i];
}

template <class T>
INLINE T shuffle_xor(T value, int mask) {
  if constexpr (sizeof(T) < 4) {
    return static_cast<T>(__shfl_xor_sync(~0U, static_cast<int>(value), mask));
  } else {
    return __shfl_xor_sync(~0U, value, mask);
  }
}

struct alignas(64) TensorMap {
  u64 opaque[16];
};

/// The host writes this layout in step.cpp.
struct Params {
#if TFKILN_MAPS > 0
  TensorMap maps[TFKILN_MAPS];
#endif
  /// Set for every other kernel, which then starts on the data that the one before left in L2.
  u64 backwards;
  void* pointers[TFKILN_POINTERS];
};

INLINE Index in_cache_order(const Params& p, Index position, Index count) {
  return p.backwards != 0 ? count - 1 - position : position;
}

/// Returns when all earlier kernels have finished, and lets the next one start. Every block must call it, and
/// until then may read only constants and write no global memory. Starting the next kernel any sooner is
/// slower: its waiting blocks crowd out those that have work.
INLINE void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;\ngriddepcontrol.launch_dependents;" ::: "memory");
#endif
}

extern __shared__ __align__(1024) char shared_memory[];

INLINE u32 shared_address(const void* pointer) { return static_cast<u32>(__cvta_generic_to_shared(pointer)); }
