#include "ir/algebra.h"

#include <algorithm>
#include <array>

#include "ir/evaluate.h"

namespace tfkiln::ir {
namespace {

using Operands = std::span<const Value>;

bool all_equal(const Axes& values, std::int64_t expected) {
  return std::ranges::all_of(values, [&](std::int64_t value) { return value == expected; });
}

Value unbroadcast(Value x) { return x.node().is<Broadcast>() ? x.operand(0) : x; }

template <class Kind>
Value simplify(const Kind& /*kind*/, Operands /*operands*/, const Type& /*type*/) {
  return {};
}

/// The operand that a Map passes through unchanged, if there is one.
Value passed_through(ScalarOp op, Operands operands, DType dtype) {
  const auto beside = [&](std::size_t position, double neutral) {
    return operands[position].splat() == neutral ? operands[1 - position] : Value{};
  };
  const auto beside_either = [&](double neutral) {
    return beside(1, neutral) ? beside(1, neutral) : beside(0, neutral);
  };
  switch (op) {
    case ScalarOp::cast:
    case ScalarOp::bitcast:
      return operands[0].dtype() == dtype ? operands[0] : Value{};
    case ScalarOp::add:
    case ScalarOp::bit_or:
      return beside_either(0);
    case ScalarOp::mul:
      return beside_either(1);
    case ScalarOp::bit_and:
      return dtype == DType::boolean ? beside_either(1) : Value{};
    case ScalarOp::sub:
      return beside(1, 0);
    case ScalarOp::div:
    case ScalarOp::quotient:
    case ScalarOp::pow:
      return beside(1, 1);
    case ScalarOp::select:
      if (const auto condition = operands[0].splat()) return operands[*condition != 0 ? 1 : 2];
      return operands[1] == operands[2] ? operands[1] : Value{};
    default:
      return {};
  }
}

Value simplify(const Map& map, Operands operands, const Type& type) {
  if (const Value same = passed_through(map.op, operands, type.dtype)) return broadcast(same, type.shape);
  std::vector<Value> narrow(operands.size());
  std::ranges::transform(operands, narrow.begin(), unbroadcast);
  if (std::ranges::equal(narrow, operands)) return {};
  return broadcast(operands[0].builder().make(map, narrow, type), type.shape);
}

Value simplify(const Reshape& /*kind*/, Operands operands, const Type& type) {
  const Value x = operands[0];
  if (x.shape() == type.shape) return x;
  if (x.node().is<Reshape>()) return reshape(x.operand(0), type.shape);
  if (x.node().is<Broadcast>() && x.operand(0).size() == 1) {
    return broadcast(reshape(x.operand(0), Shape(type.rank(), 1)), type.shape);
  }
  return {};
}

Value simplify(const Transpose& kind, Operands operands, const Type& type) {
  const Value x = operands[0];
  Axes order = kind.order;
  if (const auto* earlier = x.node().as<Transpose>()) {
    for (std::int64_t& axis : order) axis = earlier->order[axis];
    return transpose(x.operand(0), order);
  }
  if (x.node().is<Broadcast>()) return broadcast(transpose(x.operand(0), order), type.shape);
  std::erase_if(order, [&](std::int64_t axis) { return x.shape()[axis] == 1; });
  return std::ranges::is_sorted(order) ? reshape(x, type.shape) : Value{};
}

Value simplify(const Broadcast& /*kind*/, Operands operands, const Type& type) {
  if (operands[0].shape() == type.shape) return operands[0];
  return operands[0].node().is<Broadcast>() ? broadcast(operands[0].operand(0), type.shape) : Value{};
}

Value slice_of_concat(Slice kind, Value x, const Shape& shape) {
  const int axis = x.node().as<Concat>()->axis;
  std::int64_t& first = kind.start[axis];
  for (std::size_t i = 0;; ++i) {
    const std::int64_t extent = x.operand(i).shape()[axis];
    if (first < extent) {
      const std::int64_t last = first + (shape[axis] - 1) * kind.step[axis];
      return last >= 0 && last < extent ? slice(x.operand(i), kind.start, kind.step, shape) : Value{};
    }
    first -= extent;
  }
}

Value slice_of_broadcast(Slice kind, Value narrow, const Shape& shape) {
  Shape narrow_shape = shape;
  for (int axis = 0; axis < narrow.rank(); ++axis) {
    if (narrow.shape()[axis] != 1) continue;
    kind.start[axis] = 0;
    narrow_shape[axis] = 1;
  }
  return broadcast(slice(narrow, kind.start, kind.step, narrow_shape), shape);
}

Value simplify(const Slice& kind, Operands operands, const Type& type) {
  const Value x = operands[0];
  Slice next = kind;
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (type.shape[axis] == 1) next.step[axis] = 1;
  }
  if (next.step != kind.step) return slice(x, next.start, next.step, type.shape);
  if (x.shape() == type.shape && all_equal(kind.step, 1)) return x;
  if (x.node().is<Concat>()) return slice_of_concat(kind, x, type.shape);
  if (x.node().is<Broadcast>()) return slice_of_broadcast(kind, x.operand(0), type.shape);
  const auto* earlier = x.node().as<Slice>();
  if (earlier == nullptr) return {};
  for (int axis = 0; axis < type.rank(); ++axis) {
    next.start[axis] = earlier->start[axis] + kind.start[axis] * earlier->step[axis];
    next.step[axis] *= earlier->step[axis];
  }
  return slice(x.operand(0), next.start, next.step, type.shape);
}

Value simplify(const Pad& /*kind*/, Operands operands, const Type& type) {
  if (operands[0].size() == 0) return broadcast(operands[1], type.shape);
  return operands[0].shape() == type.shape ? operands[0] : Value{};
}

Value simplify(const Concat& kind, Operands operands, const Type& /*type*/) {
  std::vector<Value> parts(operands.begin(), operands.end());
  if (std::erase_if(parts, [](Value part) { return part.size() == 0; }) > 0) return concat(parts, kind.axis);
  return parts.size() == 1 ? parts[0] : Value{};
}

/// Constant indices that are in range need no check, and are a slice if evenly spaced.
Value simplify(const Gather& kind, Operands operands, const Type& type) {
  const Value table = operands[0];
  if (operands[1].constant() == nullptr) return {};
  const Tensor index = cast(*operands[1].constant(), DType::int64);
  const auto rows = index.values<std::int64_t>();
  if (std::ranges::min(rows) < 0 || std::ranges::max(rows) >= table.shape()[1]) return {};
  const std::int64_t step = rows.size() > 1 ? rows[1] - rows[0] : 1;
  if (std::ranges::adjacent_find(rows, [&](std::int64_t a, std::int64_t b) { return b - a != step; }) ==
      rows.end()) {
    return broadcast(slice_axis(table, 1, rows[0], step == 0 ? 1 : index.size(), step), type.shape);
  }
  return kind.range_error.empty() ? Value{} : table.builder().make(Gather{}, operands, type);
}

Value simplify(const Scatter& /*kind*/, Operands operands, const Type& /*type*/) {
  return operands[1].size() == 0 ? operands[0] : Value{};
}

Value simplify(const Reduce& /*kind*/, Operands operands, const Type& type) {
  return operands[0].shape() == type.shape ? operands[0] : Value{};
}

Value simplify(const Scan& /*kind*/, Operands operands, const Type& type) {
  return type.shape[1] == 1 ? operands[0] : Value{};
}

Value simplify(const Pool& kind, Operands operands, const Type& type) {
  const bool single = all_equal(kind.window.size, 1) && all_equal(kind.window.stride, 1);
  return single && operands[0].shape() == type.shape ? operands[0] : Value{};
}

/// Backends pack weights ahead of time, so a known one is always stored whole.
Value simplify_product(const Operation& product, Operands operands, const Type& type) {
  Builder& builder = operands[0].builder();
  if (operands[0].size() == 0 || operands[1].size() == 0) return builder.full(type.dtype, type.shape, 0);
  if (!operands[1].is_known() || operands[1].node().is<Constant>()) return {};
  return builder.make(product, std::array{operands[0], builder.fold(operands[1])}, type);
}

Value simplify(const Dot& kind, Operands operands, const Type& type) {
  return simplify_product(kind, operands, type);
}

Value simplify(const Conv& kind, Operands operands, const Type& type) {
  return simplify_product(kind, operands, type);
}

}  // namespace

Value simpler_form(const Operation& operation, std::span<const Value> operands, const Type& type) {
  return std::visit([&](const auto& kind) { return simplify(kind, operands, type); }, operation);
}

}  // namespace tfkiln::ir
