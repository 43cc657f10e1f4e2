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

/// Declares what the tiled and the thin kernel share. The input is read `stretch` channels at a time, and the
/// rest `reach` features at a time.
KernelWriter begin(const Layout& layout, const Product& product, int stretch, int reach) {
  const DType wide = widened(layout.node(product.group->anchor).type.dtype);
  KernelWriter kernel(layout);
  kernel.set_sizes({{"m", product.m}});
  const KernelWriter::Constants filter{
      {"n", product.n}, {"k", product.k}, {"channels", product.channels}, {"features", product.features()}};
  product.has_constant_filter ? kernel.set(filter) : kernel.set_sizes(filter);
  kernel.set({{"grouped", product.groups > 1}});
  kernel.set_type("Accumulator", wide);
  product.geometry.declare(kernel, "Geometry");
  kernel.add_functor("Source", converted(reading(layout, product.input), wide),
                     {.columns = product.groups * product.channels, .width = stretch, .result = wide});
  kernel.add_functor("Filter", converted(reading(layout, product.filter), wide),
                     {.columns = product.features(), .width = reach, .result = wide});
  kernel.add_functor(
      "Epilogue", product.group->program,
      {.columns = product.features(), .width = reach, .result = layout.storage(product.group->output)});
  kernel.set_pointer("output", layout.pointer(product.group->output));
  return kernel;
}

Candidate thin_candidate(const Layout& layout, const Product& product) {
  constexpr int threads = 128;
  const int stretch = vector_width(product.channels, 4), reach = vector_width(product.n, 4);
  const std::int64_t size = layout.node(product.group->anchor).type.size();
  KernelWriter kernel = begin(layout, product, stretch, reach);
  kernel.set_sizes({{"size", size}});
  kernel.set({{"unrolled", product.has_constant_filter && product.k <= 32 * stretch ? 32 : 4}});
  return {.name = "thin product",
          .launches = {kernel.finish("thin_product", "thin_product",
                                     {.blocks = ceil_div(size / reach, threads), .threads = threads})},
          .is_general = false};
}

struct ScalarPlanner {
  const Layout& layout;
  const Product& product;

  std::string problem() const { return "scalar " + product.problem(); }
  std::int64_t shared_bytes(const Tiling& tiling) const {
    return tiling.shared_elements() *
           static_cast<std::int64_t>(size_of(widened(layout.node(product.group->anchor).type.dtype)));
  }

  Candidate candidate(const Tiling& tiling) const {
    KernelWriter kernel = begin(layout, product, 1, 1);
    kernel.set_sizes({{"tiles_m", ceil_div(product.m, tiling.tile_m())},
                      {"tiles_n", ceil_div(product.n, tiling.tile_n())}});
    kernel.set({{"threads_m", tiling.threads_m},
                {"threads_n", tiling.threads_n},
                {"reach", tiling.reach},
                {"slices", tiling.slices}});
    const Grid grid{
        .blocks = tiling.blocks(product), .threads = tiling.threads(), .shared_bytes = shared_bytes(tiling)};
    return {.name = text("scalar product {}x{}x{}", tiling.tile_m(), tiling.tile_n(), tiling.tile_k()),
            .launches = {kernel.finish("scalar_product", "scalar_product", grid)}};
  }

  std::vector<Tiling> tilings() const {
    std::vector<Tiling> all{{16, 16, 8, 1}, {16, 8, 8, 1}, {16, 16, 4, 1}, {32, 8, 4, 1},
                            {8, 8, 4, 4},   {8, 8, 2, 4},  {32, 4, 2, 1},  {4, 8, 2, 8},
                            {1, 16, 1, 16}, {16, 1, 1, 8}, {8, 8, 1, 1}};
    std::vector<Tiling> fitting;
    for (Tiling& tiling : all) {
      if (estimate(tiling)) fitting.push_back(tiling);
    }
    return fitting;
  }

  bool estimate(Tiling& tiling) const {
    const std::int64_t loads = (tiling.tile_m() + tiling.tile_n()) * tiling.tile_k();
    const std::int64_t step = (tiling.tile_m() * tiling.tile_n() * tiling.tile_k() + 16 * loads) / 64;
    const std::int64_t turns = ceil_div(tiling.blocks(product), layout.target().multiprocessors);
    tiling.cycles =
        static_cast<double>(ceil_div(product.k, tiling.tile_k()) * (turns * step + 600 * ceil_div(turns, 4)));
    return shared_bytes(tiling) <= layout.target().shared_bytes;
  }
};

}  // namespace

Candidates scalar_candidates(const Layout& layout, const Product& product) {
  Candidates candidates = shortlist(layout, ScalarPlanner{layout, product}, product.flops() > 1e9 ? 3 : 2);
  if (product.n <= 16 || product.k <= 32) candidates.push_back(thin_candidate(layout, product));
  return candidates;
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
