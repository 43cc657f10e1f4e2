#pragma once

#include "cuda/tasks/product.h"

// What the two kernels for a stem share.

namespace tfkiln::cuda {

/// A convolution of few channels, the program that prepares its input, and perhaps a max pool.
struct Stem {
  const Product& conv;
  passes::Program source;
  const passes::Group* pool;
  /// With no pool, a window of one pixel.
  Geometry pooling;

  /// Declares all but the tiling and the weights. The epilogues take `width` features at a time.
  KernelWriter begin(const Layout& layout, int width) const;
};

Candidates marching_stem_candidates(const Layout& layout, const Stem& stem);

}  // namespace tfkiln::cuda
