#include "cuda/codegen/programs.h"

#include <algorithm>

namespace tfkiln::cuda {

using passes::Instruction;
using Kind = Instruction::Kind;

passes::Program reading(const Layout& layout, const passes::Operand& operand) {
  return {{.kind = Kind::load,
           .dtype = layout.node(operand.buffer).type.dtype,
           .buffer = operand.buffer,
           .view = operand.view.merged()}};
}

passes::Program pruned(const passes::Program& program, int result) {
  std::vector<bool> needed(result + 1);
  needed[result] = true;
  for (int i = result; i >= 0; --i) {
    for (const int argument : program[i].arguments) needed[argument] = needed[argument] || needed[i];
  }
  passes::Program kept;
  std::vector<int> moved(result + 1);
  for (int i = 0; i <= result; ++i) {
    if (!needed[i]) continue;
    moved[i] = static_cast<int>(kept.size());
    for (int& argument : kept.emplace_back(program[i]).arguments) argument = moved[argument];
  }
  return kept;
}

double instruction_count(const passes::Program& program) {
  double count = 0;
  for (const Instruction& step : program) {
    if (step.kind == Kind::map)
      count += ir::arity(step.op) == 1 && step.op != ir::ScalarOp::cast && step.op != ir::ScalarOp::quantize
                   ? 8
                   : 1;
    if (step.buffer >= 0) count += 1;
  }
  return count;
}

passes::Program spliced(const passes::Program& outer, ir::NodeId buffer, passes::Program inner) {
  const auto result = static_cast<int>(inner.size()) - 1;
  std::vector<int> moved;
  for (Instruction step : outer) {
    for (int& argument : step.arguments) argument = moved[argument];
    moved.push_back(step.buffer == buffer ? result : static_cast<int>(inner.size()));
    inner.push_back(std::move(step));
  }
  return pruned(inner, moved.back());
}

passes::Program as_epilogue(passes::Program program, ir::NodeId buffer) {
  for (Instruction& step : program) {
    if (step.buffer == buffer) step = {.kind = Kind::anchor, .dtype = step.dtype};
  }
  return program;
}

passes::Program converted(passes::Program program, DType dtype) {
  if (widened(program.back().dtype) != widened(dtype)) {
    program.push_back({.kind = Kind::map,
                       .dtype = dtype,
                       .op = ir::ScalarOp::cast,
                       .arguments = {static_cast<int>(program.size()) - 1}});
  }
  return program;
}

int anchor_of(const passes::Program& program) {
  return static_cast<int>(std::ranges::find(program, Kind::anchor, &Instruction::kind) - program.begin());
}

}  // namespace tfkiln::cuda
