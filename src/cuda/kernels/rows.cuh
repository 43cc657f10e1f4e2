#pragma once

#include "scalar.cuh"

// Programs with reductions along a row: sums, softmax, the norms. A team of threads takes each row, in one
// pass for each reduction and one to write. With `held_steps`, a row stays in the team's registers.
//
// With `interleaved`, neighbouring threads take neighbouring rows, for data that is contiguous that way. A
// `Sequel` makes a second output of the first.

template <class C>
class RowTeam {
  using Body = typename C::Body;
  static constexpr int width = Body::width;
  static constexpr int teams = C::threads / C::team;
  static constexpr bool resident = C::held_steps > 0;

 public:
  INLINE explicit RowTeam(const Params& p)
      : p_(p),
        team_(C::interleaved ? threadIdx.x % teams : threadIdx.x / C::team),
        member_(C::interleaved ? threadIdx.x / teams : threadIdx.x % C::team),
        // A team beyond the end repeats the last row, as it must take part in the barriers.
        row_(min(in_cache_order(p, blockIdx.x, gridDim.x) * teams + team_, Index(C::rows - 1))) {}

  INLINE void run() {
    if constexpr (resident) {
      UNROLL for (int step = 0; step < C::held_steps; ++step) {
        bodies_[step].load(p_, row_, min(column(step), Index(C::columns - width)));
      }
    }
    reduce<0>();
    void* output = p_.pointers[C::output];
    if constexpr (C::one_per_row) {
      if constexpr (!resident) bodies_[0].load(p_, row_, 0);
      if (member_ == 0) store(output, row_, Vec<typename Body::Result, 1>{bodies_[0](p_, totals_)[0]});
    } else {
      visit([&](const Body& body, Index at) {
        const auto result = body(p_, totals_);
        store(output, row_ * C::columns + at, result);
        if constexpr (C::has_sequel) {
          typename C::Sequel sequel;
          sequel.load(p_, row_, at);
          store(p_.pointers[C::sequel_output], row_ * C::columns + at, sequel(p_, widen(result)));
        }
      });
    }
  }

 private:
  INLINE Index column(int step) const { return (Index(step) * C::team + member_) * width; }

  template <class Visitor>
  INLINE void visit(const Visitor& visitor) {
    if constexpr (resident) {
      UNROLL for (int step = 0; step < C::held_steps; ++step) {
        if (column(step) < C::columns) visitor(bodies_[step], column(step));
      }
    } else {
      constexpr int batch = 8;
      for (int first = 0; first < ceil_div(C::columns, C::team * width); first += batch) {
        Body bodies[batch];
        UNROLL for (int i = 0; i < batch; ++i) {
          bodies[i].load(p_, row_, min(column(first + i), Index(C::columns - width)));
        }
        UNROLL for (int i = 0; i < batch; ++i) {
          if (column(first + i) < C::columns) visitor(bodies[i], column(first + i));
        }
      }
    }
  }

  template <int pass>
  INLINE void reduce() {
    if constexpr (pass < Body::reductions) {
      constexpr Tag<pass> tag;
      auto total = Body::identity(tag);
      visit([&](const Body& body, Index) {
        const auto terms = body.terms(tag, p_, totals_);
        UNROLL for (int i = 0; i < width; ++i) total = Body::combine(tag, total, terms[i]);
      });
      Body::total(tag, totals_) = across_team(tag, total);
      reduce<pass + 1>();
    }
  }

  template <int pass, class T>
  INLINE T across_team(Tag<pass> tag, T total) const {
    constexpr int lane_gap = C::interleaved ? teams : 1;
    constexpr int in_warp = least(C::team, greatest(32 / lane_gap, 1));
    UNROLL for (int gap = 1; gap < in_warp; gap *= 2) {
      total = Body::combine(tag, total, shuffle_xor(total, gap * lane_gap));
    }
    if constexpr (C::team > in_warp) {
      T* partial = reinterpret_cast<T*>(shared_memory);
      if (pass > 0) __syncthreads();
      if (member_ % in_warp == 0) partial[member_ / in_warp * teams + team_] = total;
      __syncthreads();
      total = partial[team_];
      UNROLL for (int i = 1; i < C::team / in_warp; ++i) total =
          Body::combine(tag, total, partial[i * teams + team_]);
    }
    return total;
  }

  const Params& p_;
  const u32 team_, member_;
  const Index row_;
  Body bodies_[greatest(C::held_steps, 1)];
  typename Body::Totals totals_;
};

template <class C>
INLINE void rows(const Params& p) {
  await_inputs();
  RowTeam<C>(p).run();
}
