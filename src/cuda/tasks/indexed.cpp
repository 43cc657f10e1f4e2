#include "cuda/tasks/indexed.h"

#include <algorithm>
#include <bit>

#include "base/dtype.h"
#include "cuda/codegen/functor.h"
#include "cuda/codegen/programs.h"
#include "cuda/tasks/elementwise.h"
#include "cuda/tasks/shortlist.h"

namespace tfkiln::cuda {
namespace {

using passes::Group;

constexpr std::int64_t threads = 256;

KernelWriter begin(const Layout& layout, const Group& group) {
  KernelWriter kernel(layout);
  kernel.set_type("Result", layout.storage(group.output));
  kernel.set_pointer("output", layout.pointer(group.output));
  return kernel;
}

void add_reader(KernelWriter& kernel, std::string_view name, const passes::Operand& operand,
                std::int64_t columns) {
  const passes::Program program = reading(kernel.layout(), operand);
  kernel.add_functor(name, program, {.columns = columns, .result = widened(program.back().dtype)});
}

/// Threads for each of `lines` lines: as many as fill the GPU, with a few elements for each.
std::int64_t team_size(const Layout& layout, std::int64_t lines, std::int64_t length, bool general) {
  if (general) return 32;
  const std::int64_t wanted =
      std::min(ceil_div(length, 8), ceil_div(1024 * layout.target().multiprocessors, lines));
  return std::min<std::int64_t>(threads, std::bit_ceil<std::uint64_t>(wanted));
}

Candidate scatter(const Layout& layout, const Group& group, ir::ScalarOp combine, bool general) {
  const ir::Type& type = layout.node(group.anchor).type;
  const std::int64_t inner = type.shape[1], count = group.operands[1].view.size(),
                     bands = ceil_div(inner, 32);
  const std::int64_t warps_per_block = threads / 32;
  const std::int64_t useful = std::min({type.shape[0], count, ceil_div(2048, bands)});
  const std::int64_t owners = round_up(std::max<std::int64_t>(useful, 1), warps_per_block);
  KernelWriter kernel = begin(layout, group);
  kernel.set_sizes(
      {{"rows", type.shape[0]}, {"inner", inner}, {"bands", bands}, {"count", count}, {"owners", owners}});
  kernel.declare(print_monoid(combine, type.dtype));
  add_reader(kernel, "Indices", group.operands[1], count);
  add_reader(kernel, "Updates", group.operands[2], inner);
  return {.name = "scatter",
          .launches = {loop_launch(layout, reading(layout, group.operands[0]), type.size(),
                                   output_of(layout, group), {}, general),
                       kernel.finish("indexed", "scatter",
                                     {.blocks = owners * bands / warps_per_block, .threads = threads})}};
}

/// Whether atomics would beat the ordered kernel, each of whose warps reads every index. Doubles are never
/// added or multiplied by them, as the order would show.
bool suits_atomics(const Layout& layout, const Group& group, ir::ScalarOp combine) {
  const ir::Type& type = layout.node(group.anchor).type;
  const std::int64_t count = group.operands[1].view.size();
  const bool rounds = combine == ir::ScalarOp::add || combine == ir::ScalarOp::mul;
  return count > 512 + type.size() / 2048 &&
         !(rounds && (type.dtype == DType::float64 || is_half(type.dtype)));
}

Candidate atomic_scatter(const Layout& layout, const Group& group, ir::ScalarOp combine) {
  const ir::Type& type = layout.node(group.anchor).type;
  const std::int64_t rows = type.shape[0], inner = type.shape[1], updates = group.operands[1].view.size();
  const bool replaces = combine == ir::ScalarOp::select;
  const DType total = replaces || type.dtype == DType::uint64 ? DType::uint64
                      : is_float(type.dtype)                  ? DType::float64
                                                              : DType::int64;
  Candidate candidate{.name = "scatter with atomics"};
  const std::int64_t per_row = replaces ? 1 : inner;
  const Pointer totals = candidate.reserve(8 * rows * per_row);
  for (const auto& [entry, count] : {std::pair{"start_totals", rows * per_row},
                                     {"update_totals", updates * per_row},
                                     {"finish_totals", type.size()}}) {
    KernelWriter kernel = begin(layout, group);
    kernel.set_sizes({{"rows", rows}, {"inner", inner}, {"count", count}});
    kernel.set({{"replaces", replaces}, {"adds", combine == ir::ScalarOp::add}});
    kernel.set_type("Total", total);
    kernel.set_pointer("totals", totals);
    kernel.declare(print_monoid(combine, total));
    add_reader(kernel, "Base", group.operands[0], inner);
    add_reader(kernel, "Indices", group.operands[1], updates);
    add_reader(kernel, "Updates", group.operands[2], inner);
    candidate.launches.push_back(
        kernel.finish("atomic_scatter", entry, {.blocks = ceil_div(count, threads), .threads = threads}));
  }
  return candidate;
}

Candidate scan(const Layout& layout, const Group& group, ir::ScalarOp combine, bool general) {
  const ir::Type& type = layout.node(group.anchor).type;
  const std::int64_t lines = type.shape[0] * type.shape[2], length = type.shape[1];
  const bool runs_along = !general && type.shape[2] == 1 && length >= 32 && (lines >= 64 || length <= 2048);
  const std::int64_t team = runs_along ? 32 : team_size(layout, lines, length, general);
  KernelWriter kernel = begin(layout, group);
  kernel.set_sizes({{"lines", lines}, {"length", type.shape[1]}, {"inner", type.shape[2]}});
  kernel.set({{"team", team}});
  kernel.declare(print_monoid(combine, type.dtype));
  add_reader(kernel, "Source", group.operands[0], type.shape[2]);
  const Grid grid{.blocks = ceil_div(lines * team, threads), .threads = threads, .shared_bytes = 8 * threads};
  return {.name = "scan", .launches = {kernel.finish("indexed", runs_along ? "scan_along" : "scan", grid)}};
}

Candidate best_positions(const Layout& layout, const Group& group, std::string_view ranking, bool general) {
  constexpr std::int64_t entry_bytes = 16, most_passes = 32;
  const ir::Node& anchor = layout.node(group.anchor);
  const ir::Type& source = layout.node(anchor.operands[0]).type;
  const std::int64_t rows = source.shape[0], columns = source.shape[1], count = anchor.type.size() / rows;
  KernelWriter kernel = begin(layout, group);
  kernel.set_sizes({{"rows", rows}, {"columns", columns}, {"count", count}});
  kernel.set_type("Key", widened(source.dtype));
  kernel.declare("static constexpr Ranking ranking = Ranking::" + std::string(ranking) + ";");
  add_reader(kernel, "Source", group.operands[0], columns);
  if (count <= most_passes) {
    const std::int64_t team = team_size(layout, rows, columns, general);
    kernel.set({{"team", team}});
    const Grid grid{.blocks = ceil_div(rows * team, threads),
                    .threads = threads,
                    .shared_bytes = entry_bytes * threads / 32};
    return {.name = "select", .launches = {kernel.finish("indexed", "select_best", grid)}};
  }
  Candidate sort{.name = "sort"};
  const auto padded = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(columns));
  kernel.set_sizes({{"padded", padded}});
  kernel.set_pointer("scratch", sort.reserve(rows * padded * entry_bytes));
  sort.launches = {
      kernel.finish("indexed", "sort_best",
                    {.blocks = rows, .threads = general ? 1024 : std::min<std::int64_t>(1024, padded / 2)})};
  return sort;
}

}  // namespace

Candidates indexed_candidates(const Layout& layout, const Group& group) {
  const ir::Node& anchor = layout.node(group.anchor);
  return with_fallback(layout, [&](bool general) {
    if (const auto* update = anchor.as<ir::Scatter>()) {
      return suits_atomics(layout, group, update->combine) && !general
                 ? atomic_scatter(layout, group, update->combine)
                 : scatter(layout, group, update->combine, general);
    }
    if (const auto* running = anchor.as<ir::Scan>()) return scan(layout, group, running->combine, general);
    const auto* extreme = anchor.as<ir::ArgReduce>();
    return best_positions(layout, group,
                          extreme == nullptr                      ? "greatest_or_nan"
                          : extreme->combine == ir::ScalarOp::min ? "least"
                                                                  : "greatest",
                          general);
  });
}

}  // namespace tfkiln::cuda
