#include "cuda/layout.h"

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "cuda/parallel.h"
#include "ir/eight_bit.h"

namespace tfkiln::cuda {
namespace {

using passes::Group;
using passes::Instruction;

/// Whether a vast argument in this position can make the result vast.
bool passes_on_size(ir::ScalarOp op, std::size_t position, const Instruction& argument) {
  using enum ir::ScalarOp;
  switch (op) {
    case add:
    case sub:
    case mul:
    case neg:
    case abs:
    case select:
    case cast:
    case floor:
    case ceil:
    case round:
    case silu:
    case gelu:
      return true;
    case div:
      return position == 0;
    case max:
    case min:
      return argument.kind != Instruction::Kind::constant;
    default:
      return false;
  }
}

bool has_vast_element(const ir::Constant& constant) {
  return constant.type().dtype == DType::float32 && constant.largest_magnitude() >= vast_limit;
}

/// The operands that get multiplied or pooled, which leaves out an attention's bias.
std::span<const passes::Operand> factors(const Group& group) {
  return std::span(group.operands).first(std::min<std::size_t>(group.operands.size(), 3));
}

}  // namespace

DType widened(DType dtype) { return is_half(dtype) || dtype == DType::float8 ? DType::float32 : dtype; }

Layout::Layout(passes::FusedGraph fused, Target target, std::vector<FoldedNorm> norms)
    : fused_(std::move(fused)),
      target_(std::move(target)),
      norms_(std::move(norms)),
      buffers_(fused_.graph.nodes.size()) {
  for (std::size_t id = 0; id < buffers_.size(); ++id) {
    buffers_[id].storage = graph().nodes[id].type.dtype;
    is_huge_ = is_huge_ || graph().nodes[id].type.size() >= (std::int64_t{1} << 31);
  }
  for (const auto* ports : {&graph().inputs, &graph().outputs}) {
    for (const ir::NodeId port : *ports) buffers_[port].is_port = true;
  }
  for (const Group& group : groups()) {
    buffers_[group.output].producer = &group;
    for (const ir::NodeId buffer : group.reads()) buffers_[buffer].readers.push_back(&group);
  }
  study_constants();

  const std::optional<DType> half = half_type();
  if (!half) return;
  for (const Group& group : groups()) {
    if (!is_lifted(group)) continue;
    buffers_[group.output].stays_wide = true;
    for (const passes::Operand& operand : group.operands) buffers_[operand.buffer].stays_wide = true;
  }
  for (const Group& group : groups()) {
    Buffer& output = buffers_[group.output];
    output.is_vast = output.storage == DType::float32 && gives_vast(group);
    if (output.storage == DType::float32 && !output.is_port && !output.is_vast && !output.stays_wide &&
        deserves_narrowing(group)) {
      output.storage = *half;
    }
  }
}

void Layout::study_constants() {
  std::vector<ir::NodeId> constants;
  for (ir::NodeId id = 0; id < std::ssize(buffers_); ++id) {
    if (is_constant(id) && !readers(id).empty()) constants.push_back(id);
  }
  const auto study = [&](ir::NodeId id) {
    identity(id);
    buffers_[id].is_vast = half_type() && has_vast_element(*node(id).as<ir::Constant>());
  };
  // The first time, each of these passes over a weight.
  parallel_for(constants.size(), [&](std::size_t i) { study(constants[i]); });
}

bool Layout::gives_vast(const passes::Program& program, bool anchor_is_vast) const {
  std::vector<bool> vast;
  for (const Instruction& step : program) {
    bool result = step.buffer >= 0 && buffers_[step.buffer].is_vast;
    if (step.kind == Instruction::Kind::constant)
      result = step.dtype == DType::float32 && std::abs(step.value.values<float>()[0]) >= vast_limit;
    if (step.kind == Instruction::Kind::anchor) result = anchor_is_vast;
    if (step.kind == Instruction::Kind::map || step.kind == Instruction::Kind::reduce) {
      for (std::size_t i = 0; i < step.arguments.size(); ++i) {
        result =
            result || (vast[step.arguments[i]] && passes_on_size(step.op, i, program[step.arguments[i]]));
      }
    }
    vast.push_back(result);
  }
  return vast.back();
}

bool Layout::has_vast_operand(const Group& group) const {
  return std::ranges::any_of(factors(group),
                             [&](const auto& operand) { return buffers_[operand.buffer].is_vast; });
}

bool Layout::gives_vast(const Group& group) const {
  if (!group.program.empty()) return gives_vast(group.program, has_vast_operand(group));
  return has_vast_operand(group) ||
         std::ranges::any_of(group.sources, [&](const auto& source) { return gives_vast(source, false); });
}

bool Layout::is_eight_bit(const Group& group) const {
  return group.kind == Group::Kind::compute && ir::is_eight_bit_product(graph(), node(group.anchor));
}

bool Layout::is_lifted(const Group& group) const {
  return group.kind == Group::Kind::compute && target_.fp32_layers.contains(node(group.anchor).origin);
}

bool Layout::deserves_narrowing(const Group& group) const {
  const auto has_op = [](const Group& other, ir::ScalarOp op) {
    return std::ranges::any_of(other.program, [&](const Instruction& step) {
      return step.kind == Instruction::Kind::map && step.op == op;
    });
  };
  // Until it is scaled, a sum of 8-bit products is far beyond a half.
  if (is_eight_bit(group) && !has_op(group, ir::ScalarOp::mul)) return false;
  const auto is_narrow = [&](ir::NodeId buffer) { return is_half(storage(buffer)); };
  const auto is_product = [&](const Group& other) {
    return other.kind == Group::Kind::compute && !node(other.anchor).is<ir::Pool>();
  };
  const auto multiplies_it = [&](const Group* reader) {
    if (reader->kind == Group::Kind::loop) return has_op(*reader, ir::ScalarOp::quantize);
    return is_product(*reader) && std::ranges::any_of(factors(*reader), [&](const auto& operand) {
             return operand.buffer == group.output;
           });
  };
  if (is_product(group) || std::ranges::any_of(readers(group.output), multiplies_it)) return true;
  // Pooling and joining narrow values makes them no larger and no more exact, and neither does what a
  // product's epilogue would have done to them.
  const bool only_moves =
      group.kind == Group::Kind::compute || group.kind == Group::Kind::assemble ||
      (group.kind == Group::Kind::loop &&
       std::ranges::any_of(readers(group.output), [&](const Group* reader) { return is_product(*reader); }));
  return only_moves && std::ranges::any_of(group.reads(), is_narrow) &&
         std::ranges::all_of(group.reads(),
                             [&](ir::NodeId buffer) { return is_narrow(buffer) || is_constant(buffer); });
}

const Group* Layout::sole_reader(const Group& group) const {
  return !is_port(group.output) && readers(group.output).size() == 1 ? readers(group.output).front()
                                                                     : nullptr;
}

const FoldedNorm* Layout::norm_read_by(const Group& group) const {
  const auto found = std::ranges::find_if(
      norms_, [&](const FoldedNorm& norm) { return std::ranges::count(readers(norm.scale), &group) > 0; });
  return found != norms_.end() ? &*found : nullptr;
}

const FoldedNorm* Layout::norm_written_by(const Group& group) const {
  const auto found = std::ranges::find(norms_, group.output, &FoldedNorm::source);
  return found != norms_.end() ? &*found : nullptr;
}

std::optional<DType> Layout::half_type(const Target& target, DType dtype) {
  if (dtype == DType::float32 &&
      (target.precision == Precision::fp16 || tfkiln::is_eight_bit(target.precision)))
    dtype = DType::float16;
  if (dtype == DType::float32 && target.precision == Precision::bf16) dtype = DType::bfloat16;
  if (dtype == DType::float16 || (dtype == DType::bfloat16 && target.capability >= 80)) return dtype;
  return std::nullopt;
}

std::optional<DType> Layout::tensor_core_type(const Group& group) const {
  if (is_eight_bit(group)) {
    const DType input = node(group.operands[0].buffer).type.dtype;
    return target_.capability >= (input == DType::float8 ? 89 : 80) ? std::optional(input) : std::nullopt;
  }
  const DType dtype = node(group.anchor).type.dtype;
  if (dtype == DType::float32 && is_lifted(group)) return std::nullopt;
  if (const auto half = half_type(target_, dtype); half && !has_vast_operand(group)) return half;
  if (dtype == DType::float32 && target_.precision != Precision::fp32 && target_.capability >= 80)
    return dtype;
  return std::nullopt;
}

Pointer Layout::pointer(ir::NodeId buffer) const {
  const std::int64_t bytes = node(buffer).type.size() * static_cast<std::int64_t>(size_of(storage(buffer)));
  const auto* constant = node(buffer).as<ir::Constant>();
  if (constant == nullptr) return {.node = buffer, .bytes = bytes};
  return {.kind = Pointer::Kind::weight,
          .weight = std::make_shared<Weight>(identity(buffer), [value = *constant] { return value.read(); }),
          .bytes = bytes};
}

}  // namespace tfkiln::cuda
