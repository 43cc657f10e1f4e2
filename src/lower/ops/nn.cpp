// Normalisations, softmax and losses.

#include "lower/ops/nn.h"

#include <algorithm>

namespace tfkiln::lower {
namespace {

Value below_peak(Value logits) { return logits - reduce(logits, ScalarOp::max, {logits.rank() - 1}); }

Value softmax(Value logits) {
  const Value weights = exp(below_peak(logits));
  return weights / sum(weights, {logits.rank() - 1});
}

Value log_softmax(Value logits) {
  const Value shifted = below_peak(logits);
  return shifted - log(sum(exp(shifted), {logits.rank() - 1}));
}

template <Value (*Normalise)(Value)>
void over_classes(Context& c) {
  require_rank_at_least(c, 0, 1);
  c.give(cast(Normalise(widened(c[0])), c[0].dtype()));
}

void cross_entropy(Context& c) {
  const Shape shape = ir::broadcast_shapes(c[0].shape(), c[1].shape());
  require(shape.size() == 2, "the logits and labels must broadcast to a matrix, not to {}", to_string(shape));
  const Value logits = broadcast(widened(c[0]), shape);
  const Value labels = widened(c[1]);
  c.give(cast(flattened(sum(labels * -log_softmax(logits), {1})), c[0].dtype()));
  c.give(cast(softmax(logits) - labels, c[0].dtype()));
}

void sparse_cross_entropy(Context& c) {
  const Value logits = widened(c.ranked(0, 2));
  const Value labels = insert_axis(c.ranked(1, 1), 1);
  const Value chosen =
      gather_batched(log_softmax(logits), 1, labels, 1, c.message("a label is out of range"));
  const Value is_label = equal(labels, c.builder().iota(labels.dtype(), logits.extent(1)));
  c.give(cast(flattened(-chosen), c[0].dtype()));
  c.give(cast(softmax(logits) - cast(is_label, logits.dtype()), c[0].dtype()));
}

void l2_loss(Context& c) {
  const Value x = flattened(widened(c[0]));
  c.give(cast(reshape(sum(x * x, {0}) * 0.5, {}), c[0].dtype()));
}

void local_response_norm(Context& c) {
  const Value x = widened(c.ranked(0, 4));
  const std::int64_t channels = x.extent(3);
  require(c.integer("depth_radius") >= 0, "the radius is negative");
  const std::int64_t radius = std::min(c.integer("depth_radius"), channels);
  const Value squares = pad_or_crop(x * x, 3, radius, radius);
  Value energy = slice_axis(squares, 3, 0, channels);
  for (std::int64_t offset = 1; offset <= 2 * radius; ++offset)
    energy = energy + slice_axis(squares, 3, offset, channels);
  const Value base = c.number("alpha") * energy + c.number("bias");
  const float beta = c.number("beta");
  const Value factor = beta == 0.5F    ? rsqrt(base)
                       : beta == 0.75F ? rsqrt(base) * sqrt(rsqrt(base))
                                       : map(ScalarOp::pow, base, -beta);
  c.give(cast(x * factor, c[0].dtype()));
}

/// Gives the normalised input, the running mean and variance, those of this batch, and scratch.
void fused_batch_norm(Context& c) {
  require(c[0].rank() == 4 || c[0].rank() == 5, "the input must have rank 4 or 5, not the shape {}",
          to_string(c[0].shape()));
  const Value x = to_channels_last(c, c[0]);
  std::array statistics{c[3], c[4], c[3], c[4]};
  if (c.flag("is_training")) {
    const Value rows = cast(as_matrix(x, x.rank() - 1), c[1].dtype());
    const Value centre = flattened(mean(rows, {0}));
    const Value variance = flattened(mean((rows - centre) * (rows - centre), {0}));
    const auto count = static_cast<double>(rows.extent(0));
    statistics = {centre, variance * (count / std::max(count - 1, 1.0)), centre, variance};
    if (const float factor = c.number("exponential_avg_factor"); factor != 1) {
      for (const int i : {0, 1}) statistics[i] = c[3 + i] * (1 - factor) + statistics[i] * factor;
    }
  }
  Value result = batch_norm(x, c[1], c[2], statistics[2], statistics[3], c.number("epsilon"));
  for (int side = 5; side < c.count(); ++side) result = result + to_channels_last(c, c[side]);
  c.give(from_channels_last(
      c, c.has("activation_mode") ? activation(c.string("activation_mode"), result) : result));
  for (const Value statistic : statistics) c.give(statistic);
  c.give(c.builder().scalar(c[1].dtype(), 0));
}

void global_batch_norm(Context& c) {
  const Value scale =
      c.flag("scale_after_normalization") ? c[4] : c.builder().full(c[4].dtype(), c[1].shape(), 1);
  c.give(batch_norm(c.ranked(0, 4), scale, c[3], c[1], c[2], c.number("variance_epsilon")));
}

using namespace dtypes;
constexpr std::string_view norm_operands = "x, scale, offset, mean, variance";
constexpr std::string_view norm_defaults =
    "epsilon=0.0001 exponential_avg_factor=1 data_format=NHWC is_training=true";

constexpr auto ops = std::to_array<Op>({
    {"BatchNormWithGlobalNormalization", "t, m, v, beta, gamma", floats, global_batch_norm},
    {"FusedBatchNorm", norm_operands, floats, fused_batch_norm, norm_defaults},
    {"FusedBatchNormV2", norm_operands, floats, fused_batch_norm, norm_defaults},
    {"FusedBatchNormV3", norm_operands, floats, fused_batch_norm, norm_defaults},
    {"L2Loss", "t", floats, l2_loss},
    {"LRN", "input", floats, local_response_norm, "depth_radius=5 bias=1 alpha=1 beta=0.5"},
    {"LogSoftmax", "logits", floats, over_classes<log_softmax>},
    {"Softmax", "logits", floats, over_classes<softmax>},
    {"SoftmaxCrossEntropyWithLogits", "features, labels", floats, cross_entropy},
    {"SparseSoftmaxCrossEntropyWithLogits", "features, labels", floats, sparse_cross_entropy},
    {"_FusedBatchNormEx", "x, scale, offset, mean, variance, side_input...", floats, fused_batch_norm,
     norm_defaults},
});

}  // namespace

Value batch_norm(Value x, Value scale, Value offset, Value mean, Value variance, float epsilon) {
  for (const Value parameter : {scale, offset, mean, variance}) {
    require(parameter.shape() == Shape{x.extent(-1)}, "a statistic of shape {} does not fit {} channels",
            to_string(parameter.shape()), x.extent(-1));
  }
  const Value factor = widened(scale) * rsqrt(widened(variance) + epsilon);
  return cast((cast(x, factor.dtype()) - widened(mean)) * factor + widened(offset), x.dtype());
}

Value apply_fused_ops(const Context& c, Value x) {
  int next = 2;
  for (const std::string& name : c.strings("fused_ops")) {
    if (name == "BiasAdd") {
      x = x + flattened(c[next++]);
    } else if (name == "Add") {
      x = x + to_channels_last(c, c[next++]);
    } else if (name == "Prelu") {
      x = select(x < 0, x * c[next++], x);
    } else if (name == "FusedBatchNorm") {
      x = batch_norm(x, c[next], c[next + 1], c[next + 2], c[next + 3], c.number("epsilon"));
      next += 4;
    } else {
      x = activation(name, x, c.number("leakyrelu_alpha"));
    }
  }
  return x;
}

Family nn_ops() { return ops; }

}  // namespace tfkiln::lower
