#pragma once

#include "cpu/interpreter.h"

namespace tfkiln::cpu {

/// Whether the node is a product of int8 or uint8 by constant weights, which byte_product_kernel runs.
bool is_byte_product(const ir::Graph& graph, const ir::Node& node);

/// Whether a Dot or Conv of float32 would be faster here in INT8.
bool gains_from_bytes(const ir::Graph& graph, const ir::Node& node);

Kernel byte_product_kernel(Planner& planner, const passes::Group& group);

/// For a byte product, whether the next is the faster kernel.
bool suits_byte_winograd(const Planner& planner, const passes::Group& group);
Kernel byte_winograd_kernel(Planner& planner, const passes::Group& group);

/// Runs a product's whole epilogue on sums that never leave a thread's scratch memory.
class SumsEpilogue {
 public:
  SumsEpilogue(Planner& planner, const passes::Group& group);

  std::size_t scratch_bytes() const { return program_.scratch_bytes(); }
  /// The block is at most Interpreter::block_size wide.
  void run(const Frame& frame, std::byte* scratch, const Block& block, const float* sums, Index pitch) const;

 private:
  Index columns_;
  Interpreter program_;
  Slot output_;
  Strided layout_;
};

}  // namespace tfkiln::cpu
