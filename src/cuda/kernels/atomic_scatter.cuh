#pragma once

#include "indexed.cuh"

// A scatter of many updates, as three kernels around an array of 64-bit `Total`s: one for each element, or if
// the updates replace, each row's latest update. Floats are combined as doubles, so that their order all but
// never shows in the result.

template <class C>
INLINE Index own_element(const Params& p) {
  await_inputs();
  return Index{blockIdx.x} * C::threads + threadIdx.x;
}

template <class C>
INLINE void start_totals(const Params& p) {
  const Index i = own_element<C>(p);
  auto* totals = static_cast<typename C::Total*>(p.pointers[C::totals]);
  if (i >= C::count) return;
  if constexpr (C::replaces) {
    totals[i] = 0;
  } else {
    totals[i] = element<typename C::Base>(p, i / C::inner, i % C::inner);
  }
}

template <class C>
INLINE void update_totals(const Params& p) {
  using Total = typename C::Total;
  const Index i = own_element<C>(p);
  if (i >= C::count) return;
  const Index update = C::replaces ? i : i / C::inner, column = C::replaces ? 0 : i % C::inner;
  const i64 row = element<typename C::Indices>(p, 0, update);
  if (row < 0 || row >= i64(C::rows)) return;
  u64* total =
      static_cast<u64*>(p.pointers[C::totals]) + (C::replaces ? Index(row) : Index(row) * C::inner + column);
  if constexpr (C::replaces) {
    atomicMax(total, u64{update} + 1);
  } else {
    const Total value = element<typename C::Updates>(p, update, column);
    if constexpr (C::adds && is_int<Total>) {
      atomicAdd(total, static_cast<u64>(value));
    } else if constexpr (C::adds) {
      atomicAdd(reinterpret_cast<double*>(total), value);
    } else {
      for (u64 seen = *static_cast<volatile u64*>(total);;) {
        const u64 expected = seen, wanted = bit_cast<u64>(C::combine(bit_cast<Total>(seen), value));
        if (wanted == expected || (seen = atomicCAS(total, expected, wanted)) == expected) break;
      }
    }
  }
}

template <class C>
INLINE void finish_totals(const Params& p) {
  const Index i = own_element<C>(p), row = i / C::inner, column = i % C::inner;
  const auto* totals = static_cast<const typename C::Total*>(p.pointers[C::totals]);
  if (i >= C::count) return;
  if constexpr (C::replaces) {
    const Index latest = totals[row];
    put<C>(p, i,
           latest > 0 ? element<typename C::Updates>(p, latest - 1, column)
                      : element<typename C::Base>(p, row, column));
  } else {
    put<C>(p, i, totals[i]);
  }
}
