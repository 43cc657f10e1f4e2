// Groups that only evaluate programs and store the values: `loop` and `assemble`.

#include <numeric>

#include "base/text.h"
#include "cpu/interpreter.h"
#include "cpu/kernels.h"
#include "ir/text.h"

namespace tfkiln::cpu {
namespace {

using passes::View;

/// Blocks in whose rows every view is one run, if those rows are long enough to be worth it.
Tiling choose_tiling(const passes::Program& program, const View& destination) {
  constexpr Index min_width = 8;
  constexpr Index transposed_columns = 64;
  const Index size = destination.size();
  const Index block_size = block_size_for(program, size);
  Index width = destination.extents.empty() ? 1 : destination.extents.back();
  bool is_transposed = false;
  for (const passes::Instruction& instruction : program) {
    const View& view = instruction.view;
    if (view.extents.empty()) continue;
    width = std::gcd(width, view.extents.back());
    is_transposed = is_transposed || (view.extents.size() > 1 && std::abs(view.strides.back()) >= min_width);
  }
  if (width < min_width) return {1, size, 1, std::min(size, block_size)};
  // A strided load uses the rest of each cache line in the following rows.
  const Index limit = is_transposed ? transposed_columns : block_size;
  const Index columns = std::min(width, even_piece(width, limit, 16));
  return {size / width, width, std::min(size / width, block_size / columns), columns};
}

/// Stores a program's values through a view of a buffer.
struct Loop {
  Loop(Planner& planner, const passes::Program& program, const View& destination)
      : tiling(choose_tiling(program, destination.merged())),
        interpreter(planner, program, tiling.columns, tiling.block_rows * tiling.block_columns),
        layout(destination, tiling.columns, size_of(program.back().dtype)),
        cycles(cycles_per_element(program) * static_cast<double>(destination.size())) {
    planner.reserve_scratch(interpreter.scratch_bytes());
  }

  Tiling tiling;
  Interpreter interpreter;
  Strided layout;
  double cycles;
};

/// Loops that write different elements of `output`, as one parallel loop.
Kernel merge_loops(Planner& planner, std::string name, std::vector<Loop> loops, ir::NodeId output) {
  std::vector<Index> starts{0};
  double cycles = 0;
  for (const Loop& loop : loops) {
    starts.push_back(starts.back() + loop.tiling.count());
    cycles += loop.cycles;
  }
  return {std::move(name), [loops = std::move(loops), starts, threads = planner.threads_for(cycles),
                            slot = planner.use(output)](const Frame& frame) {
            frame.parallel(threads, starts.back(), [&](Index task, const Worker& worker) {
              const auto position = std::ranges::upper_bound(starts, task) - starts.begin() - 1;
              const Loop& loop = loops[position];
              loop.interpreter.store(frame, worker.scratch, loop.tiling[task - starts[position]], loop.layout,
                                     frame.get(slot));
            });
          }};
}

/// The box of a dense tensor of `shape` that starts at `corner`.
View box(const Shape& shape, const Shape& corner, Shape extents) {
  View view = View::dense(shape);
  view.extents = std::move(extents);
  view.offset = std::inner_product(corner.begin(), corner.end(), view.strides.begin(), Index{0});
  return view;
}

/// A program of one element, over `size` indices.
passes::Program repeated(passes::Program program, Index size) {
  for (passes::Instruction& instruction : program) instruction.view = {{size}, {0}, instruction.view.offset};
  return program;
}

std::vector<Loop> pad_loops(Planner& planner, const passes::Group& group, const ir::Node& node) {
  const ir::Pad& pad = *node.as<ir::Pad>();
  const Shape& inside = planner.node(node.operands[0]).type.shape;
  std::vector<Loop> loops;
  loops.emplace_back(planner, group.sources[0], box(node.type.shape, pad.low, inside));
  // The margins of one axis after another, each spanning only the inside of the axes before it.
  Shape corner(inside.size());
  Shape extents = node.type.shape;
  for (std::size_t axis = 0; axis < inside.size(); ++axis) {
    const auto fill = [&](Index start, Index count) {
      corner[axis] = start;
      extents[axis] = count;
      const View margin = box(node.type.shape, corner, extents);
      if (count > 0) loops.emplace_back(planner, repeated(group.sources[1], margin.size()), margin);
    };
    fill(0, pad.low[axis]);
    fill(pad.low[axis] + inside[axis], pad.high[axis]);
    corner[axis] = pad.low[axis];
    extents[axis] = inside[axis];
  }
  return loops;
}

std::vector<Loop> concat_loops(Planner& planner, const passes::Group& group, const ir::Node& node) {
  const int axis = node.as<ir::Concat>()->axis;
  std::vector<Loop> loops;
  Shape corner(node.type.shape.size());
  for (const ir::NodeId operand : node.operands) {
    const Shape& shape = planner.node(operand).type.shape;
    loops.emplace_back(planner, group.sources[loops.size()], box(node.type.shape, corner, shape));
    corner[axis] += shape[axis];
  }
  return loops;
}

}  // namespace

Kernel loop_kernel(Planner& planner, const passes::Group& group) {
  const Index size = planner.node(group.output).type.size();
  const Loop loop(planner, group.program, View::identity(size));
  Kernel kernel = merge_loops(planner, text("loop {}", size), {loop}, group.output);
  kernel.run_part = [loop, output = group.output](const Frame& frame, Index first, Index count) {
    const Tiling& tiling = loop.tiling;
    const Index capacity = tiling.block_rows * tiling.block_columns;
    for (const Index end = first + count; first < end;) {
      const Index column = first % tiling.columns;
      const Index columns = std::min({tiling.columns - column, end - first, capacity});
      const Index rows = columns < tiling.columns ? 1 : std::min(end - first, capacity) / columns;
      loop.interpreter.store(frame, frame.scratch, {first / tiling.columns, column, rows, columns},
                             loop.layout, frame.get(output));
      first += rows * columns;
    }
  };
  return kernel;
}

Kernel assemble_kernel(Planner& planner, const passes::Group& group) {
  const ir::Node& node = planner.node(group.anchor);
  return merge_loops(
      planner, text("{} {}", ir::kind_name(node.operation), to_string(node.type.shape)),
      node.is<ir::Pad>() ? pad_loops(planner, group, node) : concat_loops(planner, group, node),
      group.output);
}

}  // namespace tfkiln::cpu
