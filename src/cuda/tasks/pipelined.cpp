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

/// The depth of a step. Inputs that would leave half of the usual rows empty get narrower ones.
std::int64_t row_bytes_of(const ProductSum& sum) {
  const auto is_shallow = [](const Product& term) { return term.channels * term.operand_bytes() <= 64; };
  return std::ranges::all_of(sum.terms, is_shallow) ? 64 : 128;
}

std::int64_t steps_of(const Product& product, std::int64_t row_bytes) {
  return product.geometry.taps() * ceil_div(product.channels * product.operand_bytes(), row_bytes);
}

TensorMap input_map(const Layout& layout, const Product& product, Candidate& candidate, std::int64_t rows,
                    std::int64_t row_bytes) {
  const Geometry& geometry = product.geometry;
  TensorMap map{.shape = {product.m, product.channels},
                .pitch = product.channels,
                .box_rows = rows,
                .element_bytes = product.operand_bytes(),
                .box_bytes = row_bytes};
  const passes::View view = product.input.view.merged();
  const auto parts = split_view(view, product.channels);
  if (layout.storage(product.input.buffer) == product.operand_type &&
      run_of(view, static_cast<int>(16 / map.element_bytes)) == Run::aligned_vector && parts &&
      parts->by_column.extents.size() == 1 && parts->by_row.extents.size() <= 1 &&
      (parts->by_row.extents.empty() || parts->by_row.strides[0] >= product.channels)) {
    map.base = layout.pointer(product.input.buffer);
    map.base.offset = map.element_bytes * view.offset;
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
        norm_written_(layout.norm_written_by(*product_.group)),
        problem_(describe()) {}

  std::string problem() const {
    return text("wgmma {} {} {} {}", product_.problem(), problem_.steps, problem_.epilogue_instructions,
                problem_.granule);
  }
  std::vector<Tiling> tilings() const { return pipelined_tilings(problem_, layout_.target()); }
  bool estimate(Tiling& tiling) const { return cuda::estimate(tiling, problem_, layout_.target()); }

  Candidate candidate(const Tiling& tiling) const {
    Candidate candidate{.name = tiling.name() + (sum_.terms.size() > 1 ? ", two inputs" : "") +
                                (norm_read_ != nullptr ? ", norm" : "")};
    const std::int64_t deepest = std::ranges::max(sum_.terms, {}, &Product::channels).channels;
    KernelWriter kernel(layout_);
    kernel.set_sizes({{"m", product_.m}, {"tiles", tiling.tiles}, {"clusters", tiling.clusters}});
    kernel.set({{"n", product_.n},
                {"first_steps", steps_of(product_, problem_.row_bytes)},
                {"second_steps", problem_.steps - steps_of(product_, problem_.row_bytes)},
                {"row_bytes", problem_.row_bytes},
                {"products_per_step",
                 ceil_div(std::min(problem_.row_bytes, deepest * product_.operand_bytes()), 32)},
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
                {"one_turn", tiling.one_turn},
                {"trades_registers", tiling.trades_registers()},
                {"loads_ahead", loads_ahead(tiling)}});
    kernel.set_type("Operand", *product_.operand_type);
    product_.geometry.declare(kernel, "First");
    sum_.terms.back().geometry.declare(kernel, "Second");
    kernel.declare(print_wgmma("multiply", tiling.tile_n, *product_.operand_type));
    declare_moments(kernel, "MomentsRead", "MomentReader", norm_read_);
    declare_moments(kernel, "MomentsWritten", "MomentWriter", norm_written_);
    Access access{.columns = product_.n,
                  .width = unit_width(tiling),
                  .result = layout_.storage(product_.group->output),
                  .preloads_constants = tiling.staged_vectors == 0 && tiling.sums() < 128,
                  .staged_columns = tiling.staged_vectors > 0 ? tiling.tile_n : 0};
    if (norm_read_ != nullptr) access.supplied = {norm_read_->mean, norm_read_->scale};
    kernel.add_functor("Epilogue", sum_.epilogue, access);
    kernel.set_pointer("output", layout_.pointer(product_.group->output));
    kernel.add_map(weight_map(tiling));
    for (const Product& term : sum_.terms)
      kernel.add_map(
          input_map(layout_, term, candidate, tiling.tile_m() / tiling.sharing_n(), problem_.row_bytes));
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
  PipelinedProblem describe() const {
    PipelinedProblem problem{.m = product_.m,
                             .n = product_.n,
                             .row_bytes = row_bytes_of(sum_),
                             .epilogue_instructions = instruction_count(sum_.epilogue),
                             .is_ranged = layout_.is_ranged()};
    for (const Product& term : sum_.terms) problem.steps += steps_of(term, problem.row_bytes);
    problem.column_vectors = std::ranges::count_if(sum_.epilogue, [&](const passes::Instruction& step) {
      return reads_column_vector(step, layout_.graph(), product_.n);
    });
    if (norm_written_ != nullptr) {
      problem.granule = norm_written_->granule;
      problem.epilogue_instructions += 3;
    }
    return problem;
  }

  /// As many columns as make 16 bytes of output, where the tiling allows.
  int unit_width(const Tiling& tiling) const {
    const bool writes_bytes = size_of(layout_.storage(product_.group->output)) == 1;
    return writes_bytes && tiling.splits == 1 && tiling.tile_n % 64 == 0 && product_.n % 16 == 0 ? 16 : 8;
  }

  /// Registers for eight columns' share of the activations that the epilogue reads.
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
                              unit_width(tiling) * std::max<std::int64_t>(tiling.staged_vectors - 1, 0);
    return std::clamp<std::int64_t>(
        room / std::max<std::int64_t>(unit_registers() * unit_width(tiling) / 8, 1), 1, tiling.own_units());
  }

  /// [feature][term][tap][channel], with each tap's channels padded to whole steps.
  TensorMap weight_map(const Tiling& tiling) const {
    const std::int64_t span = 4 * unit_width(tiling),
                       step_depth = problem_.row_bytes / product_.operand_bytes();
    const std::int64_t features = round_up(product_.n, span), depth = step_depth * problem_.steps;
    std::vector<const Product*> filters;
    Shape channels, depths;
    for (const Product& term : sum_.terms) {
      filters.push_back(&term);
      channels.push_back(term.channels);
      depths.push_back(term.k);
    }
    const auto arrange = [features, span, step_depth, channels, depths](Packer& packer) {
      for (std::int64_t feature = 0; feature < features; ++feature) {
        for (std::size_t term = 0; term < depths.size(); ++term) {
          for (std::int64_t k = 0; k < depths[term]; k += channels[term]) {
            packer.put(term, k, neighbourly(feature, span), channels[term]);
            packer.skip(round_up(channels[term], step_depth) - channels[term]);
          }
        }
      }
    };
    return {.base = packed_weight(layout_, filters, product_.filter_type(), features * depth,
                                  text("pipelined {} {}", span, join(channels)), arrange),
            .shape = {features, depth},
            .pitch = depth,
            .box_rows = tiling.tile_n / tiling.sharing_m(),
            .element_bytes = product_.operand_bytes(),
            .box_bytes = problem_.row_bytes};
  }

  const Layout& layout_;
  const ProductSum& sum_;
  const Product& product_;
  const FoldedNorm *norm_read_, *norm_written_;
  const PipelinedProblem problem_;
};

}  // namespace

bool can_pipeline(const Layout& layout, const Product& product) {
  const Geometry& geometry = product.geometry;
  const auto copy_engine_can_walk = [&](int axis) {
    return geometry.stride[axis] <= 8 && geometry.low[axis] < 128 &&
           geometry.size[axis] * geometry.dilation[axis] < 128 &&
           geometry.out[axis] * geometry.stride[axis] < geometry.in[axis] + 128;
  };
  return layout.target().is_hopper() && product.is_layer() && product.operand_bytes() <= 2 &&
         product.n % 8 == 0 && product.channels * product.operand_bytes() % 16 == 0 &&
         product.m < (std::int64_t{1} << 30) &&
         (geometry.is_pointwise() ||
          (geometry.is_planar() && copy_engine_can_walk(1) && copy_engine_can_walk(2)));
}

Candidates pipelined_candidates(const Layout& layout, const ProductSum& sum, std::size_t count) {
  if (!std::ranges::all_of(sum.terms, [&](const Product& term) { return can_pipeline(layout, term); }))
    return {};
  return shortlist(layout, PipelinedPlanner(layout, sum), count);
}

}  // namespace tfkiln::cuda
