#pragma once

#include "scalar.cuh"

// Scatter, scan and selection: the operations whose access pattern no scalar program describes.

template <class Functor>
INLINE auto element(const Params& p, Index row, Index column) {
  Functor functor;
  functor.load(p, row, column);
  return functor(p)[0];
}

template <class C, class T>
INLINE void put(const Params& p, Index offset, T value) {
  using Result = typename C::Result;
  static_cast<Result*>(p.pointers[C::output])[offset] = narrow<Result>(static_cast<Wide<Result>>(value));
}

/// Updates an output that already holds the base. Each warp owns some rows and 32 columns, and applies the
/// updates to them in order, so the result is the same on every run.
template <class C>
INLINE void scatter(const Params& p) {
  await_inputs();
  const Index warp = (Index{blockIdx.x} * C::threads + threadIdx.x) / 32, lane = threadIdx.x % 32;
  const Index owner = warp / C::bands, column = warp % C::bands * 32 + lane;
  for (Index first = 0; first < C::count; first += 32) {
    const i64 row = first + lane < C::count ? element<typename C::Indices>(p, 0, first + lane) : -1;
    u32 mine = __ballot_sync(~0U, row >= 0 && row < i64(C::rows) && Index(row) % C::owners == owner);
    for (; mine != 0; mine &= mine - 1) {
      const int from = __ffs(mine) - 1;
      const Index offset = Index(__shfl_sync(~0U, row, from)) * C::inner + column;
      if (column >= C::inner) continue;
      const auto old = widen(static_cast<const typename C::Result*>(p.pointers[C::output])[offset]);
      put<C>(p, offset, C::combine(old, element<typename C::Updates>(p, first + from, column)));
    }
  }
}

/// Folds the rows from `begin` to `end` of a column into `total`, and shows each running total to `visit`.
template <class C, class T, class Visitor>
INLINE T fold_rows(const Params& p, T total, Index begin, Index end, Index column, const Visitor& visit) {
  constexpr int batch = 8;
  for (Index row = begin; row < end; row += batch) {
    T values[batch];
    UNROLL for (int i = 0; i < batch; ++i) values[i] =
        element<typename C::Source>(p, min(row + i, end - 1), column);
    UNROLL for (int i = 0; i < batch; ++i) {
      if (row + i < end) visit(row + i, total = C::combine(total, values[i]));
    }
  }
  return total;
}

/// A team of threads takes each line; a member totals its own stretch, then replays it after the others'.
/// Neighbouring threads take neighbouring lines.
template <class C>
INLINE void scan(const Params& p) {
  using T = decltype(C::identity());
  constexpr int teams = C::threads / C::team;
  const Index stretch = ceil_div(C::length, C::team), member = threadIdx.x / teams;
  await_inputs();
  const Index line = min(Index{blockIdx.x} * teams + threadIdx.x % teams, Index(C::lines - 1)),
              column = line % C::inner;
  const Index first = line / C::inner * C::length;
  const Index begin = first + min(member * stretch, Index(C::length)),
              end = min(begin + stretch, first + C::length);
  T total = C::identity();
  if constexpr (C::team > 1) {
    T* totals = reinterpret_cast<T*>(shared_memory);
    totals[threadIdx.x] = fold_rows<C>(p, total, begin, end, column, [](Index, T) {});
    __syncthreads();
    for (u32 other = threadIdx.x % teams; other < threadIdx.x; other += teams)
      total = C::combine(total, totals[other]);
  }
  fold_rows<C>(p, total, begin, end, column,
               [&](Index row, T sum) { put<C>(p, row * C::inner + column, sum); });
}

/// For long lines that lie contiguously: a warp takes each, 32 neighbouring elements at a time.
template <class C>
INLINE void scan_along(const Params& p) {
  using T = decltype(C::identity());
  using Moved = typename Choose<sizeof(T) < 4, int, T>::Type;
  constexpr int batch = 8;
  await_inputs();
  const Index line = (Index{blockIdx.x} * C::threads + threadIdx.x) / 32, lane = threadIdx.x % 32;
  if (line >= C::lines) return;
  const Index end = (line + 1) * C::length;
  T before = C::identity();
  for (Index first = line * C::length; first < end; first += 32 * batch) {
    T values[batch];
    UNROLL for (int i = 0; i < batch; ++i) values[i] =
        element<typename C::Source>(p, min(first + 32 * i + lane, end - 1), 0);
    UNROLL for (int i = 0; i < batch; ++i) {
      UNROLL for (int gap = 1; gap < 32; gap *= 2) {
        const T left = __shfl_up_sync(~0U, Moved(values[i]), gap);
        if (lane >= gap) values[i] = C::combine(left, values[i]);
      }
      const T total = C::combine(before, values[i]);
      if (first + 32 * i + lane < end) put<C>(p, first + 32 * i + lane, total);
      before = __shfl_sync(~0U, Moved(total), 31);
    }
  }
}

enum class Ranking { least, greatest, greatest_or_nan };

template <class C>
struct Entry {
  typename C::Key key;
  /// Negative for no entry, which comes after all others.
  i64 position;

  INLINE bool before(const Entry& other) const {
    if (position < 0 || other.position < 0) return position >= 0;
    const bool nan = key != key, other_nan = other.key != other.key;
    if (nan != other_nan) return nan == (C::ranking == Ranking::greatest_or_nan);
    if (nan || key == other.key) return position < other.position;
    return C::ranking == Ranking::least ? key < other.key : key > other.key;
  }
};

/// The positions of each row's first `count` entries, in one pass of a team for each.
template <class C>
INLINE void select_best(const Params& p) {
  await_inputs();
  const Index thread = Index{blockIdx.x} * C::threads + threadIdx.x, member = thread % C::team;
  const Index row = min(thread / C::team, Index(C::rows - 1));
  Entry<C> last = {};
  for (u32 rank = 0; rank < C::count; ++rank) {
    Entry<C> best = {{}, -1};
    const auto consider = [&](const Entry<C>& entry) { best = entry.before(best) ? entry : best; };
    for (Index column = member; column < C::columns; column += C::team) {
      const Entry<C> entry = {element<typename C::Source>(p, row, column), i64(column)};
      if (rank == 0 || last.before(entry)) consider(entry);
    }
    UNROLL for (int gap = 1; gap < least(C::team, 32); gap *= 2)
        consider({shuffle_xor(best.key, gap), shuffle_xor(best.position, gap)});
    if constexpr (C::team > 32) {
      auto* winners = reinterpret_cast<Entry<C>*>(shared_memory);
      __syncthreads();
      if (threadIdx.x % 32 == 0) winners[threadIdx.x / 32] = best;
      __syncthreads();
      for (int other = 0; other < C::team / 32; ++other)
        consider(winners[(threadIdx.x - member) / 32 + other]);
    }
    if (member == 0) put<C>(p, row * C::count + rank, best.position);
    last = best;
  }
}

/// The same for a large `count`: a block sorts each row, padded to a power of two, with a bitonic network.
template <class C>
INLINE void sort_best(const Params& p) {
  await_inputs();
  Entry<C>* entries = static_cast<Entry<C>*>(p.pointers[C::scratch]) + u64{blockIdx.x} * Index(C::padded);
  for (Index i = threadIdx.x; i < C::padded; i += C::threads) {
    entries[i] =
        i < C::columns ? Entry<C>{element<typename C::Source>(p, blockIdx.x, i), i64(i)} : Entry<C>{{}, -1};
  }
  for (Index run = 2; run <= C::padded; run *= 2) {
    for (Index gap = run / 2; gap > 0; gap /= 2) {
      __syncthreads();
      for (Index pair = threadIdx.x; pair < C::padded / 2; pair += C::threads) {
        const Index i = 2 * pair - (pair & (gap - 1));
        const Entry<C> a = entries[i], b = entries[i + gap];
        if (b.before(a) == ((i & run) == 0)) entries[i] = b, entries[i + gap] = a;
      }
    }
  }
  __syncthreads();
  for (Index i = threadIdx.x; i < C::count; i += C::threads)
    put<C>(p, Index{blockIdx.x} * C::count + i, entries[i].position);
}
