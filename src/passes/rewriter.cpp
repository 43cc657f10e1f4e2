#include "passes/rewriter.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "passes/access.h"

namespace tfkiln::passes {

Rewriter::Rewriter(const ir::Graph& graph)
    : graph_(graph),
      readers_(count_readers(graph)),
      last_reader_(graph.nodes.size(), -1),
      values_(graph.nodes.size()) {
  for (ir::NodeId id = 0; std::cmp_less(id, graph.nodes.size()); ++id) {
    if (readers_[id] == 0) continue;
    for (const ir::NodeId operand : graph[id].operands) last_reader_[operand] = id;
  }
  for (const ir::NodeId input : graph.inputs) value(input);
}

ir::Graph Rewriter::run(const std::function<ir::Value(ir::NodeId)>& rule) {
  for (ir::NodeId id = 0; std::cmp_less(id, graph_.nodes.size()); ++id) {
    if (readers_[id] == 0 || values_[id]) continue;
    builder_.set_origin(graph_[id].origin);
    if (const ir::Value replacement = rule(id)) values_[id] = replacement;
    value(id);
  }
  std::vector<ir::Value> outputs;
  outputs.reserve(graph_.outputs.size());
  for (const ir::NodeId output : graph_.outputs) outputs.push_back(values_[output]);
  return builder_.finish(outputs);
}

ir::Value Rewriter::value(ir::NodeId id) {
  if (!values_[id]) values_[id] = builder_.emit(graph_[id], operands(id));
  return values_[id];
}

std::vector<ir::Value> Rewriter::operands(ir::NodeId id) {
  std::vector<ir::Value> values;
  values.reserve(graph_[id].operands.size());
  for (const ir::NodeId operand : graph_[id].operands) values.push_back(value(operand));
  return values;
}

bool is_map(const ir::Node& node, ir::ScalarOp op) {
  const auto* map = node.as<ir::Map>();
  return map != nullptr && map->op == op;
}

ir::Value arranged(ir::Value x, const View& view) {
  Shape shape = view.extents;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (view.strides[axis] == 0) shape[axis] = 1;
  }
  ir::Axes stored(shape.size());
  std::iota(stored.begin(), stored.end(), 0);
  std::ranges::stable_sort(stored, std::greater(), [&](std::int64_t axis) { return view.strides[axis]; });
  View source{.offset = view.offset};
  ir::Axes order(shape.size());
  for (const std::int64_t axis : stored) {
    order[axis] = std::ssize(source.extents);
    source.extents.push_back(shape[axis]);
    source.strides.push_back(view.strides[axis]);
  }
  if (source.merged() != View::identity(x.size())) return {};
  return ir::transpose(ir::reshape(x, source.extents), order);
}

}  // namespace tfkiln::passes
