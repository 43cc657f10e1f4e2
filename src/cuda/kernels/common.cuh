#pragma once

// What every kernel shares: element types, vectors, parameters and the dependent-launch protocol.
//
// The generator defines the TFKILN_ macros, includes one template, and instantiates it with a struct `C` of
// constants, sizes and functors. A size is a constant too, or in a kernel for a range of shapes a `Size`. A
// functor is a scalar program over `width` neighbouring columns of a row: load() issues its memory reads, and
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
/// E4M3. Converting it needs compute capability 8.9.
struct f8 {
  u8 bits;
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
using Wide = typename Choose<is_half<T> || same<T, f8>, float, T>::Type;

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
  } else if constexpr (same<T, f8>) {
    u32 pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16{value.bits}));
    return widen(f16{static_cast<u16>(pair)});
  } else {
    return value;
  }
}

template <class T, int n>
INLINE Vec<Wide<T>, n> widen(const Vec<T, n>& values) {
  Vec<Wide<T>, n> wide;
  UNROLL for (int i = 0; i < n; ++i) wide[i] = widen(values[i]);
  return wide;
}

/// Rounds to nearest, and saturates, into the low two bytes; those of `rest` go above them.
template <class T>
INLINE u32 quantize_pair(float low, float high, u32 rest) {
  u32 bytes;
  if constexpr (same<T, f8>) {
    u16 pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    bytes = __byte_perm(pair, rest, 0x5410);
  } else if constexpr (same<T, i8>) {
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %3;"
        : "=r"(bytes)
        : "r"(__float2int_rn(high)), "r"(__float2int_rn(low)), "r"(rest));
  } else {
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %3;"
        : "=r"(bytes)
        : "r"(__float2int_rn(high)), "r"(__float2int_rn(low)), "r"(rest));
  }
  return bytes;
}

template <class T>
INLINE T quantize(float value) {
  return bit_cast<T>(static_cast<u8>(quantize_pair<T>(value, 0, 0)));
}

template <class T, int n>
INLINE Vec<T, n> quantize(const Vec<float, n>& values) {
  if constexpr (n >= 4) {
    Vec<u32, n / 4> packed;
    UNROLL for (int i = 0; i < n; i += 4) {
      packed[i / 4] =
          quantize_pair<T>(values[i], values[i + 1], quantize_pair<T>(values[i + 2], values[i + 3], 0));
    }
    return bit_cast<Vec<T, n>>(packed);
  } else {
    Vec<T, n> result;
    UNROLL for (int i = 0; i < n; ++i) result[i] = quantize<T>(values[i]);
    return result;
  }
}

/// By way of the mantissa of 2^23, as the conversion instruction for bytes runs at an eighth of the rate.
template <class T, int n>
INLINE float byte_as_float(const Vec<T, n>& bytes, int i) {
  constexpr u32 shift = same<T, i8> ? 0x80 : 0;
  const u32 word = words(bytes)[i / 4] ^ shift * 0x01010101;
  return __uint_as_float(__byte_perm(word, 0x4b000000, 0x7440 + i % 4)) - (8388608.0F + shift);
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
  } else if constexpr (same<T, f8>) {
    return quantize<f8>(value);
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
#if TFKILN_SIZES > 0
  /// A value, and the multiplier and the shift that divide by it.
  u32 sizes[TFKILN_SIZES][3];
#endif
};

/// An int that comes with the launch. It reads the kernel's parameter by name, so that templates can use it
/// as they would a constant; all code that does must be inlined.
template <int position>
struct Size {
  template <int word>
  INLINE static u32 read() {
    constexpr int offset = 128 * TFKILN_MAPS + 8 + 8 * TFKILN_POINTERS + 12 * position + 4 * word;
    u32 value;
    asm("ld.param.u32 %0, [kernel_param_0+%1];" : "=r"(value) : "n"(offset));
    return value;
  }
  INLINE operator int() const { return read<0>(); }
};

/// For a dividend in [0, 2^31).
template <class T, int position>
INLINE auto operator/(T a, Size<position> b) {
  return static_cast<decltype(+a)>((__umulhi(a, b.template read<1>()) + a) >> b.template read<2>());
}
template <class T, int position>
INLINE auto operator%(T a, Size<position> b) {
  return a - a / b * b;
}

/// Whether a size is known at compile time to be a multiple of `n`.
__device__ constexpr bool is_multiple(i64 size, int n) { return size % n == 0; }
template <int position>
__device__ constexpr bool is_multiple(Size<position>, int) {
  return false;
}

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
