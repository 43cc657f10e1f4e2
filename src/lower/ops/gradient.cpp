// The ops of a gradient with respect to a model's inputs, which a signature may give: saliency maps, forces.

#include <algorithm>

#include "lower/ops/index.h"
#include "lower/ops/nn.h"

namespace tfkiln::lower {
namespace {

/// The operands have one shape. Which of them is the incoming gradient differs from op to op.
template <Value (*Gradient)(Value, Value)>
void elementwise(Context& c) {
  require_same_shape(c, 0, 1);
  c.give(cast(Gradient(widened(c[0]), widened(c[1])), c[0].dtype()));
}

Value of_relu(Value dy, Value x) { return dy * cast(x > 0, dy.dtype()); }
Value of_relu6(Value dy, Value x) { return dy * cast((x > 0) & (x < 6), dy.dtype()); }
Value of_elu(Value dy, Value y) { return select(y < 0, dy * (y + 1), dy); }
Value of_selu(Value dy, Value y) { return dy * select(y < 0, y + 1.7580993408473768, 1.0507009873554805); }
Value of_softplus(Value dy, Value x) { return dy * sigmoid(x); }
Value of_softsign(Value dy, Value x) { return dy / ((abs(x) + 1) * (abs(x) + 1)); }
Value of_tanh(Value y, Value dy) { return dy * (1 - y * y); }
Value of_sigmoid(Value y, Value dy) { return dy * y * (1 - y); }
Value of_sqrt(Value y, Value dy) { return 0.5 * dy / y; }
Value of_rsqrt(Value y, Value dy) { return -0.5 * (dy * y) * (y * y); }
Value of_reciprocal(Value y, Value dy) { return -dy * y * y; }

void leaky_relu_gradient(Context& c) {
  require_same_shape(c, 0, 1);
  c.give(select(c[1] > 0, c[0], c[0] * c.number("alpha")));
}

/// For each of two shapes, the axes of their broadcast over which its gradient is summed.
void broadcast_gradient_axes(Context& c) {
  const std::array shapes{shape_operand(c, 0), shape_operand(c, 1)};
  const std::size_t rank = ir::broadcast_shapes(shapes[0], shapes[1]).size();
  for (Shape shape : shapes) {
    shape.insert(shape.begin(), rank - shape.size(), 1);
    Axes axes = axis_range(0, shapes[0] == shapes[1] ? 0 : rank);
    std::erase_if(axes, [&](std::int64_t axis) { return shape[axis] != 1; });
    c.give(c.builder().integers(axes, c[0].dtype()));
  }
}

void strided_slice_gradient(Context& c) {
  c.give(update_strided_slice(c, c.builder().full(c[4].dtype(), shape_operand(c, 0), 0), c[4]));
}

Value summed_by_channel(Value x) { return flattened(sum(x, axis_range(0, x.rank() - 1))); }

void bias_gradient(Context& c) {
  require_rank_at_least(c, 0, 2);
  c.give(cast(summed_by_channel(widened(to_channels_last(c, c[0]))), c[0].dtype()));
}

void batch_norm_gradient(Context& c) {
  if (c.flag("is_training")) fail<UnsupportedError>("only the gradient of a frozen batch norm is supported");
  require_rank_at_least(c, 0, 2);
  require_same_shape(c, 0, 1);
  const Value dy = widened(to_channels_last(c, c[0])), x = widened(to_channels_last(c, c[1]));
  const Value scale = rsqrt(c.ranked(4, 1) + c.number("epsilon"));
  c.give(cast(from_channels_last(c, dy * (scale * c.ranked(2, 1))), c[0].dtype()));
  c.give(summed_by_channel(dy * (x - c.ranked(3, 1))) * scale);
  c.give(summed_by_channel(dy));
  for (int unused = 0; unused < 2; ++unused) c.give(c.builder().full(dy.dtype(), {0}, 0));
}

using namespace dtypes;
constexpr std::string_view after_input = "gradients, features", after_output = "gradients, outputs",
                           from_output = "y, dy";
constexpr std::string_view norm_operands = "y_backprop, x, scale, mean, variance";
constexpr std::string_view norm_defaults = "data_format=NHWC epsilon=0.0001 is_training=true";
constexpr std::string_view only_frozen = "Only with is_training=false.";

constexpr auto ops = std::to_array<Op>({
    {"BiasAddGrad", "out_backprop", floats, bias_gradient, "data_format=NHWC"},
    {"BroadcastGradientArgs", "s0:constant, s1:constant", indices, broadcast_gradient_axes},
    {"EluGrad", after_output, floats, elementwise<of_elu>},
    {"FusedBatchNormGrad", norm_operands, floats, batch_norm_gradient, norm_defaults, Mode::device,
     only_frozen},
    {"FusedBatchNormGradV2", norm_operands, floats, batch_norm_gradient, norm_defaults, Mode::device,
     only_frozen},
    {"FusedBatchNormGradV3", "y_backprop, x, scale, mean, variance, reserve_space_3", floats,
     batch_norm_gradient, norm_defaults, Mode::device, only_frozen},
    {"InvGrad", from_output, floats, elementwise<of_reciprocal>},
    {"LeakyReluGrad", after_input, floats, leaky_relu_gradient, "alpha=0.2"},
    {"ReciprocalGrad", from_output, floats, elementwise<of_reciprocal>},
    {"Relu6Grad", after_input, reals, elementwise<of_relu6>},
    {"ReluGrad", after_input, reals, elementwise<of_relu>},
    {"RsqrtGrad", from_output, floats, elementwise<of_rsqrt>},
    {"SeluGrad", after_output, floats, elementwise<of_selu>},
    {"SigmoidGrad", from_output, floats, elementwise<of_sigmoid>},
    {"SoftplusGrad", after_input, floats, elementwise<of_softplus>},
    {"SoftsignGrad", after_input, floats, elementwise<of_softsign>},
    {"SqrtGrad", from_output, floats, elementwise<of_sqrt>},
    {"StridedSliceGrad", "shape:constant, begin:constant, end:constant, strides:constant, *dy", reals,
     strided_slice_gradient, "begin_mask=0 end_mask=0 ellipsis_mask=0 new_axis_mask=0 shrink_axis_mask=0"},
    {"TanhGrad", from_output, floats, elementwise<of_tanh>},
});

}  // namespace

Family gradient_ops() { return ops; }

}  // namespace tfkiln::lower
