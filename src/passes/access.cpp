#include "passes/access.h"

namespace tfkiln::passes {

bool is_movement(const ir::Graph& graph, const ir::Node& node) {
  if (node.is<ir::Reduce>()) return node.type.shape == graph[node.operands[0]].type.shape;
  return node.is<ir::Reshape>() || node.is<ir::Transpose>() || node.is<ir::Broadcast>() ||
         node.is<ir::Slice>();
}

View movement_view(const ir::Graph& graph, const ir::Node& node) {
  const Shape& source = graph[node.operands[0]].type.shape;
  if (const auto* transpose = node.as<ir::Transpose>()) return transposed_view(source, transpose->order);
  if (node.is<ir::Broadcast>()) return broadcast_view(source, node.type.shape);
  const auto* slice = node.as<ir::Slice>();
  if (slice == nullptr) return View::dense(node.type.shape);
  View view = View::dense(source);
  view.extents = node.type.shape;
  for (std::size_t axis = 0; axis < source.size(); ++axis) {
    view.offset += slice->start[axis] * view.strides[axis];
    view.strides[axis] *= view.extents[axis] == 1 ? 1 : slice->step[axis];
  }
  return view;
}

View broadcast_view(const Shape& operand, const Shape& result) {
  View view = View::dense(operand);
  view.extents = result;
  for (std::size_t axis = 0; axis < operand.size(); ++axis) {
    if (operand[axis] == 1) view.strides[axis] = 0;
  }
  return view;
}

View transposed_view(const Shape& shape, const ir::Axes& order) {
  const View dense = View::dense(shape);
  View view;
  for (const std::int64_t axis : order) {
    view.extents.push_back(shape[axis]);
    view.strides.push_back(dense.strides[axis]);
  }
  return view;
}

Seen trace_movements(const ir::Graph& graph, Seen seen) {
  while (is_movement(graph, graph[seen.id])) {
    std::optional<View> view = compose(seen.view, movement_view(graph, graph[seen.id]));
    if (!view) break;
    seen = {graph[seen.id].operands[0], std::move(*view)};
  }
  return seen;
}

std::vector<int> count_readers(const ir::Graph& graph) {
  std::vector<int> readers(graph.nodes.size());
  for (const ir::NodeId output : graph.outputs) ++readers[output];
  for (std::size_t id = graph.nodes.size(); id-- > 0;) {
    if (readers[id] == 0) continue;
    for (const ir::NodeId operand : graph.nodes[id].operands) ++readers[operand];
  }
  return readers;
}

}  // namespace tfkiln::passes
