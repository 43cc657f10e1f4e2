// Instances of kernels/attention.cuh.

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "cuda/codegen/addressing.h"
#include "cuda/codegen/functor.h"
#include "cuda/tasks/elementwise.h"
#include "cuda/tasks/families.h"
#include "cuda/tasks/shortlist.h"

namespace tfkiln::cuda {
namespace {

using passes::Group;
using passes::Operand;

struct Sizes {
  std::int64_t entries, queries, heads, depth, keys, value_depth;

  Sizes(const Shape& q, const Shape& v)
      : entries(q[0]), queries(q[1]), heads(q[2]), depth(q[3]), keys(v[1]), value_depth(v[3]) {}
  std::int64_t pitch() const { return 2 * round_up(std::max(depth, value_depth), 16) + 16; }
};

struct Tiling {
  std::int64_t fragments, warps, span;
  double cycles = 0;

  std::int64_t block_queries() const { return 16 * fragments * warps; }
  std::int64_t blocks(const Sizes& sizes) const {
    return sizes.entries * sizes.heads * ceil_div(sizes.queries, block_queries());
  }
  std::int64_t shared_bytes(const Sizes& sizes) const { return (block_queries() + 2 * span) * sizes.pitch(); }
  std::int64_t registers(const Sizes& sizes) const {
    return 64 + fragments * (sizes.depth / 4 + sizes.value_depth / 2 + 16);
  }
  std::int64_t resident(const Sizes& sizes, const Target& target) const {
    return std::min(target.shared_bytes / shared_bytes(sizes), 4 * (512 / registers(sizes)) / warps);
  }
  auto kind() const { return std::pair(fragments, warps); }
};

std::vector<Tiling> tilings(const Sizes& sizes, const Target& target) {
  const std::int64_t longest = std::min<std::int64_t>(256, target.shared_bytes / 3 / sizes.pitch() / 16 * 16);
  const std::int64_t span = round_up(ceil_div(sizes.keys, ceil_div(sizes.keys, longest)), 16);
  std::vector<Tiling> found;
  for (const int fragments : {1, 2}) {
    for (std::int64_t warps = 1; warps <= std::min<std::int64_t>(16, ceil_div(sizes.queries, 16 * fragments));
         ++warps) {
      Tiling tiling{fragments, warps, span};
      const std::int64_t resident = tiling.resident(sizes, target),
                         turns = ceil_div(tiling.blocks(sizes), target.multiprocessors);
      if (resident == 0) continue;
      const std::int64_t fetching = (tiling.block_queries() + 2 * sizes.keys) * sizes.pitch() / 30 + 1000;
      const std::int64_t warp_work =
          sizes.keys * (sizes.depth + sizes.value_depth) * (1 + 2 * fragments) / 24;
      const std::int64_t together = std::min(turns, resident);
      const std::int64_t computing = warp_work * std::max<std::int64_t>(2, ceil_div(warps * together, 4));
      tiling.cycles = static_cast<double>(turns) / static_cast<double>(together) *
                      static_cast<double>(computing + fetching);
      found.push_back(tiling);
    }
  }
  return found;
}

void declare_operand(KernelWriter& kernel, Candidate& candidate, std::string_view name,
                     const Operand& operand, DType dtype) {
  passes::View view = operand.view;
  const bool in_place =
      kernel.storage(operand.buffer) == dtype && run_of(view.merged(), 8) == Run::aligned_vector;
  const int slot =
      in_place ? kernel.slot(operand.buffer) : kernel.slot(stage(kernel.layout(), candidate, operand, dtype));
  if (!in_place) view = passes::View::dense(view.extents);
  kernel.declare(
      text("struct {} {{ static constexpr i64 pointer = {}, offset = {}, per_entry = {}, per_row = {}, "
           "per_head = {}; }};",
           name, slot, view.offset, view.strides[0], view.strides[1], view.strides[2]));
}

Candidate attention_candidate(const Layout& layout, const Group& group, const Sizes& sizes,
                              const Tiling& tiling) {
  const ir::Node& anchor = layout.node(group.anchor);
  const DType dtype = *Layout::half_type(layout.target(), anchor.type.dtype);
  const std::int64_t longest_stride = tiling.fragments == 1 ? 4 : 3, steps = tiling.span / 16;
  Candidate candidate{.name = text("attention, {} warps of {} queries", tiling.warps, 16 * tiling.fragments)};
  KernelWriter kernel(layout);
  kernel.set({{"queries", sizes.queries},
              {"keys", sizes.keys},
              {"heads", sizes.heads},
              {"depth", sizes.depth},
              {"value_depth", sizes.value_depth},
              {"fragments", tiling.fragments},
              {"span", tiling.span},
              {"stride", 16 * ceil_div(steps, ceil_div(steps, longest_stride))},
              {"biased", group.operands.size() > 3}});
  kernel.declare(text("static constexpr float scale = {:.9e}F;", anchor.as<ir::Attention>()->scale));
  kernel.set_type("Operand", dtype);
  kernel.set_type("Result", layout.storage(group.output));
  declare_operand(kernel, candidate, "Queries", group.operands[0], dtype);
  declare_operand(kernel, candidate, "Keys", group.operands[1], dtype);
  declare_operand(kernel, candidate, "Values", group.operands[2], dtype);
  if (group.operands.size() > 3) {
    const Operand bias =
        broadcast(group.operands[3], Shape{sizes.entries, sizes.heads, sizes.queries, sizes.keys});
    kernel.add_functor("Bias", reading(layout, bias),
                       {.columns = sizes.keys, .width = vector_width(sizes.keys, 2)});
  }
  kernel.set_pointer("output", layout.pointer(group.output));
  const std::int64_t turns = ceil_div(tiling.blocks(sizes), layout.target().multiprocessors);
  const Grid grid{.blocks = tiling.blocks(sizes),
                  .threads = 32 * tiling.warps,
                  .shared_bytes = tiling.shared_bytes(sizes),
                  .resident = std::min(turns, tiling.resident(sizes, layout.target()))};
  candidate.launches.push_back(kernel.finish("attention", "attention", grid));
  return candidate;
}

}  // namespace

bool has_attention_kernel(const Target& target, const ir::Graph& graph, const ir::Node& attention) {
  const auto suits = [&](ir::NodeId operand) {
    const std::int64_t depth = graph[operand].type.shape[3];
    return graph[operand].type.size() > 0 && depth % 8 == 0 && depth <= 128;
  };
  return Layout::half_type(target, attention.type.dtype) && attention.as<ir::Attention>()->scale > 0 &&
         suits(attention.operands[0]) && suits(attention.operands[2]);
}

Candidates attention_candidates(const Layout& layout, const Group& group) {
  const Sizes sizes(group.operands[0].view.extents, group.operands[2].view.extents);
  Candidates candidates;
  for (const Tiling& tiling : shortlist(tilings(sizes, layout.target()), 5)) {
    candidates.push_back(attention_candidate(layout, group, sizes, tiling));
  }
  return candidates;
}

}  // namespace tfkiln::cuda
