#include "onnx/legalize.h"

#include <algorithm>
#include <limits>

#include "base/dtype.h"
#include "passes/rewriter.h"

namespace tfkiln::onnx {
namespace {

using ir::ScalarOp;
using ir::Value;
using Operands = std::span<const Value>;

constexpr double infinity = std::numeric_limits<double>::infinity();

// Each `expand` gives a node in terms of others, or null if ONNX has it as it is.

template <class Kind>
Value expand(const Kind& /*kind*/, Operands /*operands*/, const ir::Type& /*type*/) {
  return {};
}

Value expand(const ir::Map& map, Operands operands, const ir::Type& type) {
  return expand_map(map.op, operands, type.dtype);
}

Value is_within(Value index, std::int64_t rows) { return (index >= 0) & (index < rows); }

/// ONNX counts a negative index from the end, and fails on one that is too large.
Value expand(const ir::Gather& kind, Operands operands, const ir::Type& type) {
  const Value table = operands[0];
  const Value index = operands[1];
  const std::int64_t rows = table.extent(1);
  if (rows == 0) return table.builder().full(type.dtype, type.shape, 0);
  if (!kind.range_error.empty()) return gather(table, 1, select(index < 0, rows, index), kind.range_error);
  const Value is_valid = is_within(index, rows);
  if (is_valid.is_known() && reduce(is_valid, ScalarOp::min, {0}).splat() == 1) return {};
  return select(reshape(is_valid, {1, index.size(), 1}), gather(table, 1, select(is_valid, index, 0)), 0);
}

/// Indices out of range go to an extra row, which is then cut off.
Value scatter_within(Value base, Value index, Value updates, ScalarOp combine) {
  const std::int64_t rows = base.extent(0);
  const Value padded = pad(base, {0, 0}, {1, 0});
  return slice_axis(scatter(padded, select(is_within(index, rows), index, rows), updates, combine), 0, 0,
                    rows);
}

/// ONNX does not say which of several updates replaces a row, so the last one is sought first.
Value expand(const ir::Scatter& kind, Operands operands, const ir::Type& type) {
  const Value index = operands[1];
  if (kind.combine != ScalarOp::select) return scatter_within(operands[0], index, operands[2], kind.combine);
  ir::Builder& builder = index.builder();
  const Value positions = reshape(builder.iota(DType::int64, index.size()), {index.size(), 1});
  const Value last =
      scatter_within(builder.full(DType::int64, {type.shape[0], 1}, -1), index, positions, ScalarOp::max);
  return select(last >= 0, gather(operands[2], 0, reshape(maximum(last, 0), {type.shape[0]})), operands[0]);
}

Value expand(const ir::ArgReduce& kind, Operands operands, const ir::Type& /*type*/) {
  const Value x = operands[0];
  if (!is_float(x.dtype())) return {};
  return arg_reduce(select(equal(x, x), x, kind.combine == ScalarOp::max ? -infinity : infinity),
                    kind.combine);
}

/// ONNX has only running sums. The others double their reach in each round.
Value expand(const ir::Scan& kind, Operands operands, const ir::Type& type) {
  if (kind.combine == ScalarOp::add) return {};
  Value x = is_half(type.dtype) ? cast(operands[0], DType::float32) : operands[0];
  const std::int64_t length = type.shape[1];
  for (std::int64_t reach = 1; reach < length; reach *= 2) {
    const Value rest =
        map(kind.combine, slice_axis(x, 1, 0, length - reach), slice_axis(x, 1, reach, length - reach));
    x = ir::concat(std::array{slice_axis(x, 1, 0, reach), rest}, 1);
  }
  return cast(x, type.dtype);
}

Value padded_for(Value x, const ir::Window& window, double filler) {
  const auto spatial = [](ir::Axes amounts) {
    amounts.insert(amounts.begin(), 0);
    amounts.push_back(0);
    return amounts;
  };
  return pad(x, spatial(window.low), spatial(window.high), filler);
}

/// What each of the window's taps sees of a padded input, in the filter's order.
std::vector<Value> taps_of(Value padded, const ir::Window& window, Shape result) {
  result.back() = padded.extent(-1);
  std::vector<Value> taps;
  for (std::int64_t tap = 0; tap < element_count(window.size); ++tap) {
    ir::Axes start(result.size(), 0), step(result.size(), 1);
    std::int64_t rest = tap;
    for (std::size_t axis = window.size.size(); axis-- > 0; rest /= window.size[axis]) {
      start[axis + 1] = rest % window.size[axis] * window.dilation[axis];
      step[axis + 1] = window.stride[axis];
    }
    taps.push_back(slice(padded, start, step, result));
  }
  return taps;
}

bool has_window_kernels(DType dtype) { return dtype == DType::float32 || is_half(dtype); }

Value expand(const ir::Pool& kind, Operands operands, const ir::Type& type) {
  const ir::Window& window = kind.window;
  const bool pads_a_little = std::ranges::equal(window.low, window.size, std::less()) &&
                             std::ranges::equal(window.high, window.size, std::less());
  if (has_window_kernels(type.dtype) && pads_a_little) return {};
  const std::vector<Value> taps =
      taps_of(padded_for(operands[0], window, kind.average ? 0 : -infinity), window, type.shape);
  Value total = taps.front();
  for (const Value tap : std::span(taps).subspan(1)) total = kind.average ? total + tap : maximum(total, tap);
  return kind.average ? total / taps.size() : total;
}

/// One matrix product for each group, of its patches and its filters.
Value expand(const ir::Conv& kind, Operands operands, const ir::Type& type) {
  if (has_window_kernels(type.dtype)) return {};
  const std::int64_t pixels = type.size() / type.shape.back();
  const std::int64_t depth = operands[1].size() / type.shape.back();
  std::vector<Value> taps = taps_of(padded_for(operands[0], kind.window, 0), kind.window, type.shape);
  for (Value& tap : taps) tap = reshape(tap, {pixels, kind.groups, operands[1].extent(-2)});
  const Value filters = reshape(operands[1], {depth, kind.groups, type.shape.back() / kind.groups});
  const Value product = dot(transpose(ir::concat(taps, 2), {1, 0, 2}), transpose(filters, {1, 0, 2}));
  return reshape(transpose(product, {1, 0, 2}), type.shape);
}

Value expand(const ir::Attention& kind, Operands operands, const ir::Type& /*type*/) {
  const ir::Axes heads_first{0, 2, 1, 3};
  Value scores = dot(transpose(operands[0], heads_first), transpose(operands[1], {0, 2, 3, 1})) * kind.scale;
  if (operands.size() == 4) scores = scores + operands[3];
  const Value weights = map(ScalarOp::exp, scores - reduce(scores, ScalarOp::max, {3}));
  const Value shares = weights / reduce(weights, ScalarOp::add, {3});
  return transpose(dot(shares, transpose(operands[2], heads_first)), heads_first);
}

ir::Graph expand_all(const ir::Graph& graph) {
  passes::Rewriter rewriter(graph);
  return rewriter.run([&](ir::NodeId id) {
    const ir::Node& node = graph[id];
    std::vector<Value> operands = rewriter.operands(id);
    // As a constant, an empty input makes all that reads it fold.
    for (Value& operand : operands) {
      if (operand.size() == 0)
        operand = rewriter.builder().constant(Tensor(operand.dtype(), operand.shape()));
    }
    const auto expand_kind = [&](const auto& kind) { return expand(kind, operands, node.type); };
    const bool folds = std::ranges::all_of(operands, [](Value x) { return x.node().is<ir::Constant>(); });
    const Value expanded = folds ? Value() : std::visit(expand_kind, node.operation);
    return expanded ? expanded : rewriter.builder().emit(node, operands);
  });
}

bool is_map_of(const ir::Node& node, std::initializer_list<ScalarOp> ops) {
  return std::ranges::any_of(ops, [&](ScalarOp op) { return passes::is_map(node, op); });
}

/// Whether the node gives one of its operands' elements, chosen by their order.
bool gives_an_extreme(const ir::Node& node) {
  const auto combines_so = [](const auto& kind) {
    if constexpr (requires { kind.combine; })
      return kind.combine == ScalarOp::min || kind.combine == ScalarOp::max;
    return false;
  };
  return is_map_of(node, {ScalarOp::min, ScalarOp::max}) || std::visit(combines_so, node.operation);
}

/// The dtype in which to compute a node whose data has `dtype`.
DType working_dtype(const ir::Node& node, DType dtype) {
  using enum ScalarOp;
  const bool is_eight_bit_product = (node.is<ir::Dot>() || node.is<ir::Conv>()) && node.type.dtype != dtype;
  if (only_moves(node) || is_eight_bit_product || is_map_of(node, {cast, bitcast, shift_left, shift_right})) {
    return dtype;
  }
  switch (dtype) {
    case DType::boolean:
      return node.is<ir::Broadcast>() || is_map_of(node, {bit_and, bit_or, bit_xor}) ? dtype : DType::int32;
    case DType::int8:
    case DType::int16:
    case DType::uint8:
    case DType::uint16:
      return DType::int32;
    case DType::uint32:
      return DType::int64;
    case DType::uint64:
      return is_map_of(node, {quotient}) ? dtype : DType::int64;
    case DType::float16:
      return node.is<ir::Reduce>() || node.is<ir::Scan>() || node.is<ir::Scatter>() ? DType::float32 : dtype;
    case DType::bfloat16:
      return DType::float32;
    default:
      return dtype;
  }
}

/// Null if the node can be computed in its own dtype.
Value widened(const ir::Node& node, std::vector<Value> operands) {
  if (operands.empty()) return {};
  const DType dtype = operands.back().dtype();
  const DType working = working_dtype(node, dtype);
  if (working == dtype) return {};
  // With their top bit flipped, uint64s are in the same order as int64s.
  const bool orders = gives_an_extreme(node) || node.is<ir::TopK>() ||
                      is_map_of(node, {ScalarOp::less, ScalarOp::less_equal});
  const auto flipped = [&](Value x) {
    return dtype == DType::uint64 && orders ? x ^ std::numeric_limits<std::int64_t>::min() : x;
  };
  for (std::size_t i = 0; i < operands.size(); ++i) {
    const bool steers =
        (i == 0 && passes::is_map(node, ScalarOp::select)) || (i == 1 && node.is<ir::Scatter>());
    if (!steers) operands[i] = flipped(cast(operands[i], working));
  }
  const Value result = operands[0].builder().make(node.operation, operands, node.type);
  return result.dtype() == node.type.dtype ? result : cast(flipped(result), node.type.dtype);
}

}  // namespace

bool only_moves(const ir::Node& node) {
  return node.is<ir::Reshape>() || node.is<ir::Transpose>() || node.is<ir::Slice>() ||
         node.is<ir::Concat>() || node.is<ir::Gather>();
}

ir::Graph legalize(const ir::Graph& graph) {
  const ir::Graph expanded = expand_all(sink_quantization(graph));
  passes::Rewriter rewriter(expanded);
  return rewriter.run([&](ir::NodeId id) { return widened(expanded[id], rewriter.operands(id)); });
}

}  // namespace tfkiln::onnx
