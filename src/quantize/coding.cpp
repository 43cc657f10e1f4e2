#include "quantize/coding.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "ir/eight_bit.h"
#include "passes/access.h"
#include "passes/rewriter.h"

namespace tfkiln::quantize {
namespace {

using ir::NodeId;
using Op = ir::ScalarOp;

float peak_of(const ValueRange& range) { return std::max(std::abs(range.low), std::abs(range.high)); }

/// For each channel, the square root of its share of the tensor's peak. Dividing by these evens the channels
/// out halfway, and leaves the other half of the difference to the weights.
std::vector<float> smoothing(const TensorRange& range) {
  // After a ReLU, a channel fires so seldom that calibration has seen little of what it can do.
  const bool is_sparse = range.kept.low >= 0;
  const float least_share = is_sparse ? 1.0F / 16 : 1.0F / 256, headroom = is_sparse ? 1.25F : 1;
  std::vector<float> factors = range.channel_peaks;
  for (float& factor : factors)
    factor = std::min(1.0F, headroom * std::sqrt(std::max(factor / peak_of(range.kept), least_share)));
  return factors;
}

/// The range of a tensor whose channels have been divided by the factors.
ValueRange smoothed(const TensorRange& range, const std::vector<float>& factors) {
  ValueRange all;
  for (std::size_t i = 0; i < factors.size(); ++i) {
    all.low = std::min(all.low, std::max(range.kept.low, -range.channel_peaks[i]) / factors[i]);
    all.high = std::max(all.high, std::min(range.kept.high, range.channel_peaks[i]) / factors[i]);
  }
  return all;
}

Coding integer_coding(const ValueRange& range, const Freedom& freedom) {
  if (freedom.unsigned_levels && range.low >= 0) return {DType::uint8, {range.high / 255}};
  // Unless one side is much the shorter, it is better kept as room for values that calibration did not see.
  if (!freedom.zero_point || -3 * range.low > range.high) return {DType::int8, {peak_of(range) / 127}};
  const float zero = std::ceil(255 * range.low / (range.low - range.high));
  return {DType::uint8, {range.high / (255 - zero)}, zero};
}

/// The operand through which a Map by constants rises or falls with its input; -1 for any other node.
NodeId monotone_operand(const ir::Graph& graph, const ir::Node& node) {
  const auto* map = node.as<ir::Map>();
  if (map == nullptr) return -1;
  const Op op = map->op;
  if (op == Op::floor || op == Op::round) return node.operands[0];
  if (op != Op::add && op != Op::sub && op != Op::mul && op != Op::div && op != Op::max && op != Op::min) {
    return -1;
  }
  if (graph[node.operands[1]].is<ir::Constant>()) return node.operands[0];
  return op != Op::div && graph[node.operands[0]].is<ir::Constant>() ? node.operands[1] : -1;
}

/// What the monotone Maps that end in `last` make of the two infinities; nothing unless that is finite.
std::optional<ValueRange> reach_of(const ir::Graph& graph, NodeId last) {
  constexpr std::size_t longest = 12;
  std::vector<NodeId> chain;
  for (NodeId at = last, next = 0; chain.size() < longest && (next = monotone_operand(graph, graph[at])) >= 0;
       at = next) {
    chain.push_back(at);
  }
  constexpr float infinity = std::numeric_limits<float>::infinity();
  ValueRange reach{infinity, -infinity};
  ir::Builder builder;
  for (const float start : {-infinity, infinity}) {
    ir::Value end = builder.full(DType::float32, Shape(graph[last].type.shape.size(), 1), start);
    for (const NodeId id : std::views::reverse(chain)) {
      std::vector<ir::Value> operands;
      for (const NodeId operand : graph[id].operands)
        operands.push_back(graph[operand].is<ir::Constant>() ? builder.emit(graph[operand], {}) : end);
      end = builder.emit(graph[id], operands);
    }
    const Tensor ends = end.tensor();
    for (const float value : ends.values<float>()) {
      if (!std::isfinite(value)) return std::nullopt;
      reach = {std::min(reach.low, value), std::max(reach.high, value)};
    }
  }
  return reach;
}

bool rounds(const ir::Node& node) {
  return passes::is_map(node, Op::round) || passes::is_map(node, Op::floor);
}

/// Whether each of the node's values is one of its operand's, or zero.
bool only_selects(const ir::Graph& graph, const ir::Node& node) {
  if (const auto* pool = node.as<ir::Pool>()) return !pool->average;
  if (node.is<ir::Pad>()) return literal_of(graph[node.operands[1]]) == 0.0F;
  if (passes::is_map(node, Op::max)) return literal_of(graph[node.operands[1]]) == 0.0F;
  return passes::is_movement(graph, node);
}

std::optional<Coding> exact_coding(ValueRange levels, std::vector<float> steps) {
  levels = {std::min(levels.low, 0.0F), std::max(levels.high, 0.0F)};
  const auto is_usable = [](float step) { return std::isnormal(step) && step > 0; };
  if (levels.high - levels.low > 255 || !std::ranges::all_of(steps, is_usable)) return std::nullopt;
  if (levels.low < 0 && levels.low >= -128 && levels.high <= 127)
    return Coding{DType::int8, std::move(steps)};
  return Coding{DType::uint8, std::move(steps), std::abs(levels.low)};
}

bool keeps_unsigned(const ir::Graph& graph, const ir::Node& node, const std::vector<bool>& known) {
  if (node.is<ir::Constant>()) return literal_of(node).value_or(-1) >= 0;
  const auto is_known = [&](NodeId operand) { return known[operand]; };
  if (const auto* map = node.as<ir::Map>()) {
    const Op op = map->op;
    if (op == Op::abs || op == Op::exp || op == Op::sigmoid) return true;
    if (op == Op::max) return std::ranges::any_of(node.operands, is_known);
    if (op != Op::min && op != Op::add && op != Op::mul && op != Op::div) return false;
  } else if (!node.is<ir::Pool>() && !node.is<ir::Reduce>() && !node.is<ir::Concat>() &&
             !node.is<ir::Pad>() && !passes::is_movement(graph, node)) {
    return false;
  }
  return std::ranges::all_of(node.operands, is_known);
}

}  // namespace

ValueRange Coding::levels() const {
  if (dtype == DType::float8) return {-ir::largest_float8, ir::largest_float8};
  return dtype == DType::int8 ? ValueRange{-128, 127} : ValueRange{0, 255};
}

std::optional<Coding> coding_for(const TensorRange& range, Precision precision, const Freedom& freedom) {
  // Beyond these, the products of steps leave float32.
  constexpr float least_peak = 1e-18F, greatest_peak = 1e18F;
  const float peak = peak_of(range.kept);
  if (peak < least_peak || peak > greatest_peak) return std::nullopt;
  // Floats lose nothing by leaving room for values twice as large.
  if (precision == Precision::fp8) return Coding{DType::float8, {2 * peak / ir::largest_float8}};
  if (freedom.channels == 0 || std::ssize(range.channel_peaks) != freedom.channels) {
    return integer_coding(range.kept, freedom);
  }
  std::vector<float> factors = smoothing(range);
  const ValueRange evened = smoothed(range, factors);
  if (peak_of(evened) < least_peak) return std::nullopt;
  Coding coding = integer_coding(evened, freedom);
  for (float& factor : factors) factor *= coding.steps[0];
  coding.steps = std::move(factors);
  return coding;
}

std::optional<Grid> grid_of(const ir::Graph& graph, NodeId tensor) {
  bool keeps_channels = true;
  while (only_selects(graph, graph[tensor])) {
    const ir::Node& node = graph[std::exchange(tensor, graph[tensor].operands[0])];
    const Shape &from = graph[tensor].type.shape, &to = node.type.shape;
    keeps_channels = keeps_channels && !from.empty() && !to.empty() && from.back() == to.back() &&
                     !node.is<ir::Transpose>() && !node.is<ir::Slice>();
  }
  const ir::Node& node = graph[tensor];
  const bool is_scaled = passes::is_map(node, Op::mul) && graph[node.operands[1]].is<ir::Constant>();
  const NodeId rounded = is_scaled ? node.operands[0] : tensor;
  if (!rounds(graph[rounded])) return std::nullopt;
  const std::optional<ValueRange> levels = reach_of(graph, rounded), range = reach_of(graph, tensor);
  if (!levels || !range) return std::nullopt;
  if (!is_scaled) return Grid{*range, exact_coding(*levels, {1})};
  const Tensor& steps = graph[node.operands[1]].as<ir::Constant>()->value();
  if (steps.size() > 1 && (!keeps_channels || steps.size() != steps.shape().back())) return Grid{*range};
  return Grid{*range, exact_coding(*levels, {steps.values<float>().begin(), steps.values<float>().end()})};
}

std::vector<bool> find_unsigned(const ir::Graph& graph) {
  std::vector<bool> known;
  known.reserve(graph.nodes.size());
  for (const ir::Node& node : graph.nodes)
    known.push_back(node.type.dtype == DType::float32 && keeps_unsigned(graph, node, known));
  return known;
}

std::optional<float> literal_of(const ir::Node& node) {
  if (!node.is<ir::Constant>() || node.type.dtype != DType::float32 || node.type.size() != 1) return {};
  return node.as<ir::Constant>()->value().values<float>()[0];
}

}  // namespace tfkiln::quantize
