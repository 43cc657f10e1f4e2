#include "cpu/interpreter.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/scalar_loops.h"
#include "cpu/simd/eight_bit.h"
#include "cpu/simd/routines.h"

namespace tfkiln::cpu {
namespace {

using Kind = passes::Instruction::Kind;
using Arguments = std::array<Span, 3>;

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
  for (Index row = 0; row < block.rows; ++row) {
    Index* to = static_cast<Index*>(spare) + row * block.columns;
    layout.for_each_run(row, block, [&, step = layout.step()](Index column, Index count, Index offset) {
      for (Index i = 0; i < count; ++i) to[column + i] = offset + i * step;
    });
  }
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

Interpreter::Interpreter(Planner& planner, const passes::Program& program, Index width, Index capacity)
    : width_(width) {
  std::vector<int> steps;
  steps.reserve(program.size());
  for (const passes::Instruction& instruction : program) {
    steps.push_back(translate(planner, program, instruction, steps));
  }
  merge_multiply_adds();
  assign_memory(capacity);
}

int Interpreter::translate(Planner& planner, const passes::Program& program,
                           const passes::Instruction& instruction, const std::vector<int>& steps) {
  const DType dtype = instruction.dtype;
  const DType operand = instruction.arguments.empty() ? dtype : program[instruction.arguments[0]].dtype;
  Step step{.kind = instruction.kind, .constant = instruction.value};
  for (const int argument : instruction.arguments) step.arguments.push_back(steps[argument]);
  if (instruction.buffer >= 0) step.slot = planner.use(instruction.buffer);
  if (instruction.buffer >= 0 || step.kind == Kind::index)
    step.layout = {instruction.view, width_, size_of(dtype)};
  switch (step.kind) {
    case Kind::index:
      return add_cast(add(std::move(step), DType::int64), DType::int64, dtype);
    case Kind::anchor:
      step.slot = std::max(instruction.node, 0);
      break;
    case Kind::gather: {
      const ir::Node& node = planner.node(instruction.node);
      step.arguments[0] = add_cast(step.arguments[0], operand, DType::int64);
      step.table_rows = planner.node(node.operands[0]).type.shape[1];
      step.table_stride = instruction.stride;
      step.range_error = node.as<ir::Gather>()->range_error;
      break;
    }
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

void Interpreter::merge_multiply_adds() {
  std::vector<int> readers(steps_.size());
  for (const Step& step : steps_) {
    for (const int argument : step.arguments) ++readers[argument];
  }
  const MapLoop add = map_loop(ir::ScalarOp::add, DType::float32);
  const MapLoop multiply = map_loop(ir::ScalarOp::mul, DType::float32);
  for (Step& step : steps_) {
    for (std::size_t side = 0; side < 2 && step.map == add; ++side) {
      Step& product = steps_[step.arguments[side]];
      if (product.map != multiply || readers[step.arguments[side]] != 1) continue;
      step.map = simd::multiply_add();
      step.arguments = {product.arguments[0], product.arguments[1], step.arguments[1 - side]};
      product = {.kind = Kind::constant};
    }
  }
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

Span Interpreter::gather(const Step& step, const Frame& frame, const Block& block, const Span& index,
                         void* spare) {
  bool in_range = true;
  const auto limit = static_cast<std::uint64_t>(step.table_rows);
  const Index stride = step.table_stride;
  const Index table_step = step.layout.step();
  visit_size(step.element_bytes, [&]<class T>(std::type_identity<T>) {
    const T* table = frame.get<T>(step.slot);
    for (Index row = 0; row < block.rows; ++row) {
      const auto* chosen = static_cast<const std::uint64_t*>(index.data) + row * index.pitch;
      T* to = static_cast<T*>(spare) + row * block.columns;
      step.layout.for_each_run(row, block, [&](Index column, Index count, Index offset) {
        if (index.step == 0 && table_step == 1 && *chosen < limit) {
          std::memcpy(to + column, table + offset + *chosen * stride, count * sizeof(T));
          return;
        }
        for (Index i = 0; i < count; ++i) {
          const std::uint64_t position = chosen[(column + i) * index.step];
          in_range = in_range && position < limit;
          to[column + i] = position < limit ? table[offset + i * table_step + position * stride] : T{};
        }
      });
    }
  });
  if (!in_range && !step.range_error.empty()) *frame.error = &step.range_error;
  return {spare, block.columns, 1};
}

Span* Interpreter::run(std::size_t count, const Frame& frame, std::byte* scratch, const Block& block,
                       const Span* given) const {
  auto* values = reinterpret_cast<Span*>(scratch);
  for (std::size_t position = 0; position < count; ++position) {
    const Step& step = steps_[position];
    std::byte* spare = scratch + step.spare;
    Span& value = values[position];
    switch (step.kind) {
      case Kind::load:
        value = step.layout.read(frame.get(step.slot), block, spare);
        break;
      case Kind::gather:
        value = gather(step, frame, block, values[step.arguments[0]], spare);
        break;
      case Kind::constant:
        value = {step.constant.data()};
        break;
      case Kind::index:
        value = write_offsets(step.layout, block, spare);
        break;
      case Kind::anchor:
        value = given[step.slot];
        break;
      case Kind::reduce:
        step.reduce(values[step.arguments[0]], {spare, 1, block.rows, block.columns});
        value = {spare, 1, 0};
        break;
      case Kind::map:
        Arguments arguments = collect(step.arguments, values);
        value = map_distinct(step.map, arguments, block, spare);
    }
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
  const std::optional<Span> place = last.kind == Kind::map ? layout.locate(buffer, block) : std::nullopt;
  if (!place) {
    layout.write(buffer, block, evaluate(frame, scratch, block, given));
    return;
  }
  Arguments arguments = collect(last.arguments, run(steps_.size() - 1, frame, scratch, block, given));
  run_map(last.map, arguments, {const_cast<void*>(place->data), place->pitch, block.rows, block.columns});
}

}  // namespace tfkiln::cpu
