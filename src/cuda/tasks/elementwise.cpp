#include "cuda/tasks/elementwise.h"

#include <algorithm>

#include "base/text.h"
#include "cuda/codegen/addressing.h"
#include "cuda/codegen/kernel_writer.h"
#include "cuda/codegen/programs.h"
#include "cuda/tasks/shortlist.h"

namespace tfkiln::cuda {
namespace {

using passes::Group;
using passes::Instruction;
using passes::Program;
using passes::View;

/// A part of a loop kernel's work: element i of `program` goes to place(i), if `wanted` holds for i.
struct Piece {
  Program program;
  Destination to;
  View place;
  /// If set, only what this padding adds around `inner` is written.
  const ir::Pad* only_padding = nullptr;
  Shape inner;
  int max_width = 8;
};

/// C++ for whether the piece writes element `i`.
std::string print_wanted(KernelWriter& kernel, const Piece& piece) {
  if (piece.only_padding == nullptr) return "true";
  std::string wanted = "false";
  for (std::size_t axis = 0; axis < piece.inner.size(); ++axis) {
    if (piece.place.extents[axis] == piece.inner[axis]) continue;
    wanted += " || i / " + kernel.size(piece.place.strides[axis]);
    wanted += " % " + kernel.size(piece.place.extents[axis]);
    wanted += " - " + kernel.size(piece.only_padding->low[axis]);
    wanted += " >= " + kernel.size(piece.inner[axis]);
  }
  return wanted;
}

Launch pieces_launch(KernelWriter& kernel, const std::vector<Piece>& pieces, bool general) {
  constexpr int threads = 128;
  std::vector<std::string> names;
  std::int64_t blocks = 0;
  for (const Piece& piece : pieces) {
    const Destination& to = piece.to;
    const View place = piece.place.merged();
    const std::int64_t size = place.size();
    // Small loops are bound by latency, and gain more from threads than from wide accesses.
    const int useful = size >= 65536 || kernel.layout().is_ranged()
                           ? 16 / static_cast<int>(std::max<std::size_t>(size_of(to.dtype), 2))
                           : 2;
    int width = general ? 1 : vector_width(size, std::min(piece.max_width, useful));
    while (width > 1 && run_of(place, width) != Run::aligned_vector) width /= 2;
    names.push_back(text("Piece{}", names.size()));
    kernel.declare(text("struct {} {{", names.back()));
    kernel.set_sizes({{"size", size}, {"blocks", ceil_div(size / width, threads)}});
    kernel.set_pointer("output", to.pointer);
    kernel.add_functor("Body", piece.program, {.columns = size, .width = width, .result = to.dtype});
    kernel.declare(
        text("INLINE static Index place(Index i) {{ return {}; }}", print_offset(kernel, place, "i")));
    kernel.declare(
        text("INLINE static bool wanted(Index i) {{ return {}; }} }};", print_wanted(kernel, piece)));
    blocks += ceil_div(size / width, threads);
  }
  kernel.declare(text("using Pieces = PieceList<{}>;", join(names)));
  return kernel.finish("loop", "loop", {.blocks = blocks, .threads = threads});
}

Candidates pieces_candidates(const Layout& layout, const std::string& name,
                             const std::vector<Piece>& pieces) {
  return with_fallback(layout, [&](bool general) {
    KernelWriter kernel(layout);
    return Candidate{.name = name, .launches = {pieces_launch(kernel, pieces, general)}};
  });
}

/// The part of a dense tensor of shape `whole` that starts at `corner`.
View region(const Shape& whole, const Shape& part, const Shape& corner) {
  View view = View::dense(whole);
  view.extents = part;
  for (std::size_t axis = 0; axis < whole.size(); ++axis) view.offset += corner[axis] * view.strides[axis];
  return view;
}

/// The whole output but for the part that the padded operand covers.
Piece filler(const ir::Pad& pad, const Shape& whole, const Shape& inner, Program scalar,
             const Destination& to) {
  const View dense = View::dense(whole);
  Piece piece{.program = std::move(scalar), .to = to, .place = dense, .only_padding = &pad, .inner = inner};
  for (Instruction& step : piece.program) step.view = {{dense.size()}, {0}, step.view.offset};
  for (std::size_t axis = 0; axis < whole.size(); ++axis) {
    if (whole[axis] != inner[axis]) piece.max_width = vector_width(dense.strides[axis]);
  }
  return piece;
}

}  // namespace

Destination output_of(const Layout& layout, const Group& group) {
  return {layout.pointer(group.output), layout.storage(group.output)};
}

Launch loop_launch(const Layout& layout, Program program, std::int64_t size, const Destination& to,
                   const Destination& anchor, bool general) {
  KernelWriter kernel(layout);
  for (Instruction& step : program) {
    if (step.kind != Instruction::Kind::anchor) continue;
    step = {.dtype = step.dtype,
            .buffer = kernel.add_buffer(anchor.pointer, anchor.dtype),
            .view = View::identity(size)};
  }
  return pieces_launch(kernel, {{std::move(program), to, View::identity(size)}}, general);
}

Pointer stage(const Layout& layout, Candidate& candidate, const passes::Operand& operand, DType dtype) {
  const std::int64_t size = operand.view.size();
  const Pointer copy = candidate.reserve(size * static_cast<std::int64_t>(size_of(dtype)));
  candidate.launches.push_back(loop_launch(layout, reading(layout, operand), size, {copy, dtype}));
  return copy;
}

Candidates loop_candidates(const Layout& layout, std::span<const Group> loops) {
  std::vector<Piece> pieces;
  for (const Group& loop : loops) {
    Program program = loop.program;
    for (std::size_t i = 0; i < pieces.size(); ++i)
      program = spliced(program, loops[i].output, pieces[i].program);
    pieces.push_back(
        {std::move(program), output_of(layout, loop), View::identity(layout.node(loop.output).type.size())});
  }
  return pieces_candidates(layout, loops.size() > 1 ? text("{} loops", loops.size()) : "loop", pieces);
}

bool can_join(const Layout& layout, std::span<const Group> loops, const Group& next) {
  constexpr std::int64_t brief_size = 1 << 18;
  constexpr double most_instructions = 256;
  const auto size_of = [&](const Group& loop) { return layout.node(loop.output).type.size(); };
  double instructions = instruction_count(next.program);
  std::size_t buffers = next.reads().size();
  for (const Group& loop : loops) {
    // Each of the loops may be repeated by all those after it.
    instructions = instructions * 2 + instruction_count(loop.program);
    buffers += loop.reads().size();
    const auto reads_otherwise = [&](const Instruction& step) {
      return step.buffer == loop.output &&
             (step.kind != Instruction::Kind::load || size_of(loop) != size_of(next) ||
              step.view != View::identity(size_of(next)));
    };
    if (std::ranges::any_of(next.program, reads_otherwise)) return false;
  }
  return next.kind == Group::Kind::loop && size_of(next) <= brief_size && instructions <= most_instructions &&
         buffers <= 48;
}

Candidates assemble_candidates(const Layout& layout, const Group& group) {
  const ir::Node& anchor = layout.node(group.anchor);
  const Shape& whole = anchor.type.shape;
  const Destination to = output_of(layout, group);
  std::vector<Piece> pieces;
  if (const auto* pad = anchor.as<ir::Pad>()) {
    const Shape& inner = layout.node(anchor.operands[0]).type.shape;
    pieces = {{group.sources[0], to, region(whole, inner, pad->low)},
              filler(*pad, whole, inner, group.sources[1], to)};
  } else {
    const int axis = anchor.as<ir::Concat>()->axis;
    Shape corner(whole.size());
    for (std::size_t i = 0; i < group.sources.size(); ++i) {
      const Shape& part = layout.node(anchor.operands[i]).type.shape;
      pieces.push_back({group.sources[i], to, region(whole, part, corner)});
      corner[axis] += part[axis];
    }
  }
  return pieces_candidates(layout, anchor.is<ir::Pad>() ? "pad" : "concat", pieces);
}

}  // namespace tfkiln::cuda
