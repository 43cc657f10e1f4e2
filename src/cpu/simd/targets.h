#pragma once

// Comes before any Highway header. Each instruction set costs a compile of every routine, so only those that
// differ in kind are kept; kernels hold vectors in arrays, which rules out the scalable ones.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE | HWY_RVV)
