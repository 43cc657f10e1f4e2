#pragma once

#include "scalar.cuh"

// Elementwise programs. The blocks are shared out among pieces, which are independent of each other: one
// for each operand of a concatenation, or one for each of several small loops.

template <class... Pieces>
struct PieceList {};

template <class C>
INLINE void run_pieces(const Params&, Index, PieceList<>) {}

template <class C, class Piece, class... Rest>
INLINE void run_pieces(const Params& p, Index block, PieceList<Piece, Rest...>) {
  constexpr int width = Piece::Body::width;
  if (block >= Piece::blocks) return run_pieces<C>(p, block - Piece::blocks, PieceList<Rest...>{});

  const Index i = (block * C::threads + threadIdx.x) * width;
  if (i >= Piece::size || !Piece::wanted(i)) return;
  typename Piece::Body body;
  body.load(p, 0, i);
  store(p.pointers[Piece::output], Piece::place(i), body(p));
}

template <class C>
INLINE void loop(const Params& p) {
  await_inputs();
  run_pieces<C>(p, in_cache_order(p, blockIdx.x, gridDim.x), typename C::Pieces{});
}
