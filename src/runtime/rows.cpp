#include "runtime/rows.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "base/text.h"
#include "lower/tracer.h"
#include "runtime/whole_graph.h"
#include "tf/rewrite.h"

namespace tfkiln::runtime {
namespace {

/// Ends an attempt at the proof.
struct Obstacle {
  std::string reason;
};

/// A node's operand, as lowering saw it.
struct Seen {
  Shape shape;
  bool is_known = false;
  /// Of its elements, if it is a constant.
  std::string fingerprint;
};

struct Visit {
  const tf::Node* node;
  std::vector<Seen> operands;
};

Seen seen(const lower::Item& item) {
  const lower::Cell* cell = lower::as_cell(item);
  if (cell == nullptr || cell->type.dtype == DType::string) return {};
  const auto* constant = cell->value ? cell->value.node().as<ir::Constant>() : nullptr;
  return {cell->type.shape, cell->is_known(),
          constant != nullptr ? constant->fingerprint()
          : cell->constant    ? ir::Constant(*cell->constant).fingerprint()
                              : ""};
}

/// Whether the operand only gives the result its shape, or is passed on as it is.
bool takes_as_shape(const tf::Node& node, std::size_t position) {
  static const std::map<std::string_view, std::size_t> shapes{{"Reshape", 1},
                                                              {"Fill", 0},
                                                              {"BroadcastTo", 1},
                                                              {"Tile", 1},
                                                              {"EmptyTensorList", 0},
                                                              {"TensorListReserve", 0},
                                                              {"TensorListFromTensor", 1},
                                                              {"TensorListGetItem", 2},
                                                              {"TensorListStack", 1},
                                                              {"Conv2DBackpropInput", 0},
                                                              {"Conv3DBackpropInputV2", 0},
                                                              {"Switch", 0}};
  static const std::set<std::string_view> couriers{"Identity",       "IdentityN", "While",
                                                   "StatelessWhile", "Merge",     tf::frame_op};
  const auto found = shapes.find(node.op);
  return (found != shapes.end() && found->second == position) || couriers.contains(node.op) ||
         tf::is_call(node) || (position > 0 && (node.op == "If" || node.op == "StatelessIf"));
}

/// Whether the node only picks, arranges or multiplies the operand's elements. Extents that are made this way
/// are a constant times a power of the batch size, so two sizes tell which.
bool does_shape_arithmetic(const tf::Node& node, std::size_t position) {
  static const std::set<std::string_view> on_any{"Pack", "Mul", "ConcatV2"};
  static const std::set<std::string_view> on_first{
      "Unpack", "StridedSlice", "Slice", "Gather", "GatherV2", "Prod", "Reshape", "ExpandDims", "Squeeze"};
  if (node.op == "Cast")
    return node.get<DType>("DstT") == DType::int32 || node.get<DType>("DstT") == DType::int64;
  return on_any.contains(node.op) || (position == 0 && on_first.contains(node.op));
}

void check_uses_of_batch_size(const Visit& first, const Visit& second) {
  const tf::Node& node = *first.node;
  const auto refuse = [&](std::string_view what) { throw Obstacle{text("{} {}", tf::describe(node), what)}; };
  if (first.node != second.node) refuse("runs only at some batch sizes");
  const bool has_fixed_shapes =
      std::ranges::equal(first.operands, second.operands, {}, &Seen::shape, &Seen::shape);
  if (node.op == "Squeeze" && !has_fixed_shapes && node.get<ir::Axes>("squeeze_dims", {}).empty()) {
    refuse("would drop the axis of a batch of one");
  }
  const bool is_folded = has_fixed_shapes && std::ranges::all_of(first.operands, &Seen::is_known);
  for (std::size_t i = 0; i < first.operands.size(); ++i) {
    const Seen &ours = first.operands[i], &theirs = second.operands[i];
    if (ours.shape != theirs.shape || ours.fingerprint == theirs.fingerprint || takes_as_shape(node, i))
      continue;
    if (!is_folded || !does_shape_arithmetic(node, i)) refuse("computes with the batch size");
  }
}

/// An element belongs to the row `index / run % batch`, by its index along `axis`.
struct Rows {
  int axis = 0;
  std::int64_t extent = 0, run = 1;
};

/// Whether the node treats the positions along this axis of this operand apart, given that its result has
/// such an axis too.
bool works_along(const ir::Node& node, std::size_t operand, int axis) {
  const int rank = node.type.rank();
  if (const auto* slice = node.as<ir::Slice>()) return slice->step[axis] == 1;
  if (node.is<ir::Dot>()) return axis != (operand == 0 ? rank - 1 : rank - 2);
  if (node.is<ir::Gather>() || node.is<ir::Scan>()) return operand == 1 || axis != 1;
  if (node.is<ir::Conv>() || node.is<ir::Pool>() || node.is<ir::ArgReduce>() || node.is<ir::TopK>()) {
    return operand == 0 && axis == 0;
  }
  return node.is<ir::Map>() || node.is<ir::Transpose>() || node.is<ir::Broadcast>() || node.is<ir::Pad>() ||
         node.is<ir::Concat>() || node.is<ir::Reduce>();
}

/// Follows the rows through a graph.
class RowTracker {
 public:
  RowTracker(const ir::Graph& graph, std::int64_t batch) : graph_(&graph), batch_(batch) {
    for (const ir::Node& node : graph.nodes) rows_.push_back(rows_of(node));
  }

  bool leads_with_rows(ir::NodeId id) const {
    return rows_[id] && rows_[id]->axis == 0 && rows_[id]->extent == batch_;
  }

 private:
  [[noreturn]] static void refuse(const ir::Node& node) {
    throw Obstacle{text("node \"{}\" may work across the rows of a batch", node.origin)};
  }

  std::optional<Rows> batch_axis_of(const ir::Node& node) const {
    const Shape& shape = node.type.shape;
    const auto holds_rows = [&](std::int64_t extent) { return extent > 0 && extent % batch_ == 0; };
    const auto found = std::ranges::find_if(shape, holds_rows);
    if (found == shape.end()) return std::nullopt;
    if (std::ranges::count_if(shape, holds_rows) > 1 || *found / batch_ % batch_ == 0) refuse(node);
    return Rows{static_cast<int>(found - shape.begin()), *found, *found / batch_};
  }

  static std::int64_t elements_after(const ir::Node& node, int axis) {
    return element_count(std::span(node.type.shape).subspan(axis + 1));
  }

  Rows reshaped(const ir::Node& node, const Rows& before, Rows after) const {
    const std::int64_t stride = before.run * elements_after((*graph_)[node.operands[0]], before.axis);
    const std::int64_t inner = elements_after(node, after.axis);
    if (stride % inner != 0 || after.extent % (stride / inner * batch_) != 0) refuse(node);
    after.run = stride / inner;
    return after;
  }

  std::optional<Rows> rows_of(const ir::Node& node) const {
    std::optional<Rows> result = batch_axis_of(node);
    std::optional<std::int64_t> run;
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      const std::optional<Rows>& operand = rows_[node.operands[i]];
      if (!operand) continue;
      if (!result) refuse(node);
      if (node.is<ir::Reshape>()) return reshaped(node, *operand, *result);
      if (!works_along(node, i, operand->axis) || operand->extent != result->extent) refuse(node);
      if (run.value_or(operand->run) != operand->run) refuse(node);
      run = result->run = operand->run;
    }
    // Rows come from an input, or are copies of one another.
    if (result && !run && !node.is<ir::Input>() && !node.is<ir::Broadcast>()) refuse(node);
    return result;
  }

  const ir::Graph* graph_;
  std::int64_t batch_;
  std::vector<std::optional<Rows>> rows_;
};

RowProof attempt(lower::Model& model, std::vector<ir::Type> inputs, std::array<std::int64_t, 2> batches) {
  RowProof proof{.batches = batches};
  std::array<std::vector<Visit>, 2> visits;
  for (std::size_t i = 0; i < batches.size(); ++i) {
    for (ir::Type& input : inputs) input.shape[0] = batches[i];
    WholeGraph whole = whole_graph(model, inputs, [&](const tf::Node& node, auto operands) {
      std::ranges::transform(operands, std::back_inserter(visits[i].emplace_back(&node).operands), seen);
    });
    if (!whole.graph) throw Obstacle{"part of the model runs on the host"};
    proof.graphs[i] = std::move(*whole.graph);
  }
  for (std::size_t i = 0; i < std::min(visits[0].size(), visits[1].size()); ++i) {
    check_uses_of_batch_size(visits[0][i], visits[1][i]);
  }
  if (visits[0].size() != visits[1].size()) throw Obstacle{"a loop's length depends on the batch size"};
  for (std::size_t i = 0; i < batches.size(); ++i) {
    const RowTracker tracker(proof.graphs[i], batches[i]);
    for (std::size_t output = 0; output < model.graph().fetches.size(); ++output) {
      if (tracker.leads_with_rows(proof.graphs[i].outputs[output])) continue;
      throw Obstacle{
          text("the output \"{}\" does not have a row for each", model.graph().fetches[output].key)};
    }
  }
  return proof;
}

}  // namespace

RowProof prove_rows_independent(lower::Model& model, std::span<const ir::Type> inputs) {
  if (inputs.empty()) return {"the model has no inputs"};
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const tf::Port& feed = model.graph().feeds[i];
    if (inputs[i].shape.empty() || (feed.shape && (feed.shape->empty() || feed.shape->front() >= 0))) {
      return {text("the input \"{}\" has no open first axis", feed.key)};
    }
  }
  // The first pair is too large for anything of the batch's size to be folded into a constant. The second is
  // for models whose tensors or shape arithmetic the first would overflow.
  std::string obstacle;
  for (const std::array<std::int64_t, 2> batches :
       {std::array<std::int64_t, 2>{65537, 65539}, {1009, 1013}}) {
    try {
      return attempt(model, {inputs.begin(), inputs.end()}, batches);
    } catch (const Obstacle& found) {
      return {found.reason};
    } catch (const Error& error) {
      obstacle = text("at a batch size of {}, {}", batches[0], error.what());
    }
  }
  return {obstacle};
}

}  // namespace tfkiln::runtime
