// Instances of kernels/pipelined_product.cuh.

#include <algorithm>

#include "base/text.h"
#include "cuda/codegen/addressing.h"
#include "cuda/codegen/programs.h"
#include "cuda/codegen/wgmma.h"
#include "cuda/tasks/elementwise.h"
#include "cuda/tasks/families.h"
#include "cuda/tasks/pipelined_tiling.h"
#include "cuda/tasks/shortlist.h"

namespace tfkiln::cuda {
namespace {

using Tiling = PipelinedTiling;

std::int64_t steps_of(const Product& product) {
  return product.geometry.taps() * ceil_div(product.channels, 64);
}

TensorMap input_map(const Layout& layout, const Product& product, Candidate& candidate, std::int64_t rows) {
  const Geometry& geometry = product.geometry;
  TensorMap map{.shape = {product.m, product.channels}, .pitch = product.channels, .box_rows = rows};
  const passes::View view = product.input.view.merged();
  const auto parts = split_view(view, product.channels);
  if (layout.storage(product.input.buffer) == product.operand_type &&
      run_of(view, 8) == Run::aligned_vector && parts && parts->by_column.extents.size() == 1 &&
      parts->by_row.extents.size() <= 1 &&
      (parts->by_row.extents.empty() || parts->by_row.strides[0] >= product.channels)) {
    map.base = layout.pointer(product.input.buffer);
    map.base.offset = 2 * view.offset;
    if (!parts->by_row.extents.empty()) map.pitch = parts->by_row.strides[0];
  } else {
    map.base = stage(layout, candidate, product.input, *product.operand_type);
  }
  if (!geometry.is_pointwise()) {
    map.shape = {geometry.images, geometry.in[1], geometry.in[2], product.channels};
    map.window = layout.node(product.group->anchor).as<ir::Conv>()->window;
  }
  return map;
}

/// Declares `name` as the class of kernels/moments.cuh that handles the norm, if there is one.
void declare_moments(KernelWriter& kernel, std::string_view name, std::string_view handler,
                     const FoldedNorm* norm) {
  if (norm == nullptr) return kernel.declare(text("using {} = NoMoments;", name));
  kernel.declare(
      text("struct {0}Norm {{ static constexpr int pointer = {1}, columns = {2}, granule = {3}; "
           "static constexpr float epsilon = {4:.9e}F; }};\n  using {0} = {5}<{0}Norm>;",
           name, kernel.slot(norm->sums, 0), norm->columns, norm->granule, norm->epsilon, handler));
}

class PipelinedPlanner {
 public:
  PipelinedPlanner(const Layout& layout, const ProductSum& sum)
      : layout_(layout),
        sum_(sum),
        product_(sum.terms.front()),
        norm_read_(layout.norm_read_by(*product_.group)),
        norm_written_(layout.norm_written_by(*product_.group)) {}

  PipelinedProblem problem() const {
    PipelinedProblem problem{
        .m = product_.m, .n = product_.n, .epilogue_instructions = instruction_count(sum_.epilogue)};
    for (const Product& term : sum_.terms) problem.steps += steps_of(term);
    problem.column_vectors = std::ranges::count_if(sum_.epilogue, [&](const passes::Instruction& step) {
      return reads_column_vector(step, layout_.graph(), product_.n);
    });
    if (norm_written_ != nullptr) {
      problem.granule = norm_written_->granule;
      problem.epilogue_instructions += 3;
    }
    return problem;
  }

  Candidate candidate(const Tiling& tiling) const {
    Candidate candidate{.name = tiling.name() + (sum_.terms.size() > 1 ? ", two inputs" : "") +
                                (norm_read_ != nullptr ? ", norm" : "")};
    const std::int64_t deepest = std::ranges::max(sum_.terms, {}, &Product::channels).channels;
    KernelWriter kernel(layout_);
    kernel.set({{"m", product_.m},
                {"n", product_.n},
                {"first_steps", steps_of(product_)},
                {"second_steps", problem().steps - steps_of(product_)},
                {"step_depth", std::min<std::int64_t>(64, round_up(deepest, 16))},
                {"warpgroups", tiling.warpgroups},
                {"slabs", tiling.slabs},
                {"tile_n", tiling.tile_n},
                {"alternating", tiling.alternating},
                {"sharing", tiling.sharing},
                {"shares_input", tiling.shares_input},
                {"splits", tiling.splits},
                {"warp_owners", tiling.warp_owners()},
                {"stages", tiling.stages},
                {"staged_vectors", tiling.staged_vectors},
                {"clusters", tiling.clusters},
                {"trades_registers", tiling.trades_registers()},
                {"loads_ahead", loads_ahead(tiling)}});
    product_.geometry.declare(kernel, "First");
    sum_.terms.back().geometry.declare(kernel, "Second");
    kernel.declare(print_wgmma("multiply", tiling.tile_n, *product_.operand_type));
    declare_moments(kernel, "MomentsRead", "MomentReader", norm_read_);
    declare_moments(kernel, "MomentsWritten", "MomentWriter", norm_written_);
    Access access{.columns = product_.n,
                  .width = 8,
                  .result = layout_.storage(product_.group->output),
                  .preloads_constants = tiling.staged_vectors == 0 && tiling.sums() < 128,
                  .staged_columns = tiling.staged_vectors > 0 ? tiling.tile_n : 0};
    if (norm_read_ != nullptr) access.supplied = {norm_read_->mean, norm_read_->scale};
    kernel.add_functor("Epilogue", sum_.epilogue, access);
    kernel.set_pointer("output", layout_.pointer(product_.group->output));
    kernel.add_map(weight_map(tiling.tile_n / tiling.sharing_m()));
    for (const Product& term : sum_.terms)
      kernel.add_map(input_map(layout_, term, candidate, tiling.tile_m() / tiling.sharing_n()));
    const std::int64_t cluster = tiling.sharing * tiling.splits;
    Grid grid{.blocks = tiling.clusters * cluster,
              .threads = 128 * tiling.warpgroups + (tiling.trades_registers() ? 128 : 32),
              .shared_bytes = tiling.shared_bytes(),
              .cluster = cluster};
    if (tiling.modest && tiling.turns == 1 && cluster <= 2) {
      // Idle blocks fill the grid, and each takes over a third of the shared memory. Every multiprocessor
      // then holds one block of this kernel and one of the next, rather than two that would share its
      // bandwidth.
      grid.blocks = layout_.target().multiprocessors / cluster * cluster;
      grid.shared_bytes = std::max<std::int64_t>(grid.shared_bytes, layout_.target().shared_bytes / 3 + 1024);
    }
    candidate.launches.push_back(kernel.finish("pipelined_product", "pipelined_product", grid));
    return candidate;
  }

 private:
  /// Registers for one unit's share of the activations that the epilogue reads.
  std::int64_t unit_registers() const {
    std::int64_t count = 0;
    for (const passes::Instruction& step : sum_.epilogue) {
      if (step.buffer < 0 || layout_.is_constant(step.buffer) || run_of(step.view, 8) == Run::one_element)
        continue;
      count += 2 * static_cast<std::int64_t>(size_of(layout_.storage(step.buffer)));
    }
    return count;
  }

  /// How many units of the epilogue's inputs fit in the registers beside the sums.
  std::int64_t loads_ahead(const Tiling& tiling) const {
    const std::int64_t moments =
        norm_read_ != nullptr ? tiling.slabs * norm_read_->columns / norm_read_->granule : 0;
    const std::int64_t room = (tiling.warpgroups == 2 && !tiling.trades_registers() ? 128 : 192) -
                              tiling.sums() - moments -
                              8 * std::max<std::int64_t>(tiling.staged_vectors - 1, 0);
    return std::clamp<std::int64_t>(room / std::max<std::int64_t>(unit_registers(), 1), 1,
                                    tiling.own_units());
  }

  /// [feature][term][tap][channel], with each tap's channels padded to whole steps.
  TensorMap weight_map(std::int64_t rows) const {
    const std::int64_t features = round_up(product_.n, 32), depth = 64 * problem().steps;
    std::vector<const Product*> filters;
    Shape channels, depths;
    for (const Product& term : sum_.terms) {
      filters.push_back(&term);
      channels.push_back(term.channels);
      depths.push_back(term.k);
    }
    const auto arrange = [features, channels, depths](Packer& packer) {
      for (std::int64_t feature = 0; feature < features; ++feature) {
        for (std::size_t term = 0; term < depths.size(); ++term) {
          for (std::int64_t k = 0; k < depths[term]; k += channels[term]) {
            packer.put(term, k, neighbourly(feature, 32), channels[term]);
            packer.skip(round_up(channels[term], 64) - channels[term]);
          }
        }
      }
    };
    return {.base = packed_weight(layout_, filters, *product_.operand_type, features * depth,
                                  "pipelined " + join(channels), arrange),
            .shape = {features, depth},
            .pitch = depth,
            .box_rows = rows};
  }

  const Layout& layout_;
  const ProductSum& sum_;
  const Product& product_;
  const FoldedNorm *norm_read_, *norm_written_;
};

}  // namespace

bool can_pipeline(const Layout& layout, const Product& product) {
  const Geometry& geometry = product.geometry;
  const auto copy_engine_can_walk = [&](int axis) {
    return geometry.stride[axis] <= 8 && geometry.low[axis] < 128 &&
           geometry.size[axis] * geometry.dilation[axis] < 128 &&
           geometry.out[axis] * geometry.stride[axis] < geometry.in[axis] + 128;
  };
  return layout.target().is_hopper() && product.is_half_layer() && product.n % 8 == 0 &&
         product.channels % 8 == 0 && product.m < (std::int64_t{1} << 30) &&
         (geometry.is_pointwise() ||
          (geometry.is_planar() && copy_engine_can_walk(1) && copy_engine_can_walk(2)));
}

Candidates pipelined_candidates(const Layout& layout, const ProductSum& sum, std::size_t count) {
  if (!std::ranges::all_of(sum.terms, [&](const Product& term) { return can_pipeline(layout, term); }))
    return {};
  const PipelinedPlanner planner(layout, sum);
  Candidates candidates;
  for (const Tiling& tiling : shortlist(pipelined_tilings(planner.problem(), layout.target()), count)) {
    candidates.push_back(planner.candidate(tiling));
  }
  return candidates;
}

}  // namespace tfkiln::cuda
