#include "ir/verify.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/dtype.h"
#include "ir/eight_bit.h"
#include "ir/scalar_math.h"
#include "ir/text.h"

namespace tfkiln::ir {
namespace {

/// Keeps the arithmetic on windows, steps and padding far from overflow.
constexpr std::int64_t max_window = std::numeric_limits<std::int32_t>::max();
constexpr std::int64_t max_padding = std::int64_t{1} << 56;

bool is_index(DType dtype) { return dtype == DType::int32 || dtype == DType::int64; }

template <class Kind, class... Kinds>
constexpr bool is_one_of = (std::is_same_v<Kind, Kinds> || ...);

class Inference {
 public:
  Inference(const Operation& operation, std::span<const Type* const> operands, const Type& declared)
      : operation_(operation), operands_(operands), declared_(declared) {}

  Type operator()(const Input& /*kind*/) const {
    take(0);
    return declared_;
  }

  Type operator()(const Constant& constant) const {
    take(0);
    return constant.type();
  }

  Type operator()(const Iota& /*kind*/) const {
    take(0);
    require(declared_.rank() == 1 && declared_.dtype != DType::boolean,
            "the result must be a vector of numbers");
    return declared_;
  }

  Type operator()(const Map& map) const {
    take(arity(map.op));
    Type result = *operands_.back();
    for (std::size_t i = 0; i < operands_.size(); ++i) {
      const bool is_condition = map.op == ScalarOp::select && i == 0;
      require(at(i).dtype == (is_condition ? DType::boolean : result.dtype), "the dtypes do not agree");
      require(at(i).rank() == result.rank(), "the ranks differ");
      for (int axis = 0; axis < result.rank(); ++axis) merge(result.shape[axis], at(i).shape[axis]);
    }
    require(accepts(domain(map.op), result.dtype), "it is not defined for this dtype");
    if (map.op == ScalarOp::bitcast) {
      require(size_of(declared_.dtype) == size_of(result.dtype), "the dtypes differ in size");
    }
    if (map.op == ScalarOp::quantize) {
      require(result.dtype == DType::float32 && is_eight_bit(declared_.dtype), "it takes float32 to 8 bits");
    }
    if (map.op >= ScalarOp::cast) result.dtype = declared_.dtype;
    if (domain(map.op) == Domain::compare) result.dtype = DType::boolean;
    return result;
  }

  Type operator()(const Reshape& /*kind*/) const {
    take(1);
    if (declared_.size() != at(0).size())
      reject("it cannot take the shape " + tfkiln::to_string(declared_.shape));
    return {at(0).dtype, declared_.shape};
  }

  Type operator()(const Transpose& transpose) const {
    take(1);
    Axes all(at(0).rank());
    std::iota(all.begin(), all.end(), 0);
    if (!std::ranges::is_permutation(transpose.order, all)) {
      reject(text("[{}] is not an order of its axes", join(transpose.order, ",")));
    }
    Type result{at(0).dtype, {}};
    for (const std::int64_t axis : transpose.order) result.shape.push_back(at(0).shape[axis]);
    return result;
  }

  Type operator()(const Broadcast& /*kind*/) const {
    take(1);
    if (!broadcasts_to(at(0).shape, declared_.shape)) {
      reject("it cannot take the shape " + tfkiln::to_string(declared_.shape));
    }
    return {at(0).dtype, declared_.shape};
  }

  Type operator()(const Slice& slice) const {
    take(1);
    require_per_axis({&slice.start, &slice.step, &declared_.shape}, at(0).rank());
    for (int axis = 0; axis < at(0).rank() && declared_.size() > 0; ++axis) {
      const std::int64_t first = slice.start[axis];
      std::int64_t span = 0;
      require(!__builtin_mul_overflow(declared_.shape[axis] - 1, slice.step[axis], &span) && first >= 0 &&
                  first < at(0).shape[axis] && span >= -first && span < at(0).shape[axis] - first,
              "the range is out of bounds");
    }
    return {at(0).dtype, declared_.shape};
  }

  Type operator()(const Pad& pad) const {
    take(2);
    require_per_axis({&pad.low, &pad.high}, at(0).rank());
    require(at(1) == Type{at(0).dtype, {}}, "the filler must be a scalar of the same dtype");
    require(within(pad.low, 0, max_padding) && within(pad.high, 0, max_padding),
            "the padding is negative or too large");
    Type result = at(0);
    for (int axis = 0; axis < result.rank(); ++axis) result.shape[axis] += pad.low[axis] + pad.high[axis];
    return result;
  }

  Type operator()(const Concat& concat) const {
    require(!operands_.empty() && concat.axis >= 0 && concat.axis < at(0).rank(), "there is no such axis");
    Type result = at(0);
    for (const Type* part : operands_.subspan(1)) {
      require(part->rank() == result.rank(), "the ranks differ");
      const std::int64_t extent = result.shape[concat.axis];
      result.shape[concat.axis] = part->shape[concat.axis];
      require(*part == result, "the dtypes, or the extents of the other axes, differ");
      result.shape[concat.axis] += extent;
    }
    return result;
  }

  Type operator()(const Gather& /*kind*/) const {
    take_ranks({3, 1});
    require(is_index(at(1).dtype), "indices must be int32 or int64");
    return {at(0).dtype, {at(0).shape[0], at(1).shape[0], at(0).shape[2]}};
  }

  Type operator()(const Scatter& scatter) const {
    take_ranks({2, 1, 2});
    if (scatter.combine != ScalarOp::select) require_combiner(scatter.combine);
    require(is_index(at(1).dtype), "indices must be int32 or int64");
    require(at(2) == Type{at(0).dtype, {at(1).shape[0], at(0).shape[1]}},
            "there must be one row of updates for each index");
    return at(0);
  }

  Type operator()(const Reduce& reduce) const {
    take(1);
    require_combiner(reduce.combine);
    Type result = at(0);
    std::int64_t previous = -1;
    for (const std::int64_t axis : reduce.axes) {
      require(axis > previous && axis < result.rank(), "the axes must ascend and be in range");
      result.shape[axis] = 1;
      previous = axis;
    }
    return result;
  }

  Type operator()(const ArgReduce& reduce) const {
    take_ranks({2});
    require(reduce.combine == ScalarOp::min || reduce.combine == ScalarOp::max, "it must seek min or max");
    require(at(0).shape[1] > 0, "the axis is empty");
    return {DType::int64, {at(0).shape[0]}};
  }

  Type operator()(const Scan& scan) const {
    take_ranks({3});
    require_combiner(scan.combine);
    return at(0);
  }

  Type operator()(const TopK& /*kind*/) const {
    take_ranks({2});
    require(declared_.rank() == 2 && declared_.shape[1] <= at(0).shape[1], "there are fewer than k elements");
    return {DType::int32, {at(0).shape[0], declared_.shape[1]}};
  }

  Type operator()(const Pool& pool) const {
    take(1);
    require(!pool.average || is_float(at(0).dtype), "only floats can be averaged");
    return slide(pool.window);
  }

  Type operator()(const Dot& /*kind*/) const {
    take(2);
    const int rank = at(0).rank();
    require(rank >= 2 && at(1).rank() == rank, "the ranks must be equal and at least 2");
    require(at(0).shape[rank - 1] == at(1).shape[rank - 2], "the inner extents differ");
    Type result{product_dtype(rank == 2), at(0).shape};
    result.shape.back() = at(1).shape.back();
    for (int axis = 0; axis < rank - 2; ++axis) merge(result.shape[axis], at(1).shape[axis]);
    return result;
  }

  Type operator()(const Conv& conv) const {
    take(2);
    Type result = slide(conv.window);
    const Shape& filter = at(1).shape;
    require(at(1).rank() == result.rank() &&
                std::equal(filter.begin(), filter.end() - 2, conv.window.size.begin()),
            "the filter does not match the window");
    require(conv.groups > 0 && result.shape.back() % conv.groups == 0 && filter.back() % conv.groups == 0 &&
                result.shape.back() / conv.groups == filter[filter.size() - 2],
            "the filter does not match the input's channels");
    result.dtype = product_dtype(conv.groups == 1);
    result.shape.back() = filter.back();
    return result;
  }

  Type operator()(const Attention& /*kind*/) const {
    operands_.size() == 4 ? take_ranks({4, 4, 4, 4}) : take_ranks({4, 4, 4});
    require_same_numbers();
    require(is_float(at(0).dtype), "it takes floats");
    const Shape& q = at(0).shape;
    const std::int64_t keys = at(1).shape[1];
    const std::int64_t width = at(2).shape[3];
    require(at(1).shape == Shape{q[0], keys, q[2], q[3]} && at(2).shape == Shape{q[0], keys, q[2], width},
            "q, k and v do not match");
    require(operands_.size() == 3 || broadcasts_to(at(3).shape, {q[0], q[2], q[1], keys}),
            "the bias does not match the scores");
    return {at(0).dtype, {q[0], q[1], q[2], width}};
  }

 private:
  static bool within(const Axes& values, std::int64_t least, std::int64_t most) {
    return std::ranges::all_of(values, [&](std::int64_t value) { return value >= least && value <= most; });
  }

  static bool broadcasts_to(const Shape& from, const Shape& to) {
    return std::ranges::equal(from, to, [](std::int64_t a, std::int64_t b) { return a == 1 || a == b; });
  }

  const Type& at(std::size_t position) const { return *operands_[position]; }

  [[noreturn]] void reject(std::string_view reason) const {
    std::vector<std::string> types;
    for (const Type* operand : operands_) types.push_back(to_string(*operand));
    fail<InputError>("{}({}): {}", kind_name(operation_), join(types), reason);
  }

  void require(bool condition, std::string_view reason) const {
    if (!condition) reject(reason);
  }

  void take(std::size_t count) const { require(operands_.size() == count, "wrong number of operands"); }

  void take_ranks(std::initializer_list<int> ranks) const {
    take(ranks.size());
    require(std::ranges::equal(operands_, ranks, {}, &Type::rank), "an operand has the wrong rank");
  }

  void require_per_axis(std::initializer_list<const Axes*> fields, std::size_t count) const {
    for (const Axes* field : fields) require(field->size() == count, "it needs one entry for each axis");
  }

  void require_same_numbers() const {
    for (const Type* operand : operands_) {
      require(operand->dtype == at(0).dtype && operand->dtype != DType::boolean,
              "it takes numbers of one dtype");
    }
  }

  DType product_dtype(bool is_plain) const {
    const DType input = at(0).dtype;
    if (input != DType::float8 && (!is_eight_bit(input) || declared_.dtype != DType::float32)) {
      require_same_numbers();
      return input;
    }
    require(is_plain, "in 8 bits it takes two matrices, or one group");
    require(at(1).dtype == (input == DType::float8 ? input : DType::int8), "the weights are of another kind");
    require(at(1).size() <= max_eight_bit_depth * at(1).shape.back(), "the sum is too long for 32 bits");
    return DType::float32;
  }

  void require_combiner(ScalarOp op) const {
    require(op == ScalarOp::add || op == ScalarOp::mul || op == ScalarOp::min || op == ScalarOp::max,
            "it must combine by add, mul, min or max");
    require(accepts(domain(op), at(0).dtype), "it is not defined for this dtype");
  }

  void merge(std::int64_t& extent, std::int64_t other) const {
    if (extent == 1) extent = other;
    require(other == 1 || other == extent, "the shapes do not broadcast together");
  }

  Type slide(const Window& window) const {
    Type result = at(0);
    require(result.rank() == 4 || result.rank() == 5, "it needs 2 or 3 spatial axes");
    require_per_axis({&window.size, &window.stride, &window.dilation, &window.low, &window.high},
                     result.rank() - 2);
    require(within(window.size, 1, max_window) && within(window.stride, 1, max_window) &&
                within(window.dilation, 1, max_window),
            "sizes, strides and dilations must be positive");
    require(within(window.low, 0, max_window) && within(window.high, 0, max_window),
            "the padding is negative or too large");
    for (std::size_t axis = 0; axis < window.size.size(); ++axis) {
      const std::int64_t reach = (window.size[axis] - 1) * window.dilation[axis] + 1;
      const std::int64_t room = result.shape[axis + 1] + window.low[axis] + window.high[axis] - reach;
      result.shape[axis + 1] = room < 0 ? 0 : room / window.stride[axis] + 1;
    }
    return result;
  }

  const Operation& operation_;
  std::span<const Type* const> operands_;
  const Type& declared_;
};

bool takes_float8(const Operation& operation) {
  if (const auto* map = std::get_if<Map>(&operation)) return map->op >= ScalarOp::cast;
  return std::visit(
      []<class Kind>(const Kind&) {
        return is_one_of<Kind, Reshape, Transpose, Broadcast, Slice, Pad, Concat, Gather, Dot, Conv>;
      },
      operation);
}

void verify_node(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  std::vector<const Type*> operands;
  for (const NodeId operand : node.operands) {
    if (operand < 0 || operand >= id) fail("the operand %{} does not come before it", operand);
    operands.push_back(&graph[operand].type);
  }
  const Type inferred = infer(node.operation, operands, node.type);
  if (inferred != node.type) fail("its type is {}, not {}", to_string(inferred), to_string(node.type));
  if (const auto* input = node.as<Input>()) {
    if (input->position < 0 || input->position >= std::ssize(graph.inputs) ||
        graph.inputs[input->position] != id) {
      fail("it is not the graph's input {}", input->position);
    }
  }
}

}  // namespace

Type infer(const Operation& operation, std::span<const Type* const> operands, const Type& declared) {
  if (!operands.empty() && operands.back()->dtype == DType::float8 && !takes_float8(operation)) {
    fail<InputError>("{} is not defined for float8", kind_name(operation));
  }
  Type result = std::visit(Inference(operation, operands, declared), operation);
  if (is_complex(result.dtype) || result.dtype == DType::string) {
    fail<InputError>("the IR holds real values only, not {}", result.dtype);
  }
  element_count(result.shape);  // Rejects a negative or huge shape.
  return result;
}

void verify(const Graph& graph) {
  const auto count = static_cast<NodeId>(graph.nodes.size());
  for (NodeId id = 0; id < count; ++id) {
    try {
      verify_node(graph, id);
    } catch (const Error& error) {
      fail("invalid IR at %{}: {}", id, error.what());
    }
  }
  for (int position = 0; position < std::ssize(graph.inputs); ++position) {
    const NodeId id = graph.inputs[position];
    const Input* input = id >= 0 && id < count ? graph[id].as<Input>() : nullptr;
    if (input == nullptr || input->position != position)
      fail("invalid IR: %{} is not input {}", id, position);
  }
  for (const NodeId id : graph.outputs) {
    if (id < 0 || id >= count) fail("invalid IR: the output %{} does not exist", id);
  }
}

}  // namespace tfkiln::ir
