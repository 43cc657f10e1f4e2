// Instances of kernels/attention.cuh and kernels/resident_attention.cuh.

#include <algorithm>

#include "base/text.h"
#include "cuda/codegen/addressing.h"
#include "cuda/codegen/programs.h"
#include "cuda/codegen/wgmma.h"
#include "cuda/tasks/elementwise.h"
#include "cuda/tasks/families.h"
#include "cuda/tasks/shortlist.h"

namespace tfkiln::cuda {
namespace {

using passes::Group;
using passes::View;

struct Tiling {
  /// Whether all the keys stay in shared memory.
  bool is_resident;
  /// For a block, and at a time.
  std::int64_t queries, span;
  std::int64_t bias_width;
  Grid grid{};
  double cycles = 0;
  bool is_general = false;

  auto knobs() { return std::tie(is_resident, queries, span, bias_width); }
  auto kind() const { return std::tuple(is_resident, queries, span); }
};

/// The resident kernel's shared memory, as it describes it.
struct ResidentMemory {
  std::int64_t values_at, queries_at, results_at, barriers, bytes;

  ResidentMemory(const Tiling& tiling, std::int64_t keys)
      : values_at(128 * round_up(keys, tiling.span)),
        queries_at(2 * values_at),
        // A lone run of queries can reuse the keys' memory for its results.
        results_at(tiling.queries > 64 ? queries_at + 16384 : 0),
        barriers(std::max(queries_at + 8192, results_at + 64 * 144)),
        bytes(barriers + 16 * (ceil_div(keys, tiling.span) + 1)) {}
};

class AttentionPlanner {
 public:
  AttentionPlanner(const Layout& layout, const Group& group, const Group* sequel)
      : layout_(layout),
        group_(group),
        sequel_(sequel),
        dtype_(*Layout::half_type(layout.target(), layout.node(group.anchor).type.dtype)) {
    const Shape &q = group.operands[0].view.extents, &v = group.operands[2].view.extents;
    entries_ = q[0], queries_ = q[1], heads_ = q[2], depth_ = q[3], keys_ = v[1], value_depth_ = v[3];
  }

  std::string problem() const { return text("attention {} {} {}", depth_, value_depth_, biased()); }

  std::vector<Tiling> tilings() const {
    std::vector<Tiling> found;
    const auto offer = [&](Tiling tiling) {
      if (estimate(tiling)) found.push_back(tiling);
    };
    const std::int64_t width = biased() ? vector_width(keys_, 2) : 2, runs = ceil_div(queries_, 64);
    // Few problems need all the blocks that they can get; many share their keys between more queries.
    for (std::int64_t turns = 1; turns < 2 * runs && turns <= 8; turns *= 2) {
      if (turns > 1 && entries_ * heads_ * runs < layout_.target().multiprocessors) break;
      for (const int longest : {128, biased() ? 64 : 256})
        offer({true, 64 * std::min(turns, runs), span_up_to(longest), width});
    }
    const std::int64_t longest =
        std::min<std::int64_t>(256, (layout_.target().shared_bytes / pitch() - 128) / 32 * 16);
    for (const std::int64_t most_queries : {64, 128})
      offer({false, round_up(ceil_div(queries_, ceil_div(queries_, most_queries)), 16), span_up_to(longest),
             width});
    if (layout_.is_ranged()) offer({false, 64, 64, biased() ? 1 : 2});
    return found;
  }

  bool estimate(Tiling& tiling) const {
    const Target& target = layout_.target();
    Grid& grid = tiling.grid;
    grid = {.blocks = entries_ * heads_ * ceil_div(queries_, tiling.queries),
            .threads = tiling.is_resident ? 128 : 2 * tiling.queries,
            .shared_bytes = tiling.is_resident ? ResidentMemory(tiling, keys_).bytes
                                               : (tiling.queries + 2 * tiling.span) * pitch()};
    if (grid.shared_bytes > target.shared_bytes || (biased() && keys_ % tiling.bias_width != 0) ||
        (tiling.is_resident && !(target.is_hopper() && depth_ == 64 && value_depth_ == 64 && keys_ <= 768))) {
      return false;
    }
    tiling.is_general = !tiling.is_resident && (!biased() || tiling.bias_width == 1);
    const std::int64_t registers = tiling.is_resident
                                       ? 72 + tiling.span / 2 + (biased() ? tiling.span / 4 : 0)
                                       : 80 + depth_ / 4 + value_depth_ / 2;
    const std::int64_t turns = ceil_div(grid.blocks, target.multiprocessors),
                       most = 128 * (512 / registers) / grid.threads;
    const std::int64_t together =
        std::max<std::int64_t>(1, std::min({turns, target.shared_bytes / (grid.shared_bytes + 1024), most}));
    grid.resident = layout_.is_ranged() ? std::min<std::int64_t>(most, 4) : together;

    const std::int64_t runs = ceil_div(std::min(tiling.queries, queries_), 64);
    const std::int64_t per_key = (tiling.is_resident ? 5 : 7) + (tiling.bias_width == 1 ? 1 : 0);
    const std::int64_t work =
        ceil_div(keys_, tiling.span) * (runs * (per_key * tiling.span + 100) + 2 * tiling.span) + 200 * runs;
    const std::int64_t waiting = ceil_div(turns, together) * (1500 + work / 2);
    tiling.cycles = static_cast<double>(1500 + turns * work + waiting);
    return true;
  }

  Candidate candidate(const Tiling& tiling) const {
    return tiling.is_resident ? resident(tiling) : streaming(tiling);
  }

 private:
  bool biased() const { return group_.operands.size() > 3; }

  /// The fewest equal tiles, of at most `longest`, that hold the keys.
  std::int64_t span_up_to(std::int64_t longest) const {
    return round_up(ceil_div(keys_, ceil_div(keys_, longest)), 16);
  }

  /// Of the streaming kernel's rows in shared memory.
  std::int64_t pitch() const { return 2 * round_up(std::max(depth_, value_depth_), 16) + 16; }

  KernelWriter begin(const Tiling& tiling) const {
    KernelWriter kernel(layout_);
    kernel.set_sizes({{"queries", queries_}, {"keys", keys_}});
    kernel.set({{"heads", heads_},
                {"depth", depth_},
                {"value_depth", value_depth_},
                {"span", tiling.span},
                {"biased", biased()}});
    kernel.declare(text("static constexpr float scale = {:.9e}F;",
                        layout_.node(group_.anchor).as<ir::Attention>()->scale));
    kernel.set_type("Operand", dtype_);
    const ir::NodeId output = (sequel_ != nullptr ? *sequel_ : group_).output;
    kernel.set({{"stores_as_is", sequel_ == nullptr && layout_.storage(output) == dtype_}});
    kernel.add_functor("Epilogue",
                       sequel_ != nullptr ? as_epilogue(sequel_->program, group_.output) : group_.program,
                       {.columns = heads_ * value_depth_, .width = 8, .result = layout_.storage(output)});
    if (biased()) {
      const passes::Operand bias = broadcast(group_.operands[3], Shape{entries_, heads_, queries_, keys_});
      kernel.add_functor("Bias", reading(layout_, bias),
                         {.columns = keys_, .width = static_cast<int>(tiling.bias_width)});
    } else {
      kernel.declare("struct Bias { static constexpr int width = 2; };");
    }
    kernel.set_pointer("output", layout_.pointer(output));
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

  Candidate streaming(const Tiling& tiling) const {
    const std::int64_t span = tiling.span;
    Candidate candidate{.name = text("attention, {} warps", tiling.queries / 16)};
    KernelWriter kernel = begin(tiling);
    kernel.set_sizes({{"runs", ceil_div(queries_, tiling.queries)}});
    kernel.set({{"stride", 16 * ceil_div(span / 16, ceil_div(span, 64))}});
    for (const auto& [name, position] : {std::pair{"Queries", 0}, {"Keys", 1}, {"Values", 2}}) {
      const auto [pointer, view] = locate(candidate, group_.operands[position], true);
      kernel.declare(text("struct {} {{", name));
      kernel.set_pointer("pointer", pointer);
      kernel.set_sizes(
          {{"per_entry", view.strides[0]}, {"per_row", view.strides[1]}, {"per_head", view.strides[2]}});
      kernel.declare("};");
    }
    candidate.launches.push_back(kernel.finish("attention", "attention", tiling.grid));
    return candidate;
  }

  Candidate resident(const Tiling& tiling) const {
    const std::int64_t span = tiling.span, spans = ceil_div(keys_, span);
    const ResidentMemory memory(tiling, keys_);
    Candidate candidate{
        .name = text("attention with wgmma, {} queries, {} keys at a time", tiling.queries, span)};
    KernelWriter kernel = begin(tiling);
    kernel.set_sizes({{"turns", tiling.queries / 64},
                      {"runs", ceil_div(queries_, 64)},
                      {"blocks_per_problem", ceil_div(queries_, tiling.queries)},
                      {"spans", spans},
                      {"values_at", memory.values_at},
                      {"queries_at", memory.queries_at},
                      {"results_at", memory.results_at},
                      {"barriers", memory.barriers}});
    kernel.set({{"unrolled_spans", layout_.is_ranged() ? 1 : spans}});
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
    candidate.launches.push_back(kernel.finish("resident_attention", "resident_attention", tiling.grid));
    return candidate;
  }

  const Layout& layout_;
  const Group& group_;
  const Group* sequel_;
  const DType dtype_;
  std::int64_t entries_, queries_, heads_, depth_, keys_, value_depth_;
};

}  // namespace

bool has_attention_kernel(const Target& target, const ir::Graph& graph, const ir::Node& attention) {
  const auto suits = [&](ir::NodeId operand) {
    const std::int64_t depth = graph[operand].type.shape[3];
    return graph[operand].type.size() > 0 && depth % 8 == 0 && depth <= 128;
  };
  return Layout::half_type(target, attention.type.dtype) && !target.fp32_layers.contains(attention.origin) &&
         attention.as<ir::Attention>()->scale > 0 && suits(attention.operands[0]) &&
         suits(attention.operands[2]);
}

Candidates attention_candidates(const Layout& layout, const Group& group, const Group* sequel) {
  return shortlist(layout, AttentionPlanner(layout, group, sequel), 10);
}

}  // namespace tfkiln::cuda
