// Where every reader of a node wants the same part of it, only that part is computed.

#include <algorithm>
#include <utility>

#include "passes/rewriter.h"

namespace tfkiln::passes {
namespace {

using ir::NodeId;
using ir::Value;

/// For each operand, whether only the same part of it is needed. Empty if the node cannot be computed in
/// part.
using Needs = std::vector<bool>;

/// Of a tensor seen as [outer, extent, rest], the `count` positions from `start` of the middle axis.
struct Cut {
  std::int64_t outer = 0, extent = 0, start = 0, count = 0;

  bool operator==(const Cut&) const = default;

  /// The cut that a Slice of one axis makes.
  static std::optional<Cut> read_by(const ir::Graph& graph, const ir::Node& node) {
    const auto* slice = node.as<ir::Slice>();
    if (slice == nullptr || std::ranges::count(slice->step, 1) != node.type.rank()) return std::nullopt;
    const Shape& whole = graph[node.operands[0]].type.shape;
    const auto axis = std::ranges::mismatch(whole, node.type.shape).in1 - whole.begin();
    if (axis == node.type.rank()) return std::nullopt;
    const Cut cut{element_count(std::span(whole).first(axis)), whole[axis], slice->start[axis],
                  node.type.shape[axis]};
    return cut.applied_to(whole) == node.type.shape ? std::optional(cut) : std::nullopt;
  }

  /// Such a reader, once its operand is the cut already.
  static Value read_whole(const ir::Node& /*node*/, const std::vector<Value>& operands) {
    return operands[0];
  }

  Needs needs(const ir::Graph& graph, const ir::Node& node) const {
    const int axis = axis_in(node.type.shape);
    if (axis < 0) return {};
    if (node.is<ir::Reshape>()) return {true};
    const auto shape = [&](std::size_t operand) -> const Shape& {
      return graph[node.operands[operand]].type.shape;
    };
    const auto follows = [&](std::size_t operand) {
      return std::equal(node.type.shape.begin(), node.type.shape.begin() + axis + 1, shape(operand).begin());
    };
    Needs cuts(node.operands.size());
    if (node.is<ir::Map>()) {
      for (std::size_t operand = 0; operand < cuts.size(); ++operand) {
        cuts[operand] = shape(operand)[axis] != 1;
        if (cuts[operand] && !follows(operand)) return {};
      }
      return cuts;
    }
    const int rank = node.type.rank();
    const bool is_row_wise =
        node.is<ir::Reduce>() ||
        (node.is<ir::Dot>() && axis < rank - 1 && (axis == rank - 2 || shape(1)[axis] == 1)) ||
        (node.is<ir::Attention>() && axis == 1 && (cuts.size() == 3 || shape(3)[2] == 1));
    if (!is_row_wise || !follows(0)) return {};
    cuts[0] = true;
    return cuts;
  }

  Value take(Value whole) const {
    const Value cube = ir::reshape(whole, {outer, extent, whole.size() / (outer * extent)});
    const Value part = ir::slice_axis(cube, 1, start, count);
    return axis_in(whole.shape()) < 0 ? part : ir::reshape(part, applied_to(whole.shape()));
  }

  void narrow(ir::Node& node, const Needs& /*needs*/) const { node.type.shape = applied_to(node.type.shape); }

  /// The axis of the shape that holds the middle one, or -1.
  int axis_in(const Shape& shape) const {
    std::int64_t before = 1;
    for (int axis = 0; axis < std::ssize(shape) && outer % before == 0; before *= shape[axis++]) {
      if (before * shape[axis] % (outer * extent) == 0) return axis;
    }
    return -1;
  }

  Shape applied_to(Shape shape) const {
    std::int64_t& cut = shape[axis_in(shape)];
    cut = cut / extent * count;
    return shape;
  }
};

/// Of an image, the pixels whose coordinates are multiples of `stride`.
struct Subsampling {
  ir::Axes stride;

  bool operator==(const Subsampling&) const = default;

  static bool all_are(const ir::Axes& values, std::int64_t value) {
    return std::ranges::count(values, value) == std::ssize(values);
  }

  static bool reads_single_pixels(const ir::Node& node) {
    const auto* conv = node.as<ir::Conv>();
    return conv != nullptr && all_are(conv->window.size, 1) && all_are(conv->window.low, 0) &&
           all_are(conv->window.high, 0);
  }

  /// What a strided 1x1 Conv reads.
  static std::optional<Subsampling> read_by(const ir::Graph& /*graph*/, const ir::Node& node) {
    if (!reads_single_pixels(node) || all_are(node.as<ir::Conv>()->window.stride, 1)) return std::nullopt;
    return Subsampling{node.as<ir::Conv>()->window.stride};
  }

  static Value read_whole(ir::Node node, const std::vector<Value>& operands) {
    std::ranges::fill(std::get<ir::Conv>(node.operation).window.stride, 1);
    return operands[0].builder().emit(node, operands);
  }

  Needs needs(const ir::Graph& graph, const ir::Node& node) const {
    if (node.is<ir::Map>()) return Needs(node.operands.size(), true);
    if (!node.is<ir::Conv>() || read_by(graph, node)) return {};
    return {reads_single_pixels(node), false};
  }

  Value take(Value whole) const {
    for (int axis = 1; const std::int64_t step : stride) {
      whole = ir::slice_axis(whole, axis, 0, (whole.extent(axis) + step - 1) / step, step);
      ++axis;
    }
    return whole;
  }

  void narrow(ir::Node& node, const Needs& needs) const {
    auto* conv = std::get_if<ir::Conv>(&node.operation);
    for (std::size_t axis = 0; conv != nullptr && !needs[0] && axis < stride.size(); ++axis)
      conv->window.stride[axis] *= stride[axis];
  }
};

template <class Part>
class Narrower {
 public:
  explicit Narrower(const ir::Graph& graph) : graph_(graph), rewriter_(graph), plans_(graph.nodes.size()) {
    for (auto id = static_cast<NodeId>(graph.nodes.size()); id-- > 0;) {
      if (rewriter_.readers(id) > 0) plan(id);
    }
  }

  /// Nothing if the graph stays as it is.
  std::optional<ir::Graph> run() {
    if (std::ranges::none_of(plans_, &Plan::is_narrowed)) return std::nullopt;
    return rewriter_.run([this](NodeId id) { return rewrite(id); });
  }

 private:
  struct Plan {
    Part part;
    /// Reads that want just `part`.
    int votes = 0;
    Needs needs;

    bool is_narrowed() const { return !needs.empty(); }
  };

  void vote(NodeId id, const Part& part) {
    Plan& plan = plans_[id];
    if (plan.votes == 0) plan.part = part;
    if (plan.part == part) ++plan.votes;
  }

  void plan(NodeId id) {
    const ir::Node& node = graph_[id];
    Plan& plan = plans_[id];
    if (plan.votes == rewriter_.readers(id)) plan.needs = plan.part.needs(graph_, node);
    for (std::size_t operand = 0; operand < plan.needs.size(); ++operand) {
      if (plan.needs[operand]) vote(node.operands[operand], plan.part);
    }
    if (const std::optional<Part> part = Part::read_by(graph_, node)) vote(node.operands[0], *part);
  }

  Value rewrite(NodeId id) {
    Plan& plan = plans_[id];
    ir::Node node = graph_[id];
    std::vector<Value> operands = rewriter_.operands(id);
    if (Part::read_by(graph_, node) && plans_[node.operands[0]].is_narrowed())
      return Part::read_whole(node, operands);
    if (!plan.is_narrowed()) return {};
    for (std::size_t operand = 0; operand < operands.size(); ++operand) {
      if (!plan.needs[operand] || plans_[node.operands[operand]].is_narrowed()) continue;
      // A Conv takes a stride of its own rather than a copy of its input.
      if (node.is<ir::Conv>()) {
        plan.needs[operand] = false;
      } else {
        operands[operand] = plan.part.take(operands[operand]);
      }
    }
    plan.part.narrow(node, plan.needs);
    return rewriter_.builder().emit(node, operands);
  }

  const ir::Graph& graph_;
  Rewriter rewriter_;
  std::vector<Plan> plans_;
};

}  // namespace

ir::Graph hoist_slices(ir::Graph graph) { return Narrower<Cut>(graph).run().value_or(std::move(graph)); }

ir::Graph hoist_strides(ir::Graph graph) {
  return Narrower<Subsampling>(graph).run().value_or(std::move(graph));
}

}  // namespace tfkiln::passes
