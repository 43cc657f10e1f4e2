#pragma once

#include <memory>

#include "cuda/layout.h"

namespace tfkiln::cuda {

/// Dissolves the layer norms that lie between pipelined products, and returns the layout that results.
///
/// A product of a norm's result reads the norm's source instead, with the gain and the centring folded into
/// its weights, and its epilogue applies the row's scale. A product that adds the norm's result recomputes
/// it.
std::unique_ptr<Layout> fold_norms(std::unique_ptr<Layout> layout);

}  // namespace tfkiln::cuda
