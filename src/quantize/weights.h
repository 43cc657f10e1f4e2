#pragma once

#include "ir/graph.h"
#include "quantize/coding.h"

// A product's weights in 8 bits. Everything is a derived constant, so that a new shape passes over no weight.

namespace tfkiln::quantize {

/// Weights [..., channels, features], with the steps of the product's input multiplied in.
class Weights {
 public:
  /// With `keeps_grid`, a feature's weights that already lie on 8-bit levels stay on those.
  Weights(ir::Constant floats, const Coding& input, bool keeps_grid);

  /// The least step for each feature.
  ir::Constant finest_steps() const;
  /// The weights as levels of these steps, which are also the factors from the product to real values.
  ir::Constant levels(const ir::Constant& steps) const;
  /// For each feature, what rounding the weights takes from the result for an input of these channel means.
  ir::Constant rounding_loss(const ir::Constant& steps, std::span<const float> means) const;

 private:
  ir::Constant floats_, input_steps_;
  DType dtype_;
  bool keeps_grid_;
};

/// For each feature, the sum of its int8 weights, as float32.
ir::Constant feature_sums(const ir::Constant& levels);

/// A float32 vector.
Tensor vector_of(std::span<const float> values);

}  // namespace tfkiln::quantize
