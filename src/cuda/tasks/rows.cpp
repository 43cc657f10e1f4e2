// Instances of kernels/rows.cuh.

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "cuda/codegen/addressing.h"
#include "cuda/codegen/programs.h"
#include "cuda/tasks/elementwise.h"
#include "cuda/tasks/shortlist.h"

namespace tfkiln::cuda {
namespace {

using passes::Group;
using passes::Instruction;
using passes::View;

struct Tiling {
  std::int64_t team, width, held_steps;
  double cycles = 0;
  bool is_general = false;

  auto knobs() { return std::tie(team, width, held_steps); }
  auto kind() const { return team; }
};

std::int64_t power_of_two(std::int64_t count) {
  return static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(count));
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

class RowsPlanner {
 public:
  RowsPlanner(const Layout& layout, const Group& group, const Group* sequel)
      : layout_(layout), group_(group), sequel_(sequel), interleaved_(is_interleaved(group)) {}

  std::string problem() const { return text("rows {} {}", interleaved_, instruction_count(group_.program)); }

  std::vector<Tiling> tilings() const {
    const std::int64_t width = interleaved_ ? 1 : vector_width(group_.columns),
                       vectors = group_.columns / width;
    const std::int64_t widest = std::min<std::int64_t>(power_of_two(vectors), interleaved_ ? 32 : 512);
    const std::int64_t narrowest = std::min(widest, power_of_two(ceil_div(vectors, interleaved_ ? 64 : 4)));
    // Enough threads to fill the GPU, with a few vectors for each where the rows are many.
    const std::int64_t filling = power_of_two(ceil_div(512 * layout_.target().multiprocessors, group_.rows));
    const std::int64_t team = std::clamp(filling, narrowest, widest);
    const std::int64_t other = team == narrowest ? std::min(widest, 4 * team) : std::max(narrowest, team / 4);
    std::vector<Tiling> all{holding(team, width), holding(other, width)};
    if (layout_.is_ranged()) all.push_back({std::min<std::int64_t>(team, 32), 1, 0});
    for (Tiling& tiling : all) estimate(tiling);
    return all;
  }

  bool estimate(Tiling& tiling) const {
    const std::int64_t steps = ceil_div(group_.columns, tiling.team * tiling.width);
    const bool holds = tiling.held_steps > 0;
    if (group_.columns % tiling.width != 0 || (holds && tiling.held_steps < steps)) return false;
    tiling.is_general = tiling.width == 1 && !holds;
    const std::int64_t own_work =
        (holds ? tiling.held_steps : 2 * round_up(steps, 8)) * (8 + 4 * tiling.width) +
        10 * std::bit_width<std::uint64_t>(tiling.team);
    const std::int64_t crowd = ceil_div(group_.rows * tiling.team, 128 * layout_.target().multiprocessors);
    tiling.cycles =
        static_cast<double>(2500 + own_work * (crowd + 3) + (holds ? 0 : 600 * ceil_div(steps, 8)));
    return true;
  }

  Candidate candidate(const Tiling& tiling) const {
    const std::int64_t threads = threads_for(tiling.team);
    KernelWriter kernel(layout_);
    kernel.set_sizes({{"rows", group_.rows}, {"columns", group_.columns}});
    kernel.set({{"team", tiling.team},
                {"interleaved", interleaved_},
                {"held_steps", tiling.held_steps},
                {"has_sequel", sequel_ != nullptr},
                {"one_per_row", layout_.node(group_.output).type.size() == group_.rows}});
    kernel.add_functor("Body", group_.program,
                       {.columns = group_.columns,
                        .width = static_cast<int>(tiling.width),
                        .result = layout_.storage(group_.output)});
    kernel.set_pointer("output", layout_.pointer(group_.output));
    if (sequel_ != nullptr) {
      kernel.add_functor("Sequel", as_epilogue(sequel_->program, group_.output),
                         {.columns = group_.columns,
                          .width = static_cast<int>(tiling.width),
                          .result = layout_.storage(sequel_->output)});
      kernel.set_pointer("sequel_output", layout_.pointer(sequel_->output));
    }
    const Grid grid{.blocks = ceil_div(group_.rows * tiling.team, threads),
                    .threads = threads,
                    .shared_bytes = 8 * threads};
    return {.name = text("rows{}, {} threads each", sequel_ != nullptr ? " and loop" : "", tiling.team),
            .launches = {kernel.finish("rows", "rows", grid)}};
  }

 private:
  std::int64_t threads_for(std::int64_t team) const {
    return std::max<std::int64_t>(128, interleaved_ ? 32 * team : team);
  }

  /// Holds a row in registers if it fits.
  Tiling holding(std::int64_t team, std::int64_t width) const {
    const auto loads =
        std::ranges::count_if(group_.program, [](const Instruction& step) { return step.buffer >= 0; });
    const std::int64_t steps = ceil_div(group_.columns, team * width);
    const std::int64_t registers = steps * width * std::max<std::int64_t>(loads, 1);
    return {team, width, registers <= std::min<std::int64_t>(128, 32768 / threads_for(team)) ? steps : 0};
  }

  const Layout& layout_;
  const Group& group_;
  const Group* sequel_;
  const bool interleaved_;
};

}  // namespace

Candidates rows_candidates(const Layout& layout, const Group& group, const Group* sequel) {
  return shortlist(layout, RowsPlanner(layout, group, sequel), 2);
}

}  // namespace tfkiln::cuda
