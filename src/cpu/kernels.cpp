#include "cpu/kernels.h"

#include "cpu/eight_bit.h"

namespace tfkiln::cpu {
namespace {

Kernel compile_conv(Planner& planner, const passes::Group& group) {
  switch (choose_conv_method(planner, group)) {
    case ConvMethod::product:
      return conv_kernel(planner, group);
    case ConvMethod::winograd:
      return winograd_kernel(planner, group);
    case ConvMethod::planar:
      return planar_kernel(planner, group);
    case ConvMethod::depthwise:
      return channelwise_kernel(planner, group);
    default:
      return onednn_conv_kernel(planner, group);
  }
}

Kernel compile_compute(Planner& planner, const passes::Group& group) {
  const ir::Node& node = planner.node(group.anchor);
  if (node.is<ir::Attention>()) return attention_kernel(planner, group);
  if (is_byte_product(planner.graph(), node)) return byte_product_kernel(planner, group);
  if (node.is<ir::Dot>()) return dot_kernel(planner, group);
  const auto* conv = node.as<ir::Conv>();
  if (node.type.dtype != DType::float32)
    return (conv != nullptr && conv->groups == 1 ? conv_kernel : plain_kernel)(planner, group);
  return conv != nullptr ? compile_conv(planner, group) : channelwise_kernel(planner, group);
}

}  // namespace

std::vector<int> count_readers(const passes::FusedGraph& fused) {
  std::vector<int> readers(fused.graph.nodes.size());
  for (const ir::NodeId output : fused.graph.outputs) ++readers[output];
  for (const passes::Group& group : fused.groups) {
    for (const ir::NodeId buffer : group.reads()) ++readers[buffer];
  }
  return readers;
}

passes::View dot_operand_view(passes::View operand, const Shape& result) {
  for (std::size_t axis = 0; axis + 2 < result.size(); ++axis) {
    if (operand.extents[axis] == 1) operand.strides[axis] = 0;
    operand.extents[axis] = result[axis];
  }
  return operand;
}

ConvMethod choose_conv_method(const Planner& planner, const passes::Group& group) {
  const ir::Node& node = planner.node(group.anchor);
  const Index groups = node.as<ir::Conv>()->groups;
  if (groups == 1 && suits_planes(planner, group)) return ConvMethod::planar;
  if (groups == 1) return suits_winograd(planner, group) ? ConvMethod::winograd : ConvMethod::product;
  const bool is_depthwise =
      groups == node.type.shape.back() && groups == group.operands[0].view.extents.back();
  return is_depthwise ? ConvMethod::depthwise : ConvMethod::onednn;
}

Kernel compile_group(Planner& planner, const passes::Group& group) {
  switch (group.kind) {
    case passes::Group::Kind::loop:
      return loop_kernel(planner, group);
    case passes::Group::Kind::rows:
      return rows_kernel(planner, group);
    case passes::Group::Kind::compute:
      return compile_compute(planner, group);
    case passes::Group::Kind::assemble:
      return assemble_kernel(planner, group);
    default:
      return (planner.node(group.anchor).is<ir::Scatter>() ? scatter_kernel : single_kernel)(planner, group);
  }
}

}  // namespace tfkiln::cpu
