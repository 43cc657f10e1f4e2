// Instances of kernels/attention.cuh and kernels/resident_attention.cuh.

#include <algorithm>

#include "base/text.h"
#include "cuda/codegen/addressing.h"
#include "cuda/codegen/programs.h"
#include "cuda/codegen/wgmma.h"
#include "cuda/tasks/elementwise.h"
#include "cuda/tasks/families.h"

namespace tfkiln::cuda {
namespace {

using passes::Group;
using passes::View;

class AttentionPlanner {
 public:
  AttentionPlanner(const Layout& layout, const Group& group)
      : layout_(layout),
        group_(group),
        dtype_(*Layout::half_type(layout.target(), layout.node(group.anchor).type.dtype)) {
    const Shape &q = group.operands[0].view.extents, &v = group.operands[2].view.extents;
    entries_ = q[0], queries_ = q[1], heads_ = q[2], depth_ = q[3], keys_ = v[1], value_depth_ = v[3];
  }

  Candidates candidates() const {
    Candidates found;
    if (layout_.target().is_hopper() && depth_ == 64 && value_depth_ == 64 && keys_ <= 768) {
      // Few problems need all the blocks that they can get; many share their keys between more queries.
      const std::int64_t runs = ceil_div(queries_, 64);
      for (std::int64_t turns = 1; turns < 2 * runs && turns <= 8; turns *= 2) {
        if (turns > 1 && entries_ * heads_ * runs < layout_.target().multiprocessors) break;
        found.push_back(resident(std::min(turns, runs), biased() ? 128 : 256));
        if (keys_ > (biased() ? 64 : 128))
          found.push_back(resident(std::min(turns, runs), biased() ? 64 : 128));
      }
    }
    for (const std::int64_t most_warps : {4, 8}) {
      found.push_back(streaming(ceil_div(queries_, 16 * ceil_div(queries_, 16 * most_warps))));
      if (queries_ <= 64) break;
    }
    return found;
  }

 private:
  bool biased() const { return group_.operands.size() > 3; }

  /// The fewest equal tiles, of at most `longest`, that hold the keys.
  std::int64_t span_up_to(std::int64_t longest) const {
    return round_up(ceil_div(keys_, ceil_div(keys_, longest)), 16);
  }

  KernelWriter begin(std::int64_t span) const {
    KernelWriter kernel(layout_);
    kernel.set({{"queries", queries_},
                {"keys", keys_},
                {"heads", heads_},
                {"depth", depth_},
                {"value_depth", value_depth_},
                {"span", span},
                {"biased", biased()}});
    kernel.declare(text("static constexpr float scale = {:.9e}F;",
                        layout_.node(group_.anchor).as<ir::Attention>()->scale));
    kernel.set_type("Operand", dtype_);
    kernel.set_type("Result", layout_.storage(group_.output));
    if (biased()) {
      const passes::Operand bias = broadcast(group_.operands[3], Shape{entries_, heads_, queries_, keys_});
      kernel.add_functor("Bias", reading(layout_, bias), {.columns = keys_, .width = vector_width(keys_, 2)});
    } else {
      kernel.declare("struct Bias { static constexpr int width = 2; };");
    }
    kernel.set_pointer("output", layout_.pointer(group_.output));
    return kernel;
  }

  /// An operand where it lies if that `suits` the kernel, and otherwise a dense copy. The view has no offset.
  std::pair<Pointer, View> locate(Candidate& candidate, const passes::Operand& operand, bool suits) const {
    if (!suits || layout_.storage(operand.buffer) != dtype_ ||
        run_of(operand.view.merged(), 8) != Run::aligned_vector) {
      return {stage(layout_, candidate, operand, dtype_), View::dense(operand.view.extents)};
    }
    Pointer pointer = layout_.pointer(operand.buffer);
    pointer.offset = 2 * operand.view.offset;
    return {pointer, {operand.view.extents, operand.view.strides}};
  }

  Candidate streaming(std::int64_t warps) const {
    const Target& target = layout_.target();
    const std::int64_t pitch = 2 * round_up(std::max(depth_, value_depth_), 16) + 16;
    const std::int64_t span =
        span_up_to(std::min<std::int64_t>(256, (target.shared_bytes / pitch - 128) / 32 * 16));
    Candidate candidate{.name = text("attention, {} warps", warps)};
    KernelWriter kernel = begin(span);
    kernel.set({{"stride", 16 * ceil_div(span / 16, ceil_div(span, 64))}});
    for (const auto& [name, position] : {std::pair{"Queries", 0}, {"Keys", 1}, {"Values", 2}}) {
      const auto [pointer, view] = locate(candidate, group_.operands[position], true);
      kernel.declare(text(
          "struct {} {{ static constexpr i64 pointer = {}, per_entry = {}, per_row = {}, per_head = {}; }};",
          name, kernel.slot(pointer), view.strides[0], view.strides[1], view.strides[2]));
    }
    Grid grid{.blocks = entries_ * heads_ * ceil_div(queries_, 16 * warps),
              .threads = 32 * warps,
              .shared_bytes = (16 * warps + 2 * span) * pitch};
    grid.resident = resident_blocks(grid, 80 + depth_ / 4 + value_depth_ / 2);
    candidate.launches.push_back(kernel.finish("attention", "attention", grid));
    return candidate;
  }

  Candidate resident(std::int64_t turns, std::int64_t longest_span) const {
    const std::int64_t span = span_up_to(longest_span);
    Candidate candidate{.name =
                            text("attention with wgmma, {} queries, {} keys at a time", 64 * turns, span)};
    KernelWriter kernel = begin(span);
    kernel.set({{"turns", turns}});
    kernel.declare(print_wgmma("score", span, dtype_));
    kernel.declare(print_wgmma("mix", 64, dtype_, {.left_in_registers = true, .right_transposed = true}));
    for (int position = 0; position < 3; ++position) {
      const auto& [extents, strides, offset] = group_.operands[position].view;
      const std::int64_t rows = extents[1], pitch = rows > 1       ? strides[1]
                                                    : entries_ > 1 ? strides[0]
                                                                   : 64 * heads_;
      const bool suits = pitch >= 64 * heads_ && (heads_ == 1 || strides[2] == 64) &&
                         (entries_ == 1 || strides[0] == rows * pitch);
      const Pointer base = locate(candidate, group_.operands[position], suits).first;
      kernel.add_map({.base = base,
                      .shape = {entries_, rows, 64 * heads_},
                      .pitch = base.kind == Pointer::Kind::scratch ? 64 * heads_ : pitch,
                      .box_rows = position == 0 ? 64 : span});
    }
    Grid grid{.blocks = entries_ * heads_ * ceil_div(queries_, 64 * turns),
              .threads = 128,
              .shared_bytes = 256 * round_up(keys_, span) + (turns > 1 ? 25600 : 8192) + 256};
    grid.resident = resident_blocks(grid, 72 + span / 2 + (biased() ? span / 4 : 0));
    candidate.launches.push_back(kernel.finish("resident_attention", "resident_attention", grid));
    return candidate;
  }

  std::int64_t resident_blocks(const Grid& grid, std::int64_t registers) const {
    const Target& target = layout_.target();
    return std::max<std::int64_t>(1, std::min({ceil_div(grid.blocks, target.multiprocessors),
                                               target.shared_bytes / (grid.shared_bytes + 1024),
                                               128 * (512 / registers) / grid.threads}));
  }

  const Layout& layout_;
  const Group& group_;
  const DType dtype_;
  std::int64_t entries_, queries_, heads_, depth_, keys_, value_depth_;
};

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
  return AttentionPlanner(layout, group).candidates();
}

}  // namespace tfkiln::cuda
