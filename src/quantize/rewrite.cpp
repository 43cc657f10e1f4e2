#include "quantize/rewrite.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <utility>

#include "ir/eight_bit.h"
#include "passes/access.h"
#include "passes/rewriter.h"
#include "quantize/linear.h"
#include "quantize/weights.h"

namespace tfkiln::quantize {
namespace {

using ir::NodeId;
using ir::Value;
using passes::is_map;
using Op = ir::ScalarOp;

ir::Graph run_with_probes(passes::Rewriter& rewriter, const std::function<Value(NodeId)>& rule,
                          std::span<const NodeId> probes) {
  ir::Graph result = rewriter.run(rule);
  if (probes.empty()) return result;
  std::vector<Value> outputs;
  for (const NodeId output : rewriter.graph().outputs) outputs.push_back(rewriter.value(output));
  for (const NodeId probe : probes) outputs.push_back(rewriter.value(probe));
  return rewriter.builder().finish(outputs);
}

class Quantizer {
 public:
  Quantizer(const ir::Graph& graph, const Placement& placement)
      : graph_(graph), placement_(placement), rewriter_(graph) {}

  ir::Graph run(std::span<const NodeId> probes) {
    for (const NodeId input : graph_.inputs) {
      if (placement_.tensors.contains(input)) encode_tensor(input);
    }
    return run_with_probes(rewriter_, [this](NodeId id) { return rewrite(id); }, probes);
  }

 private:
  /// The node's value in floats, which is dropped if nothing reads it.
  Value rewrite(NodeId id) {
    if (std::optional<Linear> form = placement_.inputs.contains(id) ? multiply(id) : extend(id)) {
      rewriter_.replace(id, form->value());
      forms_.emplace(id, std::move(*form));
    }
    if (placement_.tensors.contains(id)) encode_tensor(id);
    return rewriter_.value(id);
  }

  Value row(std::span<const float> values) { return rewriter_.builder().constant(vector_of(values)); }
  Value number(float value) { return row({&value, 1}); }

  void encode_tensor(NodeId id) {
    const CodedTensor& tensor = placement_.tensors.at(id);
    const Value levels = levels_[id] = encode(id, tensor.coding, tensor.replaces_floats);
    forms_.erase(id);
    if (!tensor.replaces_floats || graph_[id].is<ir::Input>()) return;
    const Value step = row(tensor.coding.steps);
    const Linear decoded(ir::cast(levels, DType::float32), step,
                         tensor.coding.zero != 0 ? step * -tensor.coding.zero : Value{});
    rewriter_.replace(id, decoded.value());
    forms_.emplace(id, decoded);
    stored_.insert(id);
  }

  /// With `is_alone`, nothing else needs the node's floats, so the factor may move into what computes them.
  Value encode(NodeId id, const Coding& coding, bool is_alone) {
    if (is_alone && graph_[id].is<ir::Concat>()) return encode_parts(id, coding);
    constexpr float infinity = std::numeric_limits<float>::infinity();
    ValueRange clamp{-infinity, infinity};
    const std::string& origin = graph_[id].origin;
    while (is_alone && !stored_.contains(id) && absorb_clamp(graph_[id], clamp)) {
      id = graph_[id].operands[0];
      is_alone = rewriter_.readers(id) == 1;
    }
    const auto form = is_alone ? forms_.find(id) : forms_.end();
    Linear scaled = form != forms_.end() ? form->second : Linear(rewriter_.value(id));
    rewriter_.builder().set_origin(origin);
    const Value factor = 1 / row(coding.steps);
    Value level = scaled.times(factor).plus(number(coding.zero)).value();

    // A clamp at or beyond the last level is left to the saturation.
    const auto bites = [&](float bound, float last, float side) {
      return std::ranges::any_of(
          coding.steps, [&](float step) { return side * (last - bound / step - coding.zero) >= 0.5F; });
    };
    const auto level_of = [&](float bound) {
      return (bound == 0 ? number(0) : factor * bound) + coding.zero;
    };
    if (bites(clamp.low, coding.levels().low, -1)) level = ir::maximum(level, level_of(clamp.low));
    if (bites(clamp.high, coding.levels().high, 1)) level = ir::minimum(level, level_of(clamp.high));
    return ir::reshape(ir::quantize(level, coding.dtype), graph_[id].type.shape);
  }

  /// Narrows `clamp`, which follows the node, to do the node's work too.
  bool absorb_clamp(const ir::Node& node, ValueRange& clamp) const {
    if (!is_map(node, Op::max) && !is_map(node, Op::min)) return false;
    const std::optional<float> bound = literal_of(graph_[node.operands[1]]);
    if (!bound || std::isnan(*bound)) return false;
    (is_map(node, Op::max) ? clamp.low : clamp.high) = std::clamp(*bound, clamp.low, clamp.high);
    return true;
  }

  /// Lets each part's producer write 8 bits.
  Value encode_parts(NodeId id, const Coding& coding) {
    const ir::Node& node = graph_[id];
    const int axis = node.as<ir::Concat>()->axis;
    std::vector<Value> parts;
    auto steps = coding.steps.begin();
    for (const NodeId operand : node.operands) {
      Coding own = coding;
      if (coding.steps.size() > 1 && axis == node.type.rank() - 1) {
        own.steps.assign(steps, steps + graph_[operand].type.shape.back());
        steps += std::ssize(own.steps);
      }
      parts.push_back(encode(operand, own, rewriter_.readers(operand) == 1));
    }
    rewriter_.builder().set_origin(node.origin);
    return ir::concat(parts, axis);
  }

  Weights weights_of(NodeId layer) const {
    const CodedTensor& input = placement_.tensors.at(placement_.inputs.at(layer));
    return {*graph_[graph_[layer].operands[1]].as<ir::Constant>(), input.coding, input.is_explicit};
  }

  /// The Map that adds a bias to the node, if nothing else reads it; else the node.
  NodeId after_bias(NodeId id) const {
    const NodeId reader = rewriter_.sole_reader(id);
    return reader >= 0 && is_map(graph_[reader], Op::add) && is_row(graph_[reader], 1) ? reader : id;
  }

  /// The other 8-bit Conv of a sum of two, such as a block's last and its projected shortcut; else -1.
  NodeId twin_of(NodeId layer) const {
    const auto may_share = [&](NodeId id) {
      return graph_[id].is<ir::Conv>() && placement_.inputs.contains(id) &&
             !placement_.tensors.at(placement_.inputs.at(id)).is_explicit;
    };
    const NodeId own = after_bias(layer);
    const NodeId sum = rewriter_.sole_reader(own);
    if (!may_share(layer) || sum < 0 || !is_map(graph_[sum], Op::add)) return -1;
    const NodeId other = graph_[sum].operands[graph_[sum].operands[0] == own ? 1 : 0];
    const NodeId twin = is_map(graph_[other], Op::add) ? graph_[other].operands[0] : other;
    const bool is_twin = may_share(twin) && after_bias(twin) == other && rewriter_.readers(other) == 1;
    return is_twin && graph_[twin].type == graph_[layer].type ? twin : -1;
  }

  /// Twins share their steps, so that one accumulator can serve both.
  Value steps_of(NodeId layer) {
    if (const auto known = twin_steps_.find(layer); known != twin_steps_.end()) return known->second;
    const Value own = rewriter_.builder().constant(weights_of(layer).finest_steps());
    const NodeId twin = twin_of(layer);
    if (twin < 0) return own;
    return twin_steps_[twin] =
               ir::maximum(own, rewriter_.builder().constant(weights_of(twin).finest_steps()));
  }

  /// The form's rows lie along the layer's last axis.
  Linear multiply(NodeId id) {
    ir::Builder& builder = rewriter_.builder();
    ir::Operation operation = graph_[id].operation;
    const NodeId tensor = placement_.inputs.at(id);
    const CodedTensor& input = placement_.tensors.at(tensor);
    const float zero = input.coding.zero;
    const Value steps = builder.fold(steps_of(id));
    const ir::Constant levels = weights_of(id).levels(*steps.node().as<ir::Constant>());
    Value x = ir::reshape(levels_.at(tensor), graph_[graph_[id].operands[0]].type.shape);
    Value weights = builder.constant(levels);
    if (auto* conv = std::get_if<ir::Conv>(&operation)) {
      if (zero != 0) x = padded_with(x, conv->window, zero);
    } else {
      weights = ir::reshape(weights, {x.extent(-1), weights.extent(-1)});
      x = ir::reshape(x, {x.size() / x.extent(-1), x.extent(-1)});
    }
    const Value sums = ir::reshape(ir::eight_bit_product(operation, x, weights), graph_[id].type.shape);
    Linear result(sums, steps);
    if (zero != 0) result = result.plus(builder.constant(feature_sums(levels)) * -zero * steps);
    if (input.means.empty()) return result;
    return result.plus(
        builder.constant(weights_of(id).rounding_loss(*steps.node().as<ir::Constant>(), input.means)));
  }

  /// Takes the padding out of the window, which would pad with the level 0.
  static Value padded_with(Value x, ir::Window& window, float zero) {
    const auto around = [](ir::Axes& padding) {
      ir::Axes all = std::exchange(padding, ir::Axes(padding.size(), 0));
      all.insert(all.begin(), 0);
      all.push_back(0);
      return all;
    };
    return ir::pad(x, around(window.low), around(window.high), zero);
  }

  bool is_row(const ir::Node& map, int side) const {
    const ir::Node& operand = graph_[map.operands[side]];
    return operand.is<ir::Constant>() && map.type.rank() > 0 &&
           operand.type.size() == operand.type.shape.back();
  }

  /// The form of an operand, if using it computes nothing twice.
  const Linear* foldable(NodeId id) const {
    const auto form = forms_.find(id);
    return form != forms_.end() && (rewriter_.readers(id) == 1 || stored_.contains(id)) ? &form->second
                                                                                        : nullptr;
  }

  /// The form of a node that scales, shifts, adds or moves the values of other forms.
  std::optional<Linear> extend(NodeId id) {
    const ir::Node& node = graph_[id];
    if (node.is<ir::Reshape>() || (node.is<ir::Slice>() && stored_.contains(node.operands[0]))) {
      const Linear* form = foldable(node.operands[0]);
      std::optional<Linear> moved = form != nullptr ? form->moved(node) : std::nullopt;
      if (moved && stored_.contains(node.operands[0])) stored_.insert(id);
      return moved;
    }
    if (!is_map(node, Op::add) && !is_map(node, Op::mul)) return std::nullopt;
    for (const int side : {0, 1}) {
      const Linear* form = foldable(node.operands[side]);
      if (form != nullptr && graph_[node.operands[side]].type == node.type)
        return combine(*form, node, 1 - side);
    }
    return std::nullopt;
  }

  std::optional<Linear> combine(const Linear& form, const ir::Node& node, int other_side) {
    constexpr std::size_t max_terms = 3;
    const NodeId other = node.operands[other_side];
    const Value value = rewriter_.value(other);
    if (is_row(node, other_side)) {
      const Value constant = ir::reshape(value, {value.size()});
      return is_map(node, Op::add) ? form.plus(constant) : form.times(constant);
    }
    if (!is_map(node, Op::add) || graph_[other].type != node.type) return std::nullopt;
    const Linear sum = form.plus(foldable(other) != nullptr ? *foldable(other) : Linear(value));
    return sum.size() <= max_terms ? std::optional(sum) : std::nullopt;
  }

  const ir::Graph& graph_;
  const Placement& placement_;
  passes::Rewriter rewriter_;
  std::map<NodeId, Linear> forms_;
  std::map<NodeId, Value> levels_, twin_steps_;
  /// The nodes whose form only reads an 8-bit buffer back.
  std::set<NodeId> stored_;
};

Value rounded(Value x, Precision precision) {
  if (precision != Precision::tf32)
    return ir::cast(ir::cast(x, precision == Precision::bf16 ? DType::bfloat16 : DType::float16), x.dtype());
  constexpr std::int32_t last_kept_bit = 1 << 13;
  return ir::bitcast((ir::bitcast(x, DType::int32) + last_kept_bit / 2) & -last_kept_bit, x.dtype());
}

}  // namespace

ir::Graph with_eight_bits(const ir::Graph& graph, const Placement& placement,
                          std::span<const NodeId> probes) {
  return Quantizer(graph, placement).run(probes);
}

ir::Graph with_rounding(const LayeredGraph& layered, const Recipe& recipe, std::span<const NodeId> probes) {
  const ir::Graph& graph = layered.graph;
  std::set<NodeId> narrow_layers, narrow_results;
  for (std::size_t i = 0; i < layered.layers.size(); ++i) {
    if (recipe.lifted.contains(layered.layers[i].name)) continue;
    narrow_layers.insert(layered.layers[i].id);
    if (recipe.precision != Precision::tf32) narrow_results.insert(layered.results[i]);
  }
  // What leaves the graph, and what a lifted layer reads, is stored in FP32.
  for (const NodeId output : graph.outputs) narrow_results.erase(output);
  for (const Layer& layer : layered.layers) {
    if (narrow_layers.contains(layer.id)) continue;
    for (NodeId operand : graph[layer.id].operands) {
      while (passes::is_movement(graph, graph[operand])) operand = graph[operand].operands[0];
      narrow_results.erase(operand);
    }
  }
  passes::Rewriter rewriter(graph);
  const auto rule = [&](NodeId id) {
    constexpr std::size_t most_factors = 3;  // An attention's bias is none.
    std::vector<Value> operands = rewriter.operands(id);
    for (std::size_t i = 0; narrow_layers.contains(id) && i < std::min(operands.size(), most_factors); ++i)
      operands[i] = rounded(operands[i], recipe.precision);
    const Value value = rewriter.builder().emit(graph[id], operands);
    return narrow_results.contains(id) ? rounded(value, recipe.precision) : value;
  };
  return run_with_probes(rewriter, rule, probes);
}

}  // namespace tfkiln::quantize
