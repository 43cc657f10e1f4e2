#include "cuda/tasks/elementwise.h"

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "cuda/codegen/addressing.h"
#include "cuda/codegen/kernel_writer.h"
#include "cuda/codegen/programs.h"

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
  std::string wanted = "true";
  int max_width = 8;
};

Launch pieces_launch(KernelWriter& kernel, const std::vector<Piece>& pieces) {
  constexpr int threads = 128;
  std::vector<std::string> names;
  std::int64_t blocks = 0;
  for (const Piece& piece : pieces) {
    const Destination& to = piece.to;
    const View place = piece.place.merged();
    const std::int64_t size = place.size();
    // Small loops are bound by latency, and gain more from threads than from wide accesses.
    const int useful = size >= 65536 ? 16 / static_cast<int>(std::max<std::size_t>(size_of(to.dtype), 2)) : 2;
    int width = vector_width(size, std::min(piece.max_width, useful));
    while (width > 1 && run_of(place, width) != Run::aligned_vector) width /= 2;
    names.push_back(text("Piece{}", names.size()));
    kernel.declare(text("struct {} {{ static constexpr Index size = {};", names.back(), size));
    kernel.set_pointer("output", to.pointer);
    kernel.add_functor("Body", piece.program, {.columns = size, .width = width, .result = to.dtype});
    kernel.declare(text("INLINE static Index place(Index i) {{ return {}; }}", print_offset(place, "i")));
    kernel.declare(text("INLINE static bool wanted(Index i) {{ return {}; }} }};", piece.wanted));
    blocks += ceil_div(size / width, threads);
  }
  kernel.declare(text("using Pieces = PieceList<{}>;", join(names)));
  return kernel.finish("loop", "loop", {.blocks = blocks, .threads = threads});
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
  Piece piece{.program = std::move(scalar), .to = to, .place = dense, .wanted = "false"};
  for (Instruction& step : piece.program) step.view = {{dense.size()}, {0}, step.view.offset};
  for (std::size_t axis = 0; axis < whole.size(); ++axis) {
    if (whole[axis] == inner[axis]) continue;
    piece.wanted += text(" || i / Index({}) % Index({}) - Index({}) >= Index({})", dense.strides[axis],
                         whole[axis], pad.low[axis], inner[axis]);
    piece.max_width = vector_width(dense.strides[axis]);
  }
  return piece;
}

/// Whether the data that is reduced lies closer together from row to row than along a row.
bool is_interleaved(const Group& group) {
  const auto varies = [](const View& view) { return !view.strides.empty() && view.strides.back() != 0; };
  for (const Instruction& step : group.program) {
    if (step.kind != Instruction::Kind::load) continue;
    const auto parts = split_view(step.view, group.columns);
    if (parts && varies(parts->by_row) && varies(parts->by_column)) {
      return std::abs(parts->by_row.strides.back()) < std::abs(parts->by_column.strides.back());
    }
  }
  return false;
}

Candidate rows_candidate(const Layout& layout, const Group& group, bool interleaved, int width,
                         std::int64_t team) {
  const std::int64_t threads = std::max<std::int64_t>(128, interleaved ? 32 * team : team);
  const auto loads =
      std::ranges::count_if(group.program, [](const Instruction& step) { return step.buffer >= 0; });
  const std::int64_t registers =
      ceil_div(group.columns, team * width) * width * std::max<std::int64_t>(loads, 1);
  KernelWriter kernel(layout);
  kernel.set({{"rows", group.rows},
              {"columns", group.columns},
              {"team", team},
              {"interleaved", interleaved},
              {"resident", registers <= std::min<std::int64_t>(128, 32768 / threads)},
              {"one_per_row", layout.node(group.output).type.size() == group.rows}});
  kernel.add_functor("Body", group.program,
                     {.columns = group.columns, .width = width, .result = layout.storage(group.output)});
  kernel.set_pointer("output", layout.pointer(group.output));
  const Grid grid{
      .blocks = ceil_div(group.rows * team, threads), .threads = threads, .shared_bytes = 8 * threads};
  return {.name = text("rows, {} threads each", team), .launches = {kernel.finish("rows", "rows", grid)}};
}

}  // namespace

Destination output_of(const Layout& layout, const Group& group) {
  return {layout.pointer(group.output), layout.storage(group.output)};
}

Launch loop_launch(const Layout& layout, Program program, std::int64_t size, const Destination& to,
                   const Destination& anchor) {
  KernelWriter kernel(layout);
  for (Instruction& step : program) {
    if (step.kind != Instruction::Kind::anchor) continue;
    step = {.dtype = step.dtype,
            .buffer = kernel.add_buffer(anchor.pointer, anchor.dtype),
            .view = View::identity(size)};
  }
  return pieces_launch(kernel, {{std::move(program), to, View::identity(size)}});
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
  KernelWriter kernel(layout);
  return {{.name = loops.size() > 1 ? text("{} loops", loops.size()) : "loop",
           .launches = {pieces_launch(kernel, pieces)}}};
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
  KernelWriter kernel(layout);
  return {{.name = anchor.is<ir::Pad>() ? "pad" : "concat", .launches = {pieces_launch(kernel, pieces)}}};
}

Candidates rows_candidates(const Layout& layout, const Group& group) {
  const bool interleaved = is_interleaved(group);
  const int width = interleaved ? 1 : vector_width(group.columns);
  const auto power_of_two = [](std::int64_t count) {
    return static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(count));
  };
  const std::int64_t widest =
      std::min<std::int64_t>(power_of_two(group.columns / width), interleaved ? 32 : 512);
  const std::int64_t narrowest =
      std::min(widest, power_of_two(ceil_div(group.columns / width, interleaved ? 64 : 4)));
  // Enough threads to fill the GPU, with a few vectors for each where the rows are many.
  const std::int64_t filling = power_of_two(ceil_div(512 * layout.target().multiprocessors, group.rows));
  const std::int64_t team = std::clamp(filling, narrowest, widest);
  Candidates candidates{rows_candidate(layout, group, interleaved, width, team)};
  const std::int64_t other = team == narrowest ? std::min(widest, 4 * team) : std::max(narrowest, team / 4);
  if (other != team) candidates.push_back(rows_candidate(layout, group, interleaved, width, other));
  return candidates;
}

}  // namespace tfkiln::cuda
