// Rewrites of Dots and Convs with constant weights.

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <utility>

#include "ir/evaluate.h"
#include "passes/access.h"
#include "passes/rewriter.h"

namespace tfkiln::passes {
namespace {

using ir::NodeId;
using ir::Value;
using Op = ir::ScalarOp;

bool has_constant_weights(const ir::Graph& graph, const ir::Node& node) {
  return (node.is<ir::Dot>() || node.is<ir::Conv>()) && graph[node.operands[1]].is<ir::Constant>();
}

/// A Dot of any number of rows with one constant matrix.
bool is_projection(const ir::Graph& graph, const ir::Node& node) {
  if (!node.is<ir::Dot>() || !has_constant_weights(graph, node)) return false;
  const ir::Type& weights = graph[node.operands[1]].type;
  return weights.dtype == node.type.dtype && weights.size() == weights.shape.back() * weights.shape.end()[-2];
}

Value as_matrix(Value x) { return ir::reshape(x, {x.size() / x.extent(-1), x.extent(-1)}); }

/// The Map's operand at `side` for each of `features` columns, if it is a constant that is the same in every
/// row.
std::optional<std::vector<double>> per_feature(const ir::Graph& graph, const ir::Node& map, int side,
                                               std::int64_t features) {
  const auto* constant = graph[map.operands[side]].as<ir::Constant>();
  if (constant == nullptr) return std::nullopt;
  const std::int64_t rows = map.type.size() / features;
  const View view = broadcast_view(constant->type().shape, map.type.shape);
  const std::optional<View> split = view.split({rows, features});
  if (!split || (rows > 1 && split->strides[0] != 0)) return std::nullopt;
  const Tensor numbers = ir::cast(constant->value(), DType::float64);
  std::vector<double> values(features);
  for (std::int64_t feature = 0; feature < features; ++feature) {
    values[feature] = numbers.values<double>()[feature * split->strides[1]];
  }
  return values;
}

/// x * scale + shift, for each feature.
struct Affine {
  std::vector<double> scale, shift;

  /// This followed by `op` with the numbers, which are its operand at `side`.
  std::optional<Affine> then(Op op, const std::vector<double>& numbers, int side) const {
    if (op != Op::add && op != Op::sub && op != Op::mul && (op != Op::div || side == 0)) return std::nullopt;
    Affine next = *this;
    const bool only_scales = op == Op::mul || op == Op::div;
    const double own_sign = op == Op::sub && side == 0 ? -1 : 1, number_sign = op == Op::sub ? -own_sign : 1;
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      const double factor = !only_scales ? own_sign : op == Op::mul ? numbers[i] : 1 / numbers[i];
      next.scale[i] *= factor;
      next.shift[i] = shift[i] * factor + (only_scales ? 0 : number_sign * numbers[i]);
      // Beyond these, folded weights could overflow where the model's own arithmetic does not.
      if (!(std::abs(next.scale[i]) < 1e18 && std::abs(next.shift[i]) < 1e30)) return std::nullopt;
    }
    return next;
  }

  bool scales() const {
    return std::ranges::any_of(scale, [](double factor) { return factor != 1; });
  }
  bool shifts() const {
    return std::ranges::any_of(shift, [](double addend) { return addend != 0; });
  }
};

void fold_affine_after(Rewriter& rewriter, NodeId product) {
  const ir::Node& node = rewriter[product];
  const std::int64_t features = node.type.shape.back();
  // Scaling weights that others read too would copy them for each reader.
  const bool may_scale = rewriter.readers(node.operands[1]) == 1;
  Affine affine{std::vector<double>(features, 1), std::vector<double>(features)};
  NodeId last = product;
  for (NodeId at = product, next = 0; (next = rewriter.sole_reader(at)) >= 0; at = next) {
    const ir::Node& reader = rewriter[next];
    if (reader.is<ir::Reshape>()) continue;
    if (!reader.is<ir::Map>() || reader.operands.size() != 2 || reader.type.size() != node.type.size()) break;
    const int side = reader.operands[0] == at ? 1 : 0;
    const auto numbers = per_feature(rewriter.graph(), reader, side, features);
    std::optional<Affine> longer =
        numbers ? affine.then(reader.as<ir::Map>()->op, *numbers, side) : std::nullopt;
    if (!longer || (longer->scales() && !may_scale)) break;
    affine = std::move(*longer);
    last = next;
  }
  if (last == product) return;
  ir::Builder& builder = rewriter.builder();
  std::vector<Value> operands = rewriter.operands(product);
  if (affine.scales()) operands[1] = operands[1] * builder.reals(affine.scale, node.type.dtype);
  Value result = builder.emit(node, operands);
  // Calibration knows a tensor by its origin.
  builder.set_origin(rewriter[last].origin);
  if (affine.shifts()) result = result + builder.reals(affine.shift, node.type.dtype);
  rewriter.replace(last, ir::reshape(result, rewriter[last].type.shape));
}

NodeId before_reshape(const ir::Graph& graph, NodeId id) {
  return graph[id].is<ir::Reshape>() ? graph[id].operands[0] : id;
}

/// The projections in graph order, grouped by `key`.
template <class Key>
auto group_projections(const Rewriter& rewriter, const Key& key) {
  std::map<decltype(key(NodeId{})), std::vector<NodeId>> groups;
  for (NodeId id = 0; std::cmp_less(id, rewriter.graph().nodes.size()); ++id) {
    if (rewriter.readers(id) > 0 && is_projection(rewriter.graph(), rewriter[id]))
      groups[key(id)].push_back(id);
  }
  return groups;
}

/// Whether the node only moves the elements of one that comes before `limit`.
bool is_ready_before(const ir::Graph& graph, NodeId id, NodeId limit) {
  for (int depth = 0; depth < 8 && id >= limit && is_movement(graph, graph[id]); ++depth)
    id = graph[id].operands[0];
  return id < limit || graph[id].is<ir::Input>();
}

/// Evenly spaced rows of a matrix.
struct Rows {
  std::int64_t start, step, count;
};

/// The inputs of several Dots, as rows of one matrix.
struct Stack {
  Value matrix;
  std::vector<Rows> parts;
};

/// The tensor that the inputs are all rows of, if they use most of it.
std::optional<Stack> stack_in_place(Rewriter& rewriter, const std::vector<NodeId>& dots) {
  const ir::Graph& graph = rewriter.graph();
  const std::int64_t depth = graph[graph[dots[0]].operands[0]].type.shape.back();
  NodeId source = -1;
  std::int64_t used = 0;
  std::vector<Rows> parts;
  for (const NodeId dot : dots) {
    const NodeId input = graph[dot].operands[0];
    const std::int64_t rows = graph[input].type.size() / depth;
    const Seen origin = trace_movements(graph, {input, View::identity(rows * depth)});
    const std::optional<View> view = origin.view.split({rows, depth});
    if (!view || (source >= 0 && origin.id != source) || view->strides[1] != 1 || view->strides[0] == 0 ||
        view->strides[0] % depth != 0 || view->offset % depth != 0) {
      return std::nullopt;
    }
    source = origin.id;
    used += rows * depth;
    parts.push_back({view->offset / depth, view->strides[0] / depth, rows});
  }
  const std::int64_t size = graph[source].type.size();
  if (size % depth != 0 || size > 2 * used) return std::nullopt;
  return Stack{ir::reshape(rewriter.value(source), {size / depth, depth}), parts};
}

Stack stack_by_copying(Rewriter& rewriter, const std::vector<NodeId>& dots) {
  std::vector<Value> inputs;
  std::vector<Rows> parts;
  for (const NodeId dot : dots) {
    inputs.push_back(as_matrix(rewriter.value(rewriter[dot].operands[0])));
    parts.push_back(
        {parts.empty() ? 0 : parts.back().start + parts.back().count, 1, inputs.back().extent(0)});
  }
  return {ir::concat(inputs, 0), parts};
}

void batch_projections(Rewriter& rewriter, const std::vector<NodeId>& dots) {
  std::optional<Stack> stack = stack_in_place(rewriter, dots);
  if (!stack) stack = stack_by_copying(rewriter, dots);
  const Value weights = as_matrix(rewriter.value(rewriter[dots[0]].operands[1]));
  rewriter.builder().set_origin(rewriter[dots[0]].origin);
  const Value all = ir::dot(stack->matrix, weights);
  for (std::size_t i = 0; i < dots.size(); ++i) {
    const auto [start, step, count] = stack->parts[i];
    rewriter.replace(dots[i],
                     ir::reshape(ir::slice_axis(all, 0, start, count, step), rewriter[dots[i]].type.shape));
  }
}

/// The Map that adds a constant row to the Dot, as fold_affine leaves it; else the Dot itself.
NodeId after_bias(const Rewriter& rewriter, NodeId dot) {
  const NodeId reader = rewriter.sole_reader(dot);
  if (reader < 0 || !is_map(rewriter[reader], Op::add)) return dot;
  const ir::Node& bias = rewriter[rewriter[reader].operands[1]];
  const std::int64_t features = rewriter[dot].type.shape.back();
  const bool is_row =
      bias.is<ir::Constant>() && bias.type.size() == features && bias.type.shape.back() == features;
  return is_row ? reader : dot;
}

/// Merging would cost such a Dot its epilogue.
bool continues_in_map(const Rewriter& rewriter, NodeId dot) {
  NodeId reader = rewriter.sole_reader(after_bias(rewriter, dot));
  if (reader >= 0 && rewriter[reader].is<ir::Reshape>()) reader = rewriter.sole_reader(reader);
  return reader >= 0 && rewriter[reader].is<ir::Map>();
}

void merge_projections(Rewriter& rewriter, const std::vector<NodeId>& dots) {
  ir::Builder& builder = rewriter.builder();
  std::vector<Value> weights;
  std::vector<Value> biases;
  bool has_bias = false;
  for (const NodeId dot : dots) {
    weights.push_back(as_matrix(rewriter.value(rewriter[dot].operands[1])));
    const NodeId end = after_bias(rewriter, dot);
    biases.push_back(end == dot ? builder.full(weights[0].dtype(), {1, weights.back().extent(1)}, 0)
                                : as_matrix(rewriter.value(rewriter[end].operands[1])));
    has_bias = has_bias || end != dot;
  }
  builder.set_origin(rewriter[dots[0]].origin);
  Value all = ir::dot(as_matrix(rewriter.value(rewriter[dots[0]].operands[0])), ir::concat(weights, 1));
  if (has_bias) all = all + ir::concat(biases, 1);
  std::int64_t column = 0;
  for (std::size_t i = 0; i < dots.size(); column += weights[i++].extent(1)) {
    const Value part = ir::slice_axis(all, 1, column, weights[i].extent(1));
    rewriter.replace(after_bias(rewriter, dots[i]), ir::reshape(part, rewriter[dots[i]].type.shape));
  }
}

/// Calls `merge` for each large enough group, on reaching its first Dot. Nothing if there is none.
template <class Groups>
std::optional<ir::Graph> merge_groups(Rewriter& rewriter, const Groups& groups, std::size_t min_size,
                                      void (*merge)(Rewriter&, const std::vector<NodeId>&)) {
  std::map<NodeId, const std::vector<NodeId>*> by_first;
  for (const auto& [key, dots] : groups) {
    if (dots.size() >= min_size) by_first[dots.front()] = &dots;
  }
  if (by_first.empty()) return std::nullopt;
  return rewriter.run([&](NodeId id) {
    if (const auto group = by_first.find(id); group != by_first.end()) merge(rewriter, *group->second);
    return Value{};
  });
}

}  // namespace

ir::Graph fold_affine(const ir::Graph& graph) {
  Rewriter rewriter(graph);
  return rewriter.run([&](NodeId id) {
    if (!has_constant_weights(graph, graph[id])) return Value{};
    const DType dtype = graph[graph[id].operands[1]].type.dtype;
    if (dtype == DType::float32 || dtype == DType::float64) fold_affine_after(rewriter, id);
    return Value{};
  });
}

ir::Graph split_cell_products(ir::Graph graph) {
  Rewriter rewriter(graph);
  auto groups = group_projections(rewriter, [&](NodeId dot) { return graph[dot].operands[1]; });
  for (auto& [weights, dots] : groups) {
    std::erase_if(dots, [&, first = dots.front()](NodeId dot) {
      const ir::Node& joined = graph[graph[dot].operands[0]];
      return !joined.is<ir::Concat>() || joined.type.rank() != 2 || joined.as<ir::Concat>()->axis != 1 ||
             !is_ready_before(graph, joined.operands[0], first);
    });
  }
  std::erase_if(groups, [](const auto& group) { return group.second.size() < 3; });
  if (groups.empty()) return graph;
  return rewriter.run([&](NodeId id) {
    const auto group = graph[id].is<ir::Dot>() ? groups.find(graph[id].operands[1]) : groups.end();
    if (group == groups.end() || !std::ranges::binary_search(group->second, id)) return Value{};
    const std::vector<Value> parts = rewriter.operands(graph[id].operands[0]);
    const Value weights = rewriter.value(group->first);
    const std::int64_t rows = parts[0].extent(1);
    rewriter.builder().set_origin(graph[id].origin);
    const Value of_input = ir::dot(parts[0], ir::slice_axis(weights, 0, 0, rows));
    return of_input + ir::dot(ir::concat(std::span(parts).subspan(1), 1),
                              ir::slice_axis(weights, 0, rows, weights.extent(0) - rows));
  });
}

ir::Graph batch_shared_weights(ir::Graph graph) {
  // With more rows, a Dot already repays reading its weights, and copying its input would cost more.
  constexpr std::int64_t max_rows = 256;
  Rewriter rewriter(graph);
  auto groups = group_projections(rewriter, [&](NodeId dot) { return graph[dot].operands[1]; });
  for (auto& [weights, dots] : groups) {
    std::erase_if(dots, [&, first = dots.front()](NodeId dot) {
      const ir::Type& type = graph[dot].type;
      return type.size() > max_rows * type.shape.back() ||
             !is_ready_before(graph, graph[dot].operands[0], first);
    });
  }
  return merge_groups(rewriter, groups, 3, batch_projections).value_or(std::move(graph));
}

ir::Graph merge_siblings(ir::Graph graph) {
  Rewriter rewriter(graph);
  auto groups = group_projections(rewriter, [&](NodeId dot) {
    const NodeId input = graph[dot].operands[0];
    return std::pair(before_reshape(graph, input), graph[input].type.shape.back());
  });
  for (auto& [input, dots] : groups)
    std::erase_if(dots, [&](NodeId dot) { return continues_in_map(rewriter, dot); });
  return merge_groups(rewriter, groups, 2, merge_projections).value_or(std::move(graph));
}

}  // namespace tfkiln::passes
