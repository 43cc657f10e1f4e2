#include "cpu/kernels.h"

namespace tfkiln::cpu {
namespace {

Kernel compile_conv(Planner& planner, const passes::Group& group) {
  const ir::Node& node = planner.node(group.anchor);
  const ir::Conv& conv = *node.as<ir::Conv>();
  if (suits_winograd(planner, group)) return winograd_kernel(planner, group);
  if (conv.groups == 1) return conv_kernel(planner, group);
  const bool is_depthwise =
      conv.groups == node.type.shape.back() && conv.groups == group.operands[0].view.extents.back();
  return is_depthwise ? channelwise_kernel(planner, group) : onednn_conv_kernel(planner, group);
}

Kernel compile_compute(Planner& planner, const passes::Group& group) {
  const ir::Node& node = planner.node(group.anchor);
  if (node.is<ir::Attention>()) return attention_kernel(planner, group);
  if (node.type.dtype != DType::float32) return plain_kernel(planner, group);
  if (node.is<ir::Conv>()) return compile_conv(planner, group);
  return node.is<ir::Dot>() ? dot_kernel(planner, group) : channelwise_kernel(planner, group);
}

}  // namespace

passes::View dot_operand_view(passes::View operand, const Shape& result) {
  for (std::size_t axis = 0; axis + 2 < result.size(); ++axis) {
    if (operand.extents[axis] == 1) operand.strides[axis] = 0;
    operand.extents[axis] = result[axis];
  }
  return operand;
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
      return single_kernel(planner, group);
  }
}

}  // namespace tfkiln::cpu
