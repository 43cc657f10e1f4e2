#include "passes/fuse_prepare.h"

#include <algorithm>
#include <utility>

#include "ir/evaluate.h"
#include "passes/access.h"

namespace tfkiln::passes {
namespace {

using ir::NodeId;

constexpr std::size_t max_concat_operands = 64;
constexpr int max_cheap_operations = 6;

class Normalizer {
 public:
  ir::Graph run(ir::Graph graph) {
    std::vector<NodeId> renamed;
    for (ir::Node& node : graph.nodes) {
      for (NodeId& operand : node.operands) operand = renamed[operand];
      rewrite(node);
      renamed.push_back(append(std::move(node)));
    }
    for (const NodeId input : graph.inputs) result_.inputs.push_back(renamed[input]);
    for (const NodeId output : graph.outputs) result_.outputs.push_back(renamed[output]);
    return std::move(result_);
  }

 private:
  NodeId append(ir::Node node) {
    result_.nodes.push_back(std::move(node));
    return static_cast<NodeId>(result_.nodes.size() - 1);
  }

  static void become(ir::Node& node, ir::Operation operation, std::vector<NodeId> operands = {}) {
    node.operation = std::move(operation);
    node.operands = std::move(operands);
  }

  bool is_empty(NodeId id) const { return result_[id].type.size() == 0; }

  void rewrite(ir::Node& node) {
    if (node.is<ir::Input>()) return;
    if (node.type.size() == 0) {
      become(node, ir::Constant{Tensor(node.type.dtype, node.type.shape)});
    } else if (node.is<ir::Concat>()) {
      rewrite_concat(node);
    } else if (!node.is<ir::Gather>() &&
               std::ranges::any_of(node.operands, [this](NodeId id) { return is_empty(id); })) {
      rewrite_reader_of_nothing(node);
    }
  }

  void rewrite_reader_of_nothing(ir::Node& node) {
    if (node.is<ir::Scatter>()) {
      become(node, ir::Reshape{}, {node.operands[0]});
    } else if (node.is<ir::Pad>()) {
      const ir::Type single{node.type.dtype, Shape(node.type.shape.size(), 1)};
      become(node, ir::Broadcast{}, {append({ir::Reshape{}, {node.operands[1]}, single, node.origin})});
    } else {
      // The result does not depend on the operands that have elements.
      std::vector<Tensor> operands;
      for (const NodeId id : node.operands) {
        operands.push_back(Tensor::zeros(result_[id].type.dtype, result_[id].type.shape));
      }
      become(node, ir::Constant{ir::evaluate(node, operands)});
    }
  }

  void rewrite_concat(ir::Node& node) {
    const int axis = node.as<ir::Concat>()->axis;
    std::erase_if(node.operands, [this](NodeId id) { return is_empty(id); });
    if (node.operands.size() == 1) node.operation = ir::Reshape{};
    while (node.operands.size() > max_concat_operands) {
      const std::vector<NodeId> operands = std::exchange(node.operands, {});
      for (std::size_t first = 0; first < operands.size(); first += max_concat_operands) {
        ir::Node part{node.operation, {}, node.type, node.origin};
        part.type.shape[axis] = 0;
        for (std::size_t i = first; i < std::min(first + max_concat_operands, operands.size()); ++i) {
          part.operands.push_back(operands[i]);
          part.type.shape[axis] += result_[operands[i]].type.shape[axis];
        }
        node.operands.push_back(part.operands.size() == 1 ? operands[first] : append(std::move(part)));
      }
    }
  }

  ir::Graph result_;
};

/// Grows a region of element-wise nodes after each anchor. The epilogue ends at the last node through which
/// every use of the anchor passes.
class EpilogueFinder {
 public:
  EpilogueFinder(const ir::Graph& graph, const std::vector<int>& readers)
      : graph_(graph), readers_(readers), region_of_(graph.nodes.size(), -1) {}

  void mark(std::vector<FusionHint>& hints) {
    for (NodeId id = 0; std::cmp_less(id, graph_.nodes.size()); ++id) {
      if (readers_[id] > 0) visit(id);
    }
    for (const Region& region : regions_) hints[region.end].ends_epilogue = true;
  }

 private:
  struct Region {
    NodeId end = -1;
    /// Reads of the region's nodes by nodes outside it, or not yet visited.
    int open_reads = 0;
    bool growing = true;
  };

  /// The region of the latest anchor that the node can extend, or -1.
  int choose_region(const ir::Node& node) const {
    int chosen = -1;
    if (!node.is<ir::Map>() && !node.is<ir::Reshape>()) return chosen;
    for (const NodeId operand : node.operands) {
      const int region = region_of_[operand];
      if (region > chosen && regions_[region].growing && graph_[operand].type.size() == node.type.size()) {
        chosen = region;
      }
    }
    return chosen;
  }

  void visit(NodeId id) {
    const ir::Node& node = graph_[id];
    int chosen = choose_region(node);
    for (const NodeId operand : node.operands) {
      if (region_of_[operand] < 0) continue;
      Region& region = regions_[region_of_[operand]];
      --region.open_reads;
      region.growing = region.growing && region_of_[operand] == chosen;
    }
    if (takes_epilogue(node)) {
      chosen = static_cast<int>(regions_.size());
      regions_.emplace_back();
    }
    if (chosen < 0) return;
    Region& region = regions_[chosen];
    if (region.open_reads == 0 && !node.is<ir::Reshape>()) region.end = id;
    region.open_reads += readers_[id];
    region_of_[id] = chosen;
  }

  const ir::Graph& graph_;
  const std::vector<int>& readers_;
  std::vector<int> region_of_;
  std::vector<Region> regions_;
};

bool is_cheap(ir::ScalarOp op) {
  using enum ir::ScalarOp;
  return op == neg || op == abs || op == add || op == sub || op == mul || op >= max;
}

/// Operations between the node and the graph's leaves; above the limit if any is expensive.
int recompute_cost(const ir::Graph& graph, const ir::Node& node, const std::vector<int>& costs) {
  constexpr int expensive = max_cheap_operations + 1;
  const auto* map = node.as<ir::Map>();
  const bool is_free = node.operands.empty() || is_movement(graph, node);
  if (!is_free && !node.is<ir::Gather>() && (map == nullptr || !is_cheap(map->op))) return expensive;
  int cost = is_free ? 0 : 1;
  for (const NodeId operand : node.operands) cost += costs[operand];
  return std::min(cost, expensive);
}

std::int64_t row_width(const ir::Graph& graph, const ir::Node& node, const std::vector<FusionHint>& hints) {
  if (node.is<ir::Reduce>()) return graph[node.operands[0]].type.size() / node.type.size();
  if (!node.is<ir::Map>() && !node.is<ir::Reshape>()) return 0;
  std::int64_t width = 0;
  for (const NodeId operand : node.operands) {
    if (graph[operand].type.size() == node.type.size()) width = std::max(width, hints[operand].row_width);
  }
  return width;
}

}  // namespace

ir::Graph normalize_for_fusion(ir::Graph graph) { return Normalizer().run(std::move(graph)); }

bool takes_epilogue(const ir::Node& node) {
  return node.is<ir::Dot>() || node.is<ir::Conv>() || node.is<ir::Pool>();
}

std::vector<FusionHint> fusion_hints(const ir::Graph& graph) {
  std::vector<FusionHint> hints(graph.nodes.size());
  const std::vector<int> readers = count_readers(graph);
  EpilogueFinder(graph, readers).mark(hints);
  std::vector<int> costs;
  for (const ir::Node& node : graph.nodes) {
    FusionHint& hint = hints[costs.size()];
    costs.push_back(recompute_cost(graph, node, costs));
    hint.cheap = costs.back() <= max_cheap_operations;
    hint.row_width = row_width(graph, node, hints);
  }
  return hints;
}

}  // namespace tfkiln::passes
