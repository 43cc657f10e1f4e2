#include "quantize/linear.h"

#include <algorithm>

namespace tfkiln::quantize {
namespace {

using ir::Value;

bool varies(Value row) { return row && row.size() > 1; }

/// Beneath a cast, so that only the elements that are wanted get converted.
Value move(const ir::Node& movement, Value tensor) {
  const auto* map = tensor.node().as<ir::Map>();
  if (map != nullptr && map->op == ir::ScalarOp::cast)
    return ir::cast(move(movement, tensor.operand(0)), tensor.dtype());
  return tensor.builder().make(movement.operation, {&tensor, 1}, movement.type);
}

}  // namespace

Linear::Linear(Value tensor, Value factor, Value offset) : terms_{{tensor, factor}}, offset_(offset) {}

Linear Linear::times(Value row) const {
  Linear result = *this;
  for (Term& term : result.terms_) term.factor = term.factor ? term.factor * row : row;
  if (offset_) result.offset_ = offset_ * row;
  return result;
}

Linear Linear::plus(Value row) const {
  Linear result = *this;
  result.offset_ = offset_ ? offset_ + row : row;
  return result;
}

Linear Linear::plus(const Linear& other) const {
  Linear result = other.offset_ ? plus(other.offset_) : *this;
  for (const Term& term : other.terms_) {
    const auto same = std::ranges::find(result.terms_, term.factor, &Term::factor);
    if (same == result.terms_.end()) {
      result.terms_.push_back(term);
    } else {
      same->tensor = same->tensor + term.tensor;
    }
  }
  // The latest tensor is the product whose epilogue this is, and its scale and bias come first.
  const auto is_read_back = [](const Term& term) {
    return !term.factor || term.tensor.node().operands.size() < 2;
  };
  std::ranges::stable_sort(result.terms_, {}, is_read_back);
  return result;
}

std::optional<Linear> Linear::moved(const ir::Node& movement) const {
  const Shape& from = terms_[0].tensor.shape();
  const Shape& to = movement.type.shape;
  const auto* slice = movement.as<ir::Slice>();
  const bool keeps_rows = !from.empty() && !to.empty() && from.back() == to.back() &&
                          (slice == nullptr || slice->step.back() == 1);
  if (to.empty() || (!keeps_rows && (varies(offset_) || std::ranges::any_of(terms_, varies, &Term::factor))))
    return std::nullopt;
  Linear result = *this;
  for (Term& term : result.terms_) term.tensor = move(movement, term.tensor);
  return result;
}

Value Linear::value() const {
  Value sum = offset_;
  for (const Term& term : terms_) {
    const Value scaled = term.factor ? term.tensor * term.factor : term.tensor;
    sum = !sum ? scaled : sum == offset_ ? scaled + sum : sum + scaled;
  }
  return ir::reshape(sum, terms_[0].tensor.shape());
}

}  // namespace tfkiln::quantize
