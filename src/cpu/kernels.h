#pragma once

#include "cpu/planner.h"

// One function for each way to run a group. Halves have been widened, so no kernel computes on them.

namespace tfkiln::cpu {

enum class ConvMethod : std::uint8_t { product, winograd, planar, depthwise, onednn };

/// For a Conv of float32.
ConvMethod choose_conv_method(const Planner& planner, const passes::Group& group);

/// Chooses among the kernels below.
Kernel compile_group(Planner& planner, const passes::Group& group);

/// For each buffer, how many groups read it, and one more if it is an output.
std::vector<int> count_readers(const passes::FusedGraph& fused);

/// An operand of a Dot, repeated to the batch extents of the result. A batch extent of 1 has a stride of 0.
passes::View dot_operand_view(passes::View operand, const Shape& result);

Kernel loop_kernel(Planner& planner, const passes::Group& group);
Kernel assemble_kernel(Planner& planner, const passes::Group& group);
Kernel rows_kernel(Planner& planner, const passes::Group& group);
Kernel single_kernel(Planner& planner, const passes::Group& group);
/// The updates are the third operand, or else the group's program.
Kernel scatter_kernel(Planner& planner, const passes::Group& group);
/// Moves each loop that only computes a Scatter's updates into the Scatter's group.
void inline_scatter_updates(passes::FusedGraph& fused);
Kernel dot_kernel(Planner& planner, const passes::Group& group);
/// A Conv of one group, as a matrix product.
Kernel conv_kernel(Planner& planner, const passes::Group& group);
/// A grouped Conv of float64 or int64, or a Pool of any dtype.
Kernel plain_kernel(Planner& planner, const passes::Group& group);

// The rest are for float32.
/// A Conv for which suits_winograd().
Kernel winograd_kernel(Planner& planner, const passes::Group& group);
bool suits_winograd(const Planner& planner, const passes::Group& group);
/// A Conv for which suits_planes().
Kernel planar_kernel(Planner& planner, const passes::Group& group);
bool suits_planes(const Planner& planner, const passes::Group& group);
/// A Pool, or a Conv with one channel and one feature in each group.
Kernel channelwise_kernel(Planner& planner, const passes::Group& group);
/// Any Conv.
Kernel onednn_conv_kernel(Planner& planner, const passes::Group& group);
Kernel attention_kernel(Planner& planner, const passes::Group& group);

}  // namespace tfkiln::cpu
