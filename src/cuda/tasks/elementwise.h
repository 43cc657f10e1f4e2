#pragma once

#include "cuda/layout.h"

// Groups without a product: loops, concatenations and reductions.

namespace tfkiln::cuda {

/// Where a kernel writes.
struct Destination {
  Pointer pointer;
  DType dtype = DType::float32;
};

Destination output_of(const Layout& layout, const passes::Group& group);

/// Writes `program` densely, for each of `size` indices. Its anchor instruction, if any, reads `anchor`.
/// A `general` one takes single elements, which suits every size.
Launch loop_launch(const Layout& layout, passes::Program program, std::int64_t size, const Destination& to,
                   const Destination& anchor = {}, bool general = false);

/// Adds to `candidate` a launch that copies the operand to scratch, densely and in `dtype`.
Pointer stage(const Layout& layout, Candidate& candidate, const passes::Operand& operand, DType dtype);

/// One kernel for consecutive loops. Where one reads another, it computes the value again.
Candidates loop_candidates(const Layout& layout, std::span<const passes::Group> loops);
/// Whether `next` is a loop that can share a kernel with those before it, and is brief enough to gain by
/// that.
bool can_join(const Layout& layout, std::span<const passes::Group> loops, const passes::Group& next);
Candidates assemble_candidates(const Layout& layout, const passes::Group& group);
/// A `sequel` is a loop that takes the rows' result whole and in order. Both outputs are written.
Candidates rows_candidates(const Layout& layout, const passes::Group& group,
                           const passes::Group* sequel = nullptr);

}  // namespace tfkiln::cuda
