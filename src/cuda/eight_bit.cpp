#include "cuda/eight_bit.h"

#include <algorithm>
#include <set>
#include <vector>

namespace tfkiln::cuda {
namespace {

/// How many nodes are searched on either side of a product. Residual sums would lead on through a whole
/// model.
constexpr std::size_t reach = 48;

bool is_product(const ir::Node& node) {
  return node.is<ir::Dot>() || node.is<ir::Conv>() || node.is<ir::Attention>();
}

bool is_grouped(const ir::Node& node) { return node.is<ir::Conv>() && node.as<ir::Conv>()->groups > 1; }

bool feeds_grouped_conv(const ir::Graph& graph, ir::NodeId product) {
  std::set<ir::NodeId> derived{product};
  const auto end = static_cast<ir::NodeId>(std::min(graph.nodes.size(), product + reach));
  for (ir::NodeId id = product + 1; id < end; ++id) {
    if (std::ranges::none_of(graph[id].operands,
                             [&](ir::NodeId operand) { return derived.contains(operand); }))
      continue;
    if (is_grouped(graph[id])) return true;
    if (!is_product(graph[id])) derived.insert(id);
  }
  return false;
}

/// The nearest nodes that a product's input is computed from, up to other products.
std::vector<ir::NodeId> makers_of_input(const ir::Graph& graph, ir::NodeId product) {
  std::vector<ir::NodeId> makers{graph[product].operands[0]};
  for (std::size_t i = 0; i < std::min(makers.size(), reach); ++i) {
    if (is_product(graph[makers[i]])) continue;
    for (const ir::NodeId operand : graph[makers[i]].operands) {
      if (std::ranges::count(makers, operand) == 0) makers.push_back(operand);
    }
  }
  return makers;
}

bool reads_grouped_conv(const ir::Graph& graph, ir::NodeId product) {
  return std::ranges::any_of(makers_of_input(graph, product),
                             [&](ir::NodeId id) { return is_grouped(graph[id]); });
}

}  // namespace

bool gains_from_8_bits(const Target& target, const ir::Graph& graph, ir::NodeId product) {
  const ir::Node& node = graph[product];
  const ir::Type& filter = graph[node.operands[1]].type;
  const std::int64_t channels = filter.shape[filter.rank() - 2], features = filter.shape.back();
  if (target.capability < (target.precision == Precision::fp8 ? 89 : 80) || channels % 16 != 0 ||
      channels < 32 || features % 8 != 0) {
    return false;
  }
  // In halves, the products around a depthwise convolution share its kernel, and a lone layer after that
  // gains nothing.
  const std::vector<ir::NodeId> makers = makers_of_input(graph, product);

  const auto ends_such_a_kernel = [&](ir::NodeId id) {
    return is_product(graph[id]) && reads_grouped_conv(graph, id);
  };
  if (reads_grouped_conv(graph, product) || feeds_grouped_conv(graph, product) ||
      std::ranges::any_of(makers, ends_such_a_kernel))
    return false;
  // Quantising is free in another product's epilogue. Elsewhere it takes a pass, or keeps a norm from being
  // folded into its neighbours, which only a product of many microseconds repays.
  const bool takes_a_pass = std::ranges::any_of(
      makers, [&](ir::NodeId id) { return graph[id].is<ir::Reduce>() || graph[id].is<ir::Input>(); });
  const std::int64_t depth = filter.size() / features;
  const double flops = 2.0 * static_cast<double>(node.type.size()) * static_cast<double>(depth);
  return !takes_a_pass || (flops > 8e7 * target.multiprocessors && features * (depth / channels) >= 512);
}

}  // namespace tfkiln::cuda
