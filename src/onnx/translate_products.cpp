// Dots and Convs. In 8 bits they take the form that TensorRT fuses: the input passes through QuantizeLinear
// and DequantizeLinear with one scale, the stored weights through DequantizeLinear with a scale for each
// feature, and the product itself is written in floats.

#include <algorithm>
#include <cmath>

#include "ir/eight_bit.h"
#include "onnx/translate.h"
#include "passes/rewriter.h"

namespace tfkiln::onnx {
namespace {

using ir::ScalarOp;
using passes::is_map;

bool is_valid_scale(float scale) { return scale > 0 && std::isnormal(scale) && std::isnormal(1 / scale); }

/// Nothing unless the node multiplies by scales that Q/DQ nodes can take.
std::optional<WithConstant> match_scaling(const Assembler& out, const ir::Node& node) {
  std::optional<WithConstant> match = match_with_constant(out.graph(), node, ScalarOp::mul);
  const bool fits = match && node.type.dtype == DType::float32 &&
                    std::ranges::all_of(match->constant.values<float>(), is_valid_scale);
  return fits ? match : std::nullopt;
}

bool varies_only_by_feature(const Tensor& constant) { return constant.size() == constant.shape().back(); }

/// An 8-bit tensor, as levels that stand for multiples of `scale`.
struct Levels {
  ir::NodeId id;
  /// What was quantised, or else `id` again.
  ir::NodeId source;
  float scale = 1;
};

Levels levels_of(const Assembler& out, ir::NodeId id) {
  if (!is_map(out[id], ScalarOp::quantize)) return {id, id};
  const ir::NodeId scaled = out[id].operands[0];
  const auto scaling = match_scaling(out, out[scaled]);
  if (!scaling || scaling->constant.size() != 1) return {id, scaled};
  return {id, scaling->other, 1 / scaling->constant.values<float>()[0]};
}

/// A Q or DQ node with zero points of zero.
std::string convert(Assembler& out, const char* op, const std::string& x, const Tensor& scales, DType dtype,
                    Attributes attributes = {}) {
  return out.add(op, {x, out.constant(scales), out.constant(Tensor::zeros(dtype, scales.shape()))},
                 std::move(attributes));
}

Tensor scalar(float value) { return Tensor::copy_of(DType::float32, {}, &value); }

std::string quantized(Assembler& out, const Levels& x, const ir::Axes& order) {
  if (x.source == x.id) return out.read(x.id, order);
  return convert(out, "QuantizeLinear", out.read(x.source, order), scalar(x.scale), out[x.id].type.dtype);
}

/// Each reader gets a pair of its own, after any change of order, so that nothing comes between the two.
std::string dequantized(Assembler& out, const Levels& x, const ir::Axes& order) {
  return convert(out, "DequantizeLinear", quantized(out, x, order), scalar(x.scale), out[x.id].type.dtype);
}

/// A Dot or Conv and what one ONNX operator can do after it.
struct Layer {
  ir::NodeId product;
  std::optional<Tensor> scales, bias;
};

std::optional<Layer> match_layer(const Assembler& out, ir::NodeId id) {
  Layer layer{id};
  const auto absorb = [&](const std::optional<WithConstant>& step, std::optional<Tensor>& slot) {
    if (!step || out.readers(step->other) != 1 || step->constant.shape().empty()) return;
    if (!varies_only_by_feature(step->constant) && step->constant.size() != 1) return;
    layer.product = step->other;
    slot = step->constant;
  };
  absorb(match_with_constant(out.graph(), out[id], ScalarOp::add), layer.bias);
  absorb(match_scaling(out, out[layer.product]), layer.scales);
  const ir::Node& product = out[layer.product];
  if (!product.is<ir::Dot>() && !product.is<ir::Conv>()) return std::nullopt;
  if (layer.scales && !ir::is_eight_bit_product(out.graph(), product)) return std::nullopt;
  if (layer.bias && (product.is<ir::Dot>() || layer.bias->size() != product.type.shape.back()))
    return std::nullopt;
  return layer;
}

/// The layer's input and weights as floats.
std::vector<std::string> factors_of(Assembler& out, const Layer& layer, const ir::Axes& input_order,
                                    const ir::Axes& weight_order) {
  const ir::Node& product = out[layer.product];
  const ir::NodeId weights = product.operands[1];
  if (!ir::is_eight_bit_product(out.graph(), product)) {
    return {out.read(product.operands[0], input_order), out.read(weights, weight_order)};
  }
  const Levels input = levels_of(out, product.operands[0]);
  const Tensor given = layer.scales.value_or(scalar(1));
  const Tensor scales(DType::float32, {product.type.shape.back()});
  for (std::int64_t feature = 0; feature < scales.size(); ++feature) {
    scales.values<float>()[feature] = given.values<float>()[feature % given.size()] / input.scale;
  }
  return {dequantized(out, input, input_order),
          convert(out, "DequantizeLinear", out.read(weights, weight_order), scales, out[weights].type.dtype,
                  {{"axis", product.is<ir::Conv>() ? 0 : 1}})};
}

}  // namespace

std::optional<Held> translate_product(Assembler& out, ir::NodeId id) {
  const std::optional<Layer> layer = match_layer(out, id);
  if (!layer) return std::nullopt;
  out.begin(layer->product);
  const int rank = out[id].type.rank();
  const ir::Axes natural = natural_order(rank);
  const auto* conv = out[layer->product].as<ir::Conv>();
  if (conv == nullptr) return Held{out.add("MatMul", factors_of(out, *layer, natural, natural)), natural};

  ir::Axes features_first{rank - 1, rank - 2};
  features_first.insert(features_first.end(), natural.begin(), natural.end() - 2);
  std::vector<std::string> inputs = factors_of(out, *layer, channels_first(rank), features_first);
  if (layer->bias) inputs.push_back(out.constant(layer->bias->reshaped({layer->bias->size()})));
  Attributes attributes = window_attributes(conv->window);
  attributes["group"] = conv->groups;
  return Held{out.add("Conv", inputs, attributes), channels_first(rank)};
}

std::optional<Held> translate_quantization(Assembler& out, ir::NodeId id) {
  if (is_map(out[id], ScalarOp::quantize)) {
    const Levels x = levels_of(out, id);
    return Held{quantized(out, x, out.order_of(x.source)), out.order_of(x.source)};
  }
  const auto scaling = match_scaling(out, out[id]);
  const bool has_scale = scaling && scaling->constant.size() == 1;
  const ir::Node& cast = out[has_scale ? scaling->other : id];
  if (!is_map(cast, ScalarOp::cast) || cast.type.dtype != DType::float32) return std::nullopt;
  if (!is_map(out[cast.operands[0]], ScalarOp::quantize)) return std::nullopt;
  const Levels x = levels_of(out, cast.operands[0]);
  const ir::Axes order = out.order_of(x.source);
  const Tensor scale = has_scale ? scaling->constant.reshaped({}) : scalar(1);
  return Held{convert(out, "DequantizeLinear", quantized(out, x, order), scale, out[x.id].type.dtype), order};
}

}  // namespace tfkiln::onnx
