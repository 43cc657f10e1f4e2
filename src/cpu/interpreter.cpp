#include "cpu/interpreter.h"

#include <algorithm>
#include <array>

#include "cpu/scalar_loops.h"
#include "cpu/simd/eight_bit.h"
#include "cpu/simd/routines.h"

namespace tfkiln::cpu {
namespace {

using Kind = passes::Instruction::Kind;
using Arguments = std::array<Span, 4>;

/// Runs the loop as one long row if every argument and the target allow it.
void run_map(MapLoop loop, Arguments& arguments, Target target) {
  const auto is_dense = [&](const Span& span) {
    return target.columns == 1 ? span.pitch == 0 || span.pitch == 1
                               : span.pitch == target.columns * span.step;
  };
  if (target.rows > 1 && target.pitch == target.columns && std::ranges::all_of(arguments, is_dense)) {
    for (Span& span : arguments) span.step = span.pitch == 0 ? 0 : 1;
    target = {target.data, 0, 1, target.rows * target.columns};
  }
  loop(arguments.data(), target);
}

/// Computes only as many rows and columns as differ.
Span map_distinct(MapLoop loop, Arguments& arguments, const Block& block, void* spare) {
  const bool by_row = std::ranges::any_of(arguments, [](const Span& span) { return span.pitch != 0; });
  const bool by_column = std::ranges::any_of(arguments, [](const Span& span) { return span.step != 0; });
  const Index columns = by_column ? block.columns : 1;
  run_map(loop, arguments, {spare, columns, by_row ? block.rows : 1, columns});
  return {spare, by_row ? columns : 0, by_column ? 1 : 0};
}

Arguments collect(const std::vector<int>& positions, const Span* values) {
  Arguments arguments{};
  for (std::size_t slot = 0; slot < positions.size(); ++slot) arguments[slot] = values[positions[slot]];
  return arguments;
}

Span write_offsets(const Strided& layout, const Block& block, void* spare) {
  layout.for_each_plane(block, {spare, block.columns, 1}, [&](const Plane& plane) {
    const Steps steps = plane.viewed;
    Index* to = static_cast<Index*>(spare) + plane.done;
    for (Index run = 0, count = plane.count; run < plane.runs; ++run, to += count) {
#pragma omp simd
      for (Index i = 0; i < count; ++i) to[i] = steps.offset + run * steps.pitch + i * steps.step;
    }
  });
  return {spare, block.columns, 1};
}

}  // namespace

passes::Program extract(const passes::Program& program, int result, std::span<const int> given) {
  passes::Program whole(program.begin(), program.begin() + result + 1);
  for (ir::NodeId number = 0; const int position : given) {
    whole[position] = {.kind = Kind::anchor, .dtype = whole[position].dtype, .node = number++};
  }
  std::vector<bool> needed(whole.size());
  needed.back() = true;
  for (std::size_t position = whole.size(); position-- > 0;) {
    if (!needed[position]) continue;
    for (const int argument : whole[position].arguments) needed[argument] = true;
  }
  passes::Program part;
  std::vector<int> moved_to(whole.size());
  for (std::size_t position = 0; position < whole.size(); ++position) {
    if (!needed[position]) continue;
    for (int& argument : whole[position].arguments) argument = moved_to[argument];
    moved_to[position] = static_cast<int>(part.size());
    part.push_back(std::move(whole[position]));
  }
  return part;
}

double cycles_per_element(const passes::Program& program) {
  double cycles = 0;
  for (const passes::Instruction& instruction : program) {
    const bool is_function = instruction.op >= ir::ScalarOp::sqrt && instruction.op <= ir::ScalarOp::gelu;
    if (instruction.kind != Kind::constant) cycles += is_function ? 2 : 0.3;
  }
  return cycles;
}

Index block_size_for(const passes::Program& program, Index size) {
  constexpr Index min_blocks = 64;
  const auto is_op = [](const passes::Instruction& instruction) { return !instruction.arguments.empty(); };
  const auto is_in_place = [](const passes::Instruction& instruction) {
    return instruction.view.extents.size() < 2 || instruction.view.strides.back() == 1;
  };
  const bool is_sum_of_products =
      program.size() > 2 && program.back().kind == Kind::reduce && program.end()[-2].op == ir::ScalarOp::mul;
  if (std::ranges::count_if(program, is_op) > (is_sum_of_products ? 2 : 1) ||
      !std::ranges::all_of(program, is_in_place))
    return Interpreter::block_size;
  return Interpreter::block_size * std::clamp<Index>(size / min_blocks / Interpreter::block_size, 1, 8);
}

Interpreter::Interpreter(Planner& planner, const passes::Program& program, Index width, Index capacity)
    : width_(width) {
  std::vector<int> steps;
  steps.reserve(program.size());
  for (const passes::Instruction& instruction : program) {
    steps.push_back(translate(planner, program, instruction, steps));
  }
  combine_steps();
  assign_memory(capacity);
}

int Interpreter::translate(Planner& planner, const passes::Program& program,
                           const passes::Instruction& instruction, const std::vector<int>& steps) {
  const DType dtype = instruction.dtype;
  const DType operand = instruction.arguments.empty() ? dtype : program[instruction.arguments[0]].dtype;
  Step step{.kind = instruction.kind, .constant = instruction.value};
  for (const int argument : instruction.arguments) step.arguments.push_back(steps[argument]);
  if (step.kind == Kind::load) step.slot = planner.use(instruction.buffer);
  if (step.kind == Kind::load || step.kind == Kind::index)
    step.layout = {instruction.view, width_, size_of(dtype)};
  const bool selects_words = instruction.op == ir::ScalarOp::select && size_of(dtype) == sizeof(float);
  if (operand == DType::float32 || selects_words) {
    if (step.kind == Kind::map || step.kind == Kind::reduce) step.op = instruction.op;
  }
  switch (step.kind) {
    case Kind::index:
      return add_cast(add(std::move(step), DType::int64), DType::int64, dtype);
    case Kind::anchor:
      step.slot = std::max(instruction.node, 0);
      break;
    case Kind::gather:
      step.gatherer.emplace(planner, instruction, operand, width_);
      break;
    case Kind::reduce:
      step.reduce = reduce_loop(instruction.op, dtype);
      break;
    case Kind::map:
      step.map = instruction.op == ir::ScalarOp::select     ? select_loop(dtype)
                 : instruction.op == ir::ScalarOp::cast     ? cast_loop(operand, dtype)
                 : instruction.op == ir::ScalarOp::quantize ? simd::quantize_loop(dtype)
                 : instruction.op == ir::ScalarOp::bitcast  ? cast_loop(dtype, dtype)
                                                            : map_loop(instruction.op, operand);
      break;
    default:
      break;
  }
  return add(std::move(step), dtype);
}

int Interpreter::add(Step step, DType dtype) {
  step.element_bytes = size_of(dtype);
  steps_.push_back(std::move(step));
  return static_cast<int>(steps_.size() - 1);
}

int Interpreter::add_cast(int step, DType from, DType to) {
  return from == to ? step : add({.arguments = {step}, .map = cast_loop(from, to)}, to);
}

void Interpreter::combine_steps() {
  std::vector<int> readers(steps_.size());
  for (const Step& step : steps_) {
    for (const int argument : step.arguments) ++readers[argument];
  }
  for (Step& step : steps_) {
    for (std::size_t side = 0; step.op && side < std::min<std::size_t>(step.arguments.size(), 2); ++side) {
      Step& inner = steps_[step.arguments[side]];
      if (readers[step.arguments[side]] != 1 || inner.kind != Kind::map || !absorb(step, inner, side))
        continue;
      step.op.reset();
      inner = {.kind = Kind::constant};
    }
  }
}

bool Interpreter::absorb(Step& step, const Step& inner, std::size_t side) {
  using Op = ir::ScalarOp;
  std::vector<int> rest = step.arguments;
  rest.erase(rest.begin() + static_cast<std::ptrdiff_t>(side));
  MapLoop both = nullptr;
  if (step.kind == Kind::reduce) {
    if (step.op == Op::add && inner.op == Op::mul) both = simd::sum_of_products();
  } else if (step.op == Op::select) {
    if (inner.op == Op::not_equal) std::swap(rest[0], rest[1]);
    if (side == 0 && inner.op)
      both = simd::compare_and_select(inner.op == Op::not_equal ? Op::equal : *inner.op);
  } else if (step.op == Op::add && inner.map == simd::pair(Op::sub, Op::mul) &&
             inner.arguments[1] == rest[0]) {
    both = simd::lerp();
    rest.clear();
  } else if (step.op && inner.op && (side == 0 || step.op == Op::add || step.op == Op::mul)) {
    both = simd::pair(*inner.op, *step.op);
  }
  if (both == nullptr) return false;
  step.map = both;
  step.arguments = inner.arguments;
  step.arguments.insert(step.arguments.end(), rest.begin(), rest.end());
  return true;
}

void Interpreter::assign_memory(Index capacity) {
  std::vector<plan::Lifetime> lifetimes;
  for (const Step& step : steps_) {
    const auto position = static_cast<int>(lifetimes.size());
    const bool is_in_place = step.kind == Kind::constant || step.kind == Kind::anchor;
    lifetimes.push_back({is_in_place ? 0 : capacity * step.element_bytes, position, position});
    for (const int argument : step.arguments) lifetimes[argument].last = position;
  }
  constexpr Index cache_line = 64;
  const plan::Arena arena = plan::plan_arena(lifetimes, cache_line);
  const std::size_t spans_bytes = round_up(static_cast<Index>(steps_.size() * sizeof(Span)), cache_line);
  for (std::size_t step = 0; step < steps_.size(); ++step)
    steps_[step].spare = spans_bytes + arena.offsets[step];
  scratch_bytes_ = spans_bytes + arena.bytes;
}

Span Interpreter::compute(const Step& step, const Frame& frame, const Block& block, const Span* values,
                          const Span* given, void* spare) {
  switch (step.kind) {
    case Kind::load:
      return step.layout.read(frame.get(step.slot), block, spare);
    case Kind::constant:
      return {step.constant.data()};
    case Kind::index:
      return write_offsets(step.layout, block, spare);
    case Kind::anchor:
      return given[step.slot];
    default:
      break;
  }
  Arguments arguments = collect(step.arguments, values);
  if (step.gatherer) return step.gatherer->read(frame, block, arguments[0], spare);
  if (step.kind == Kind::map) return map_distinct(step.map, arguments, block, spare);
  const Target totals{spare, 1, block.rows, block.columns};
  if (step.map != nullptr) {
    step.map(arguments.data(), totals);
  } else {
    step.reduce(arguments[0], totals);
  }
  return {spare, 1, 0};
}

Span* Interpreter::run(std::size_t count, const Frame& frame, std::byte* scratch, const Block& block,
                       const Span* given) const {
  auto* values = reinterpret_cast<Span*>(scratch);
  for (std::size_t position = 0; position < count; ++position) {
    const Step& step = steps_[position];
    values[position] = compute(step, frame, block, values, given, scratch + step.spare);
  }
  return values;
}

Span Interpreter::evaluate(const Frame& frame, std::byte* scratch, const Block& block,
                           const Span* given) const {
  return run(steps_.size(), frame, scratch, block, given)[steps_.size() - 1];
}

void Interpreter::store(const Frame& frame, std::byte* scratch, const Block& block, const Strided& layout,
                        void* buffer, const Span* given) const {
  const Step& last = steps_.back();
  const Span* values = run(steps_.size() - 1, frame, scratch, block, given);
  const std::optional<Span> place = layout.locate(buffer, block);
  void* destination = place ? const_cast<void*>(place->data) : nullptr;
  if (place && last.kind == Kind::map) {
    Arguments arguments = collect(last.arguments, values);
    run_map(last.map, arguments, {destination, place->pitch, block.rows, block.columns});
    return;
  }
  // What would be copied to the scratch memory goes straight to a destination of the same layout.
  const bool is_direct = place && (block.rows == 1 || place->pitch == block.columns) &&
                         (last.kind == Kind::gather || (last.kind == Kind::load && last.layout.step() != 0));
  const Span result =
      compute(last, frame, block, values, given, is_direct ? destination : scratch + last.spare);
  if (!is_direct || result.data != destination) layout.write(buffer, block, result);
}

}  // namespace tfkiln::cpu
