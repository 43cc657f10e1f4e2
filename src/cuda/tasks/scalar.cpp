// Products and windows without tensor cores, in any dtype.

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "cuda/codegen/addressing.h"
#include "cuda/codegen/functor.h"
#include "cuda/codegen/programs.h"
#include "cuda/tasks/families.h"
#include "cuda/tasks/shortlist.h"

namespace tfkiln::cuda {
namespace {

struct Tiling {
  std::int64_t threads_m, threads_n, reach, slices;
  double cycles = 0;
  bool is_general = true;

  std::int64_t tile_m() const { return threads_m * reach; }
  std::int64_t tile_n() const { return threads_n * reach; }
  std::int64_t tile_k() const { return 16 * slices; }
  std::int64_t threads() const { return threads_m * threads_n * slices; }
  std::int64_t blocks(const Product& product) const {
    return product.entries * product.groups * ceil_div(product.m, tile_m()) * ceil_div(product.n, tile_n());
  }
  std::int64_t shared_elements() const {
    return std::max(tile_k() * (tile_m() + 4 + tile_n()), slices * tile_m() * tile_n());
  }
  auto knobs() { return std::tie(threads_m, threads_n, reach, slices); }
  auto kind() const { return std::pair(tile_m(), tile_n()); }
};

Candidate scalar_candidate(const Layout& layout, const Product& product, const Tiling& tiling) {
  const DType wide = widened(layout.node(product.group->anchor).type.dtype);
  KernelWriter kernel(layout);
  kernel.set_sizes({{"m", product.m}, {"tiles_m", ceil_div(product.m, tiling.tile_m())}});
  const KernelWriter::Constants filter{{"n", product.n},
                                       {"tiles_n", ceil_div(product.n, tiling.tile_n())},
                                       {"k", product.k},
                                       {"channels", product.channels},
                                       {"features", product.features()}};
  product.has_constant_filter ? kernel.set(filter) : kernel.set_sizes(filter);
  kernel.set({{"grouped", product.groups > 1},
              {"threads_m", tiling.threads_m},
              {"threads_n", tiling.threads_n},
              {"reach", tiling.reach},
              {"slices", tiling.slices}});
  kernel.set_type("Accumulator", wide);
  product.geometry.declare(kernel, "Geometry");
  kernel.add_functor("Source", converted(reading(layout, product.input), wide),
                     {.columns = product.groups * product.channels, .result = wide});
  kernel.add_functor("Filter", converted(reading(layout, product.filter), wide),
                     {.columns = product.features(), .result = wide});
  kernel.add_functor("Epilogue", product.group->program,
                     {.columns = product.features(), .result = layout.storage(product.group->output)});
  kernel.set_pointer("output", layout.pointer(product.group->output));
  const Grid grid{.blocks = tiling.blocks(product),
                  .threads = tiling.threads(),
                  .shared_bytes = tiling.shared_elements() * static_cast<std::int64_t>(size_of(wide))};
  return {.name = text("scalar product {}x{}x{}", tiling.tile_m(), tiling.tile_n(), tiling.tile_k()),
          .launches = {kernel.finish("scalar_product", "scalar_product", grid)}};
}

struct ScalarPlanner {
  const Layout& layout;
  const Product& product;

  std::string problem() const { return "scalar " + product.problem(); }
  Candidate candidate(const Tiling& tiling) const { return scalar_candidate(layout, product, tiling); }

  std::vector<Tiling> tilings() const {
    std::vector<Tiling> all{{16, 16, 4, 1}, {32, 8, 4, 1},  {8, 8, 4, 4},  {8, 8, 2, 4}, {32, 4, 2, 1},
                            {4, 8, 2, 8},   {1, 16, 1, 16}, {16, 1, 1, 8}, {8, 8, 1, 1}};
    for (Tiling& tiling : all) estimate(tiling);
    return all;
  }

  bool estimate(Tiling& tiling) const {
    const std::int64_t loads = (tiling.tile_m() + tiling.tile_n()) * tiling.tile_k();
    const std::int64_t step = (tiling.tile_m() * tiling.tile_n() * tiling.tile_k() + 16 * loads) / 64;
    const std::int64_t turns = ceil_div(tiling.blocks(product), layout.target().multiprocessors);
    tiling.cycles =
        static_cast<double>(ceil_div(product.k, tiling.tile_k()) * (turns * step + 600 * ceil_div(turns, 4)));
    return true;
  }
};

}  // namespace

Candidates scalar_candidates(const Layout& layout, const Product& product) {
  return shortlist(layout, ScalarPlanner{layout, product}, 2);
}

Candidates window_candidates(const Layout& layout, const passes::Group& group) {
  constexpr int threads = 128;
  const ir::Node& anchor = layout.node(group.anchor);
  const auto* pool = anchor.as<ir::Pool>();
  const DType wide = widened(anchor.type.dtype);
  const std::int64_t features = anchor.type.shape.back(),
                     channels = layout.node(anchor.operands[0]).type.shape.back();
  const int widest =
      16 / static_cast<int>(std::max<std::size_t>(size_of(layout.storage(group.operands[0].buffer)), 2));
  const int width = features == channels ? vector_width(channels, widest) : 1;
  const bool is_maximum = pool != nullptr && !pool->average;

  KernelWriter kernel(layout);
  kernel.set_sizes({{"size", anchor.type.size()}});
  kernel.set({{"features", features}, {"multiplier", features / channels}});
  kernel.set_type("Accumulator", wide);
  kernel.declare(text("static constexpr Combine combine_by = Combine::{};", is_maximum        ? "maximum"
                                                                            : pool != nullptr ? "average"
                                                                                              : "filter"));
  kernel.declare(print_monoid(is_maximum ? ir::ScalarOp::max : ir::ScalarOp::add, anchor.type.dtype));
  Geometry(layout.graph(), anchor).declare(kernel, "Geometry");
  kernel.add_functor("Source", reading(layout, group.operands[0]),
                     {.columns = channels, .width = width, .result = wide});
  if (pool == nullptr) {
    kernel.add_functor("Filter", reading(layout, group.operands[1]),
                       {.columns = features, .width = width, .result = wide});
  }
  kernel.add_functor("Epilogue", group.program,
                     {.columns = features, .width = width, .result = layout.storage(group.output)});
  kernel.set_pointer("output", layout.pointer(group.output));
  const Grid grid{.blocks = ceil_div(anchor.type.size() / width, threads), .threads = threads};
  return {{.name = pool != nullptr ? "pool" : "depthwise",
           .launches = {kernel.finish("window", "window", grid)}}};
}

}  // namespace tfkiln::cuda
