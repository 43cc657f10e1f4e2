// Instances of kernels/direct_product.cuh.

#include <algorithm>
#include <tuple>

#include "base/text.h"
#include "cuda/codegen/addressing.h"
#include "cuda/codegen/programs.h"
#include "cuda/tasks/families.h"
#include "cuda/tasks/shortlist.h"

namespace tfkiln::cuda {
namespace {

struct Tiling {
  std::int64_t fragments_m, fragments_n, warps_m, warps_k;
  /// Chunks of depth that a warp has in registers at once.
  std::int64_t batch = 0;
  double cycles = 0;
  bool is_general = true;

  std::int64_t tile_m() const { return 16 * fragments_m * warps_m; }
  std::int64_t tile_n() const { return 8 * fragments_n; }
  std::int64_t threads() const { return 32 * warps_m * warps_k; }
  std::int64_t shared_bytes() const { return 4 * warps_k * tile_m() * (tile_n() | 8); }
  std::int64_t blocks(const Product& product) const {
    return ceil_div(product.m, tile_m()) * ceil_div(product.n, tile_n());
  }
  auto knobs() { return std::tie(fragments_m, fragments_n, warps_m, warps_k); }
  auto kind() const { return std::tuple(tile_m(), tile_n()); }
};

/// Tensor cores ignore the last 13 bits; adding half of that makes it a rounding.
void round_to_tf32(const Tensor& weights) {
  constexpr std::uint32_t half_place = 0x1000, infinity = 0x7f800000;
  for (std::uint32_t& bits : weights.values<std::uint32_t>()) {
    if ((bits & 0x7fffffff) < infinity - half_place) bits += half_place;
  }
}

class DirectPlanner {
 public:
  DirectPlanner(const Layout& layout, const Product& product, const passes::Group* prologue)
      : layout_(layout),
        product_(product),
        source_(prologue != nullptr ? prologue->program : reading(layout, product.input)),
        per_lane_(16 / static_cast<int>(size_of(*product.operand_type))),
        source_width_(vector_width(product.channels, per_lane_)),
        chunks_(ceil_div(product.k, 4 * per_lane_)) {
    for (const passes::Instruction& step : source_) {
      if (step.buffer >= 0)
        source_words_ +=
            per_lane_ / source_width_ * ceil_div(source_width_ * size_of(layout.storage(step.buffer)), 4);
    }
  }

  std::vector<Tiling> tilings() const {
    std::vector<Tiling> tilings;
    for (const int fragments_m : {1, 2, 4}) {
      for (const int fragments_n : {1, 2, 3, 4, 5, 6, 7, 8, 10, 12}) {
        for (const int warps_m : {1, 2, 4, 8}) {
          for (const int warps_k : {1, 2, 3, 4, 6, 8, 9, 12, 16}) {
            if (Tiling tiling{fragments_m, fragments_n, warps_m, warps_k}; estimate(tiling))
              tilings.push_back(tiling);
          }
        }
      }
    }
    return tilings;
  }

  Candidate candidate(const Tiling& tiling) const {
    // Narrower vectors in the epilogue give every thread a share of a small tile.
    int width = vector_width(product_.n);
    while (width > 2 && tiling.tile_m() * tiling.tile_n() < width * tiling.threads()) width /= 2;
    KernelWriter kernel(layout_);
    kernel.set_sizes({{"m", product_.m}});
    kernel.set({{"n", product_.n},
                {"k", product_.k},
                {"channels", product_.channels},
                {"fragments_m", tiling.fragments_m},
                {"fragments_n", tiling.fragments_n},
                {"warps_m", tiling.warps_m},
                {"warps_k", tiling.warps_k},
                {"batch", tiling.batch}});
    kernel.set_type("Operand", *product_.operand_type);
    product_.geometry.declare(kernel, "Geometry");
    kernel.add_functor(
        "Source", source_,
        {.columns = product_.channels, .width = source_width_, .result = *product_.operand_type});
    kernel.add_functor("Epilogue", product_.group->program,
                       {.columns = product_.n,
                        .width = width,
                        .result = layout_.storage(product_.group->output),
                        .preloads_constants = tiling.tile_m() * tiling.tile_n() <= 16 * tiling.threads()});
    kernel.set_pointer("weights", weights());
    kernel.set_pointer("output", layout_.pointer(product_.group->output));
    const Grid grid{.blocks = tiling.blocks(product_),
                    .threads = tiling.threads(),
                    .shared_bytes = tiling.shared_bytes()};
    return {.name = text("mma {}x{}, {}x{} warps, {} chunks", tiling.tile_m(), tiling.tile_n(),
                         tiling.warps_m, tiling.warps_k, tiling.batch),
            .launches = {kernel.finish("direct_product", "direct_product", grid)}};
  }

  std::string problem() const { return text("mma {} {}", product_.problem(), source_words_); }

  /// Fills in the batch and the cost. False if the tiling is impossible or pointless.
  bool estimate(Tiling& tiling) const {
    const std::int64_t warps = tiling.warps_m * tiling.warps_k, per_warp = ceil_div(chunks_, tiling.warps_k);
    const std::int64_t sums = 4 * tiling.fragments_m * tiling.fragments_n;
    const std::int64_t per_chunk = 4 * tiling.fragments_n + 2 * tiling.fragments_m * source_words_;
    const std::int64_t room = (warps > 8 ? 92 : 176) - sums - sums / 2 / tiling.warps_k;
    if (warps > 16 || (warps < 2 && product_.m > 16) || tiling.warps_k > chunks_ || sums > 96 ||
        (room < per_chunk && sums > 4) ||
        tiling.shared_bytes() > std::min(layout_.target().shared_bytes, 96 * 1024)) {
      return false;
    }
    tiling.is_general = warps > 1;
    const std::int64_t passes = ceil_div(per_warp, std::max<std::int64_t>(room / per_chunk, 1));
    tiling.batch = ceil_div(per_warp, passes);

    const std::int64_t registers = 32 + sums + tiling.batch * per_chunk;
    const std::int64_t resident = std::clamp<std::int64_t>(65536 / (registers * tiling.threads()), 1, 16);
    const std::int64_t turns = ceil_div(tiling.blocks(product_), layout_.target().multiprocessors);
    const std::int64_t walked = passes * tiling.batch * tiling.warps_k;
    // The first weights come early, unless they have to wait for a block to leave.
    const double weight_share = passes == 1 && turns < resident ? 0.35 : 1;
    const double bytes =
        static_cast<double>(walked) * (16.0 * static_cast<double>(tiling.tile_m() * source_words_) +
                                       64.0 * weight_share * static_cast<double>(tiling.tile_n()) *
                                           (0.75 + 0.25 * static_cast<double>(tiling.warps_m)));
    const auto products = static_cast<double>(walked * tiling.warps_m * sums);
    const auto meeting = static_cast<double>(tiling.tile_m() * tiling.tile_n() * (tiling.warps_k + 2)) / 16;
    const double work =
        bytes / 40 + products * std::max(0.8, 3.2 / static_cast<double>(warps * std::min(turns, resident))) +
        meeting + 8.0 * static_cast<double>(warps);
    tiling.cycles = static_cast<double>(turns) * work +
                    static_cast<double>(ceil_div(turns, resident) * (500 * passes + 500));
    return true;
  }

 private:
  Pointer weights() const {
    const std::int64_t strips = ceil_div(product_.n, 8);
    return packed_weight(layout_, {&product_}, product_.filter_type(), strips * chunks_ * 32 * per_lane_,
                         "direct", [strips, chunks = chunks_, per_lane = per_lane_](Packer& packer) {
                           for (std::int64_t fragment = 0; fragment < strips * chunks; ++fragment) {
                             for (int row = 0; row < 8; ++row) {
                               packer.put(0, fragment % chunks * 4 * per_lane, fragment / chunks * 8 + row,
                                          4 * per_lane);
                             }
                           }
                           if (packer.packed().dtype() == DType::float32) round_to_tf32(packer.packed());
                         });
  }

  const Layout& layout_;
  const Product& product_;
  const passes::Program source_;
  const int per_lane_, source_width_;
  const std::int64_t chunks_;
  /// Registers that hold what one lane reads of one row and chunk.
  std::int64_t source_words_ = 0;
};

}  // namespace

Candidates direct_candidates(const Layout& layout, const Product& product, std::size_t count,
                             const passes::Group* prologue) {
  if (!product.is_layer()) return {};
  return shortlist(layout, DirectPlanner(layout, product, prologue), count);
}

}  // namespace tfkiln::cuda
