#include "onnx/translate.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/dtype.h"
#include "ir/text.h"
#include "passes/rewriter.h"

namespace tfkiln::onnx {
namespace {

using ir::ScalarOp;

std::int64_t position_in(const ir::Axes& order, std::int64_t axis) {
  return std::ranges::find(order, axis) - order.begin();
}

ir::Axes joined(ir::Axes first, const ir::Axes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// Translates one node of each kind.
class Translator {
 public:
  Translator(Assembler& out, const ir::Node& node) : out_(out), node_(node) {}

  template <class Kind>
  Held operator()(const Kind& /*kind*/) const {
    fail("the {} of node \"{}\" has no translation", ir::kind_name(node_.operation), node_.origin);
  }

  Held operator()(const ir::Map& /*kind*/) const { return translate_map(out_, node_); }

  Held operator()(const ir::Iota& /*kind*/) const {
    return natural(cast(out_.add("Range", {out_.extent(0), out_.extent(node_.type.size()), out_.extent(1)})));
  }

  Held operator()(const ir::Reshape& /*kind*/) const {
    return natural(out_.reshaped(node_.operands[0], node_.type.shape));
  }

  Held operator()(const ir::Transpose& kind) const {
    Held x = first();
    for (std::int64_t& axis : x.order) axis = position_in(kind.order, axis);
    return x;
  }

  Held operator()(const ir::Broadcast& /*kind*/) const {
    const Held x = first();
    return {out_.add("Expand", {x.name, out_.extents(permuted(node_.type.shape, x.order))}), x.order};
  }

  Held operator()(const ir::Slice& kind) const {
    const Held x = first();
    ir::Axes starts, ends, axes, steps;
    for (const std::int64_t axis : x.order) {
      const std::int64_t count = node_.type.shape[axis], step = kind.step[axis];
      if (count == out_[node_.operands[0]].type.shape[axis] && step == 1) continue;
      const std::int64_t end = kind.start[axis] + (count - 1) * step + (step > 0 ? 1 : -1);
      starts.push_back(kind.start[axis]);
      ends.push_back(end < 0 ? std::numeric_limits<std::int64_t>::min() : end);  // -1 would be the last.
      axes.push_back(position_in(x.order, axis));
      steps.push_back(step);
    }
    return {out_.add("Slice", {x.name, out_.extents(starts), out_.extents(ends), out_.extents(axes),
                               out_.extents(steps)}),
            x.order};
  }

  Held operator()(const ir::Pad& kind) const {
    const Held x = first();
    const ir::Axes amounts = joined(permuted(kind.low, x.order), permuted(kind.high, x.order));
    return {out_.add("Pad", {x.name, out_.extents(amounts), operand(1)}), x.order};
  }

  Held operator()(const ir::Concat& kind) const {
    const ir::Axes order = out_.shared_order(node_.operands);
    std::vector<std::string> parts;
    for (const ir::NodeId part : node_.operands) parts.push_back(out_.read(part, order));
    return {out_.add("Concat", parts, {{"axis", position_in(order, kind.axis)}}), order};
  }

  Held operator()(const ir::Gather& /*kind*/) const {
    return natural(out_.add("Gather", {operand(0), operand(1)}, {{"axis", 1}}));
  }

  Held operator()(const ir::Scatter& kind) const {
    const Shape& updates = out_[node_.operands[2]].type.shape;
    const std::string index =
        out_.add("Expand", {out_.reshaped(node_.operands[1], {updates[0], 1}), out_.extents(updates)});
    return natural(out_.add("ScatterElements", {operand(0), index, operand(2)},
                            {{"reduction", std::string(to_string(kind.combine))}}));
  }

  Held operator()(const ir::Reduce& kind) const {
    const Held x = first();
    ir::Axes axes;
    for (const std::int64_t axis : kind.axes) axes.push_back(position_in(x.order, axis));
    std::ranges::sort(axes);
    const char* op = kind.combine == ScalarOp::add   ? "ReduceSum"
                     : kind.combine == ScalarOp::mul ? "ReduceProd"
                     : kind.combine == ScalarOp::min ? "ReduceMin"
                                                     : "ReduceMax";
    const std::string total = out_.add(op, {x.name, out_.extents(axes)});
    const bool seeks_extreme = kind.combine == ScalarOp::min || kind.combine == ScalarOp::max;
    if (!seeks_extreme || !is_float(node_.type.dtype)) return {total, x.order};
    // Runtimes may pass over a NaN in these, but not in a sum.
    const std::string zero = out_.constant(Tensor::zeros(node_.type.dtype, {}));
    const std::string nans = out_.add("Where", {out_.add("IsNaN", {x.name}), x.name, zero});
    return {out_.add("Add", {total, out_.add("ReduceSum", {nans, out_.extents(axes)})}), x.order};
  }

  Held operator()(const ir::ArgReduce& kind) const {
    const char* op = kind.combine == ScalarOp::min ? "ArgMin" : "ArgMax";
    return natural(out_.add(op, {operand(0)}, {{"axis", 1}, {"keepdims", 0}}));
  }

  Held operator()(const ir::Scan& /*kind*/) const {
    return natural(out_.add("CumSum", {operand(0), out_.extent(1)}));
  }

  Held operator()(const ir::TopK& /*kind*/) const {
    return natural(cast(out_.add("TopK", {operand(0), out_.extents({node_.type.shape[1]})}, {}, 2)));
  }

  Held operator()(const ir::Pool& kind) const {
    const ir::Axes order = channels_first(node_.type.rank());
    Attributes attributes = window_attributes(kind.window);
    if (kind.average) attributes["count_include_pad"] = 1;
    const char* op = kind.average ? "AveragePool" : "MaxPool";
    return {out_.add(op, {out_.read(node_.operands[0], order)}, attributes), order};
  }

 private:
  std::string operand(std::size_t position) const { return out_.read(node_.operands[position]); }
  Held natural(std::string name) const { return {std::move(name), natural_order(node_.type.rank())}; }

  /// The first operand, as it is at hand.
  Held first() const {
    const ir::Axes order = out_.order_of(node_.operands[0]);
    return {out_.read(node_.operands[0], order), order};
  }

  std::string cast(const std::string& name) const {
    return out_.add("Cast", {name}, {{"to", type_number(node_.type.dtype)}});
  }

  Assembler& out_;
  const ir::Node& node_;
};

}  // namespace

Attributes window_attributes(const ir::Window& window) {
  return {{"kernel_shape", window.size},
          {"strides", window.stride},
          {"dilations", window.dilation},
          {"pads", joined(window.low, window.high)}};
}

ir::Axes channels_first(int rank) {
  ir::Axes order = natural_order(rank);
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return order;
}

std::optional<WithConstant> match_with_constant(const ir::Graph& graph, const ir::Node& node, ScalarOp op) {
  if (!passes::is_map(node, op)) return std::nullopt;
  for (const int side : {1, 0}) {
    const auto* constant = graph[node.operands[side]].as<ir::Constant>();
    const ir::NodeId other = node.operands[1 - side];
    if (constant != nullptr && graph[other].type == node.type) return WithConstant{other, constant->value()};
  }
  return std::nullopt;
}

std::vector<std::string> float_bitcasts(const ir::Graph& graph) {
  std::vector<std::string> origins;
  for (const ir::Node& node : graph.nodes) {
    if (passes::is_map(node, ScalarOp::bitcast)) origins.push_back(node.origin);
  }
  return origins;
}

Model translate(const ir::Graph& graph, const std::vector<std::string>& inputs,
                const std::vector<std::string>& outputs) {
  Assembler out(graph, inputs, outputs);
  for (ir::NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const ir::Node& node = graph[id];
    if (node.is<ir::Input>() || node.is<ir::Constant>()) continue;
    out.begin(id);
    std::optional<Held> value = translate_product(out, id);
    if (!value) value = translate_quantization(out, id);
    out.hold(id, value ? *value : std::visit(Translator(out, node), node.operation));
  }
  return out.finish();
}

}  // namespace tfkiln::onnx
