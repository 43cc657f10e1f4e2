// Groups with reductions.

#include <array>
#include <cstring>
#include <utility>

#include "base/text.h"
#include "cpu/interpreter.h"
#include "cpu/kernels.h"
#include "cpu/scalar_loops.h"
#include "passes/access.h"

namespace tfkiln::cpu {
namespace {

using passes::View;
using Kind = passes::Instruction::Kind;

/// A longer row does not stay in the cache, and is read again for each reduction.
constexpr Index max_resident_columns = 8192;

bool stores_once_a_row(const Planner& planner, const passes::Group& group) {
  return planner.node(group.output).type.size() == group.rows;
}

View output_view(const Planner& planner, const passes::Group& group) {
  return stores_once_a_row(planner, group) ? View{{group.rows, group.columns}, {1, 0}}
                                           : View::identity(group.rows * group.columns);
}

int threads_for(const Planner& planner, const passes::Group& group) {
  return planner.threads_for(cycles_per_element(group.program) *
                             static_cast<double>(group.rows * group.columns));
}

/// One pass over blocks of whole rows.
Kernel resident_kernel(Planner& planner, const passes::Group& group) {
  const Tiling tiling{
      group.rows, group.columns,
      std::clamp<Index>(block_size_for(group.program, group.rows * group.columns) / group.columns, 1,
                        group.rows),
      group.columns};
  const Interpreter interpreter(planner, group.program, group.columns, tiling.block_rows * group.columns);
  const Strided layout(output_view(planner, group), group.columns, size_of(group.program.back().dtype));
  planner.reserve_scratch(interpreter.scratch_bytes());
  return {text("rows {}x{}", group.rows, group.columns),
          [=, once = stores_once_a_row(planner, group), threads = threads_for(planner, group),
           output = planner.use(group.output)](const Frame& frame) {
            frame.parallel(threads, tiling.count(), [&](Index task, const Worker& worker) {
              const Block block = tiling[task];
              if (once) {
                layout.write(frame.get(output), {block.row, 0, block.rows, 1},
                             interpreter.evaluate(frame, worker.scratch, block));
              } else {
                interpreter.store(frame, worker.scratch, block, layout, frame.get(output));
              }
            });
          }};
}

/// One pass for each reduction, and a last one for the output. The domain is [outer, length, lanes], reduced
/// over its middle axis: with several lanes they are the columns of a block, and with one the length is.
class Passes {
 public:
  Passes(Planner& planner, const passes::Group& group, const passes::Program& program, const View& output,
         Index lanes)
      : length_(group.columns),
        lanes_(lanes),
        width_(lanes == 1 ? length_ : lanes),
        once_(stores_once_a_row(planner, group)),
        block_size_(block_size_for(program, group.rows * group.columns)),
        threads_(threads_for(planner, group)),
        output_(planner.use(group.output)),
        layout_(output, width_, size_of(program.back().dtype)) {
    const Index outer = group.rows / lanes;
    const Index share = ceil_div(lanes, ceil_div(threads_, outer));
    tasks_ = {outer, lanes, 1, std::min(lanes, even_piece(lanes, std::min(share, max_lanes), 16))};
    std::vector<int> reduces;
    for (int position = 0; std::cmp_less(position, program.size()); ++position) {
      const passes::Instruction& instruction = program[position];
      if (instruction.kind != Kind::reduce) continue;
      const passes::Program head(program.begin(), program.begin() + position + 1);
      passes::Program values = extract(head, position, reduces);
      // The argument need not be the instruction just before the reduce.
      values = extract(values, values.back().arguments[0]);
      reductions_.push_back({Interpreter(planner, values, width_, block_size_),
                             reduce_loop(instruction.op, instruction.dtype),
                             map_loop(instruction.op, instruction.dtype),
                             cast_loop(instruction.dtype, instruction.dtype), size_of(instruction.dtype)});
      reduces.push_back(position);
    }
    last_.emplace(planner, extract(program, static_cast<int>(program.size() - 1), reduces), width_,
                  block_size_);
    std::size_t bytes = last_->scratch_bytes();
    for (const Reduction& reduction : reductions_) bytes = std::max(bytes, reduction.values.scratch_bytes());
    planner.reserve_scratch(own_bytes() + bytes);
  }

  void operator()(const Frame& frame) const {
    frame.parallel(threads_, tasks_.count(),
                   [&](Index task, const Worker& worker) { run(frame, worker.scratch, tasks_[task]); });
  }

 private:
  static constexpr Index max_lanes = 1024;
  static constexpr std::size_t lanes_bytes = max_lanes * sizeof(double);

  struct Reduction {
    Interpreter values;
    ReduceLoop along;
    MapLoop combine, copy;
    std::size_t element_bytes;
  };

  /// A partial result, each reduction's result, and the Spans of those.
  std::size_t own_bytes() const {
    return (reductions_.size() + 1) * lanes_bytes +
           round_up(static_cast<Index>(reductions_.size() * sizeof(Span)), 64);
  }

  /// `count` positions along the reduced axis, from `start`, of the task's lanes.
  Block piece(const Block& task, Index start, Index count) const {
    count = std::min(count, length_ - start);
    return lanes_ == 1 ? Block{task.row, start, 1, count}
                       : Block{task.row * length_ + start, task.column, count, task.columns};
  }

  /// Combines a block into one value for each lane.
  void reduce_block(const Reduction& reduction, const Span& values, const Block& block,
                    std::byte* result) const {
    if (lanes_ == 1) {
      reduction.along(values, {result, 1, 1, block.columns});
      return;
    }
    reduction.copy(&values, {result, 0, 1, block.columns});
    const auto* second_row =
        static_cast<const std::byte*>(values.data) + values.pitch * reduction.element_bytes;
    const std::array arguments{Span{result, 0, 1}, Span{second_row, values.pitch, values.step}};
    reduction.combine(arguments.data(), {result, 0, block.rows - 1, block.columns});
  }

  void run(const Frame& frame, std::byte* scratch, const Block& task) const {
    std::byte* partial = scratch;
    auto* results = reinterpret_cast<Span*>(scratch + (reductions_.size() + 1) * lanes_bytes);
    std::byte* spare = scratch + own_bytes();
    const Index stride = block_size_ / task.columns;
    for (std::size_t number = 0; number < reductions_.size(); ++number) {
      const Reduction& reduction = reductions_[number];
      std::byte* total = scratch + (number + 1) * lanes_bytes;
      for (Index start = 0; start < length_; start += stride) {
        const Block block = piece(task, start, stride);
        reduce_block(reduction, reduction.values.evaluate(frame, spare, block, results), block,
                     start == 0 ? total : partial);
        const std::array arguments{Span{total, 0, 1}, Span{partial, 0, 1}};
        if (start > 0) reduction.combine(arguments.data(), {total, 0, 1, task.columns});
      }
      results[number] = {total, 0, lanes_ == 1 ? 0 : 1};
    }
    for (Index start = 0; start < (once_ ? 1 : length_); start += stride) {
      last_->store(frame, spare, piece(task, start, once_ ? 1 : stride), layout_, frame.get(output_),
                   results);
    }
  }

  Index length_, lanes_, width_;
  bool once_;
  Index block_size_;
  int threads_;
  Slot output_;
  Strided layout_;
  Tiling tasks_;
  std::vector<Reduction> reductions_;
  std::optional<Interpreter> last_;
};

/// How many neighbouring rows are best reduced side by side: those that are neighbours in memory too, or all
/// if rows are too short to fill a vector.
Index choose_lanes(const passes::Group& group, bool once) {
  constexpr Index min_vector = 8;
  for (const passes::Instruction& instruction : group.program) {
    const View& view = instruction.view;
    if (view.extents.empty() || view.strides.back() == 0 || view.strides.back() == 1) continue;
    const auto axis = std::ranges::find(view.strides, 1) - view.strides.begin();
    const Index indices = element_count(std::span(view.extents).subspan(axis));
    const Index lanes = indices / group.columns;
    if (once && indices % group.columns == 0 && lanes >= min_vector) return lanes;
  }
  return group.columns < min_vector && group.rows >= min_vector ? group.rows : 1;
}

/// The program over the domain that `reorder` maps to the present one, if every view has that form.
std::optional<passes::Program> reordered(passes::Program program, const View& reorder) {
  for (passes::Instruction& instruction : program) {
    if (instruction.view.extents.empty()) continue;
    std::optional<View> view = compose(reorder, instruction.view);
    if (!view) return std::nullopt;
    instruction.view = std::move(*view);
  }
  return program;
}

}  // namespace

Kernel rows_kernel(Planner& planner, const passes::Group& group) {
  if (const Index lanes = choose_lanes(group, stores_once_a_row(planner, group)); lanes > 1) {
    const Index outer = group.rows / lanes;
    const View reorder = passes::transposed_view({outer, lanes, group.columns}, {0, 2, 1});
    if (const std::optional<passes::Program> program = reordered(group.program, reorder)) {
      const View output = stores_once_a_row(planner, group) ? View{reorder.extents, {lanes, 0, 1}} : reorder;
      return {text("columns {}x{}x{}", outer, group.columns, lanes),
              Passes(planner, group, *program, output, lanes)};
    }
  }
  if (group.columns <= max_resident_columns) return resident_kernel(planner, group);
  return {text("long rows {}x{}", group.rows, group.columns),
          Passes(planner, group, group.program, output_view(planner, group), 1)};
}

}  // namespace tfkiln::cpu
