#include "cpu/epilogue.h"

#include <array>
#include <cmath>
#include <utility>

namespace tfkiln::cpu {
namespace {

using Kind = passes::Instruction::Kind;

/// The instruction that reads the one at `position`, if that is read just once; else -1.
int only_reader(const passes::Program& program, int position) {
  int found = -1;
  for (int reader = position + 1; std::cmp_less(reader, program.size()); ++reader) {
    for (const int argument : program[reader].arguments) {
      if (argument == position && std::exchange(found, reader) >= 0) return -1;
    }
  }
  return found;
}

}  // namespace

Epilogue::Epilogue(Planner& planner, const passes::Group& group, Head head)
    : width_(planner.node(group.anchor).type.shape.back()),
      element_bytes_(size_of(planner.node(group.anchor).type.dtype)),
      output_(planner.use(group.output)),
      results_(output_) {
  const passes::Program& program = group.program;
  auto done = static_cast<int>(std::ranges::find(program, Kind::anchor, &passes::Instruction::kind) -
                               program.begin());
  while (head != Head::nothing) {
    const int reader = only_reader(program, done);
    if (reader < 0 || program[reader].arguments.size() != 2) break;
    const std::vector<int>& arguments = program[reader].arguments;
    if (!take(planner, program[reader], program[arguments[arguments[0] == done ? 1 : 0]], head)) break;
    done = reader;
  }
  const auto last = static_cast<int>(program.size() - 1);
  if (done == last) return;
  const ir::Type& anchor = planner.node(group.anchor).type;
  const Index width = is_flat_ ? anchor.size() : width_;
  rest_.emplace(planner, extract(program, last, std::array{done}), width);
  layout_ = {passes::View::identity(anchor.size()), width, size_of(program.back().dtype)};
  if (program.back().dtype != anchor.dtype) results_ = planner.temporary(anchor.size() * element_bytes_);
}

bool Epilogue::take(Planner& planner, const passes::Instruction& instruction,
                    const passes::Instruction& other, Head head) {
  if (other.kind == Kind::constant && head == Head::additions_and_clamp) {
    const float bound = other.value.values<float>()[0];
    if (!(bound >= clamp_.low && bound <= clamp_.high)) return false;
    if (instruction.op == ir::ScalarOp::max) clamp_.low = bound;
    if (instruction.op == ir::ScalarOp::min) clamp_.high = bound;
    return instruction.op == ir::ScalarOp::max || instruction.op == ir::ScalarOp::min;
  }
  if (other.kind != Kind::load || instruction.op != ir::ScalarOp::add || clamp_.clamps()) return false;
  const Index rows = other.view.size() / width_;
  const auto has_pitch = [&](Index pitch) {
    return other.view == passes::View{{rows, width_}, {pitch, 1}, other.view.offset}.merged();
  };
  std::optional<Addend>& addend = !bias_ && has_pitch(0) ? bias_ : residual_;
  if (&addend == &residual_ && (residual_ || !has_pitch(width_))) return false;
  addend = {planner.use(other.buffer), other.view.offset};
  return true;
}

simd::Finish Epilogue::finish(const Frame& frame) const {
  const auto address = [&](const std::optional<Addend>& addend) {
    return addend ? frame.get<const float>(addend->slot) + addend->offset : nullptr;
  };
  return {address(bias_), address(residual_), clamp_.low, clamp_.high};
}

void Epilogue::run_rest(const Frame& frame, std::byte* scratch, const Block& block) const {
  if (!is_flat_) {
    run_pieces(frame, scratch, block);
    return;
  }
  const Index joined = block.columns == width_ ? block.rows : 1;
  for (Index row = block.row; row < block.row + block.rows; row += joined)
    run_pieces(frame, scratch, {0, row * width_ + block.column, 1, joined * block.columns});
}

void Epilogue::run_pieces(const Frame& frame, std::byte* scratch, const Block& block) const {
  if (!rest_) return;
  const Index columns = std::min(block.columns, Interpreter::block_size);
  const Tiling pieces{block.rows, block.columns, Interpreter::block_size / columns, columns};
  for (Index number = 0, count = pieces.count(); number < count; ++number) {
    Block piece = pieces[number];
    piece.row += block.row;
    piece.column += block.column;
    const Span results{frame.get(results_) + (piece.row * width_ + piece.column) * element_bytes_, width_, 1};
    rest_->store(frame, scratch, piece, layout_, frame.get(output_), &results);
  }
}

}  // namespace tfkiln::cpu
