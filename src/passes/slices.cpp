#include <algorithm>

#include "passes/rewriter.h"

namespace tfkiln::passes {
namespace {

using ir::NodeId;
using ir::Value;

/// Of a tensor seen as [outer, extent, rest], the `count` positions from `start` of the middle axis.
struct Cut {
  std::int64_t outer = 0, extent = 0, start = 0, count = 0;

  bool operator==(const Cut&) const = default;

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

std::optional<Cut> as_cut(const ir::Graph& graph, const ir::Node& node) {
  const auto* slice = node.as<ir::Slice>();
  if (slice == nullptr || std::ranges::count(slice->step, 1) != node.type.rank()) return std::nullopt;
  const Shape& whole = graph[node.operands[0]].type.shape;
  const auto axis = std::ranges::mismatch(whole, node.type.shape).in1 - whole.begin();
  if (axis == node.type.rank()) return std::nullopt;
  const Cut cut{element_count(std::span(whole).first(axis)), whole[axis], slice->start[axis],
                node.type.shape[axis]};
  return cut.applied_to(whole) == node.type.shape ? std::optional(cut) : std::nullopt;
}

/// For each operand, whether the same cut of it gives the cut of the node, or the whole of it is needed.
/// Empty if the node cannot be computed in part.
std::vector<bool> operands_to_cut(const ir::Graph& graph, const ir::Node& node, const Cut& cut) {
  const int axis = cut.axis_in(node.type.shape);
  if (axis < 0) return {};
  if (node.is<ir::Reshape>()) return {true};
  const auto shape = [&](std::size_t operand) -> const Shape& {
    return graph[node.operands[operand]].type.shape;
  };
  const auto follows = [&](std::size_t operand) {
    return std::equal(node.type.shape.begin(), node.type.shape.begin() + axis + 1, shape(operand).begin());
  };
  std::vector<bool> cuts(node.operands.size());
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

class SliceHoister {
 public:
  explicit SliceHoister(const ir::Graph& graph)
      : graph_(graph), rewriter_(graph), plans_(graph.nodes.size()) {
    for (auto id = static_cast<NodeId>(graph.nodes.size()); id-- > 0;) {
      if (rewriter_.readers(id) > 0) plan(id);
    }
  }

  ir::Graph run() {
    if (std::ranges::none_of(plans_, &Plan::is_cut)) return graph_;
    return rewriter_.run([this](NodeId id) { return rewrite(id); });
  }

 private:
  struct Plan {
    Cut cut;
    /// Reads that want just `cut`.
    int votes = 0;
    /// Not empty if only the cut is computed.
    std::vector<bool> operands;

    bool is_cut() const { return !operands.empty(); }
  };

  void vote(NodeId id, const Cut& cut) {
    Plan& plan = plans_[id];
    if (plan.votes == 0) plan.cut = cut;
    if (plan.cut == cut) ++plan.votes;
  }

  void plan(NodeId id) {
    const ir::Node& node = graph_[id];
    Plan& plan = plans_[id];
    if (plan.votes == rewriter_.readers(id)) plan.operands = operands_to_cut(graph_, node, plan.cut);
    for (std::size_t operand = 0; operand < plan.operands.size(); ++operand) {
      if (plan.operands[operand]) vote(node.operands[operand], plan.cut);
    }
    if (const std::optional<Cut> cut = as_cut(graph_, node)) vote(node.operands[0], *cut);
  }

  Value part_of(NodeId id, const Cut& cut) {
    const Value value = rewriter_.value(id);
    if (plans_[id].is_cut()) return value;
    const Value cube = ir::reshape(value, {cut.outer, cut.extent, value.size() / (cut.outer * cut.extent)});
    const Value part = ir::slice_axis(cube, 1, cut.start, cut.count);
    return cut.axis_in(value.shape()) < 0 ? part : ir::reshape(part, cut.applied_to(value.shape()));
  }

  Value rewrite(NodeId id) {
    const Plan& plan = plans_[id];
    std::vector<Value> operands = rewriter_.operands(id);
    if (graph_[id].is<ir::Slice>() && plans_[graph_[id].operands[0]].is_cut()) return operands[0];
    if (!plan.is_cut()) return {};
    ir::Node node = graph_[id];
    for (std::size_t operand = 0; operand < operands.size(); ++operand) {
      if (plan.operands[operand]) operands[operand] = part_of(node.operands[operand], plan.cut);
    }
    node.type.shape = plan.cut.applied_to(node.type.shape);
    return rewriter_.builder().emit(node, operands);
  }

  const ir::Graph& graph_;
  Rewriter rewriter_;
  std::vector<Plan> plans_;
};

}  // namespace

ir::Graph hoist_slices(const ir::Graph& graph) { return SliceHoister(graph).run(); }

}  // namespace tfkiln::passes
