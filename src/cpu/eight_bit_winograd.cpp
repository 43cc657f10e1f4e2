// Winograd's F(2x2, 3x3) over 8-bit operands, for processors that multiply 16-bit pairs. Its transforms only
// add and subtract, so the results stay exact with 16 products in place of 36.

#include <array>
#include <utility>

#include "base/text.h"
#include "cpu/byte_multiplier.h"
#include "cpu/eight_bit.h"
#include "cpu/simd/eight_bit.h"
#include "cpu/window.h"

namespace tfkiln::cpu {
namespace {

constexpr Index points = 16, block_features = 32, cache_line = 64;

/// Twice the usual transform of three taps, which keeps it whole.
std::array<int, 4> transformed(int a, int b, int c) { return {2 * a, a + b + c, a - b + c, 2 * c}; }

/// For each block of features and each point, the panels of a PairProduct.
void pack_filter(const Tensor& filter, std::int16_t* packed) {
  const Index channels = filter.shape()[2], features = filter.shape()[3], panel = simd::pair_panel_width();
  for (Index first = 0; first < features; first += block_features) {
    for (Index channel = 0; channel < channels; ++channel) {
      for (Index feature = 0; feature < block_features; ++feature) {
        const auto tap = [&](Index number) -> int {
          return filter.values<std::int8_t>()[(number * channels + channel) * features + first + feature];
        };
        const std::array rows{transformed(tap(0), tap(1), tap(2)), transformed(tap(3), tap(4), tap(5)),
                              transformed(tap(6), tap(7), tap(8))};
        std::int16_t* to = packed + (first * points + feature / panel * panel) * channels +
                           (channel / 2 * panel + feature % panel) * 2 + channel % 2;
        for (Index x = 0; x < 4; ++x) {
          for (Index y = 0; const int value : transformed(rows[0][x], rows[1][x], rows[2][x]))
            to[(4 * y++ + x) * block_features * channels] = static_cast<std::int16_t>(value);
        }
      }
    }
  }
}

/// A task takes some rows of tiles, numbered through the whole batch, and one block of features.
class ByteWinograd {
 public:
  ByteWinograd(Planner& planner, const passes::Group& group)
      : shape_(planner.node(group.anchor).type.shape),
        channels_(group.operands[0].view.extents.back()),
        down_(ceil_div(shape_[1], 2)),
        across_(ceil_div(shape_[2], 2)),
        is_signed_(planner.node(group.operands[0].buffer).type.dtype == DType::int8),
        input_(planner.use(group.operands[0].buffer)),
        walker_({{4, 4}, {2, 2}, {1, 1}, window_of(planner.node(group.anchor)).low, {}},
                group.operands[0].view.extents, {shape_[0], down_, across_, channels_}),
        padding_(channels_),
        threads_(planner.threads_for(group.flops(planner.graph()) / 128)),
        epilogue_(planner, group) {
    // The transformed tiles stay in the L2 cache while the filter passes over them.
    const Index wanted_tiles = std::clamp<Index>((8 << 10) / channels_, 28, 60);
    const Index rows = shape_[0] * down_;
    tiling_ = {rows, shape_[3], even_piece(rows, wanted_tiles / across_), block_features};
    const Index tiles = tiling_.block_rows * across_;
    // The odd cache lines keep rows, and points, out of each other's cache sets.
    tile_pitch_ = round_up(channels_, 64) + 32;
    input_pitch_ = tiles * tile_pitch_ + (tiles % 2 == 0 ? 32 : 0);
    product_pitch_ = tiles * block_features + 16;
    Index end = round_up(static_cast<Index>(epilogue_.scratch_bytes()), cache_line);
    inputs_offset_ = std::exchange(end, end + points * input_pitch_ * Index{sizeof(std::int16_t)});
    products_offset_ = std::exchange(end, end + points * product_pitch_ * Index{sizeof(float)});
    sums_offset_ = end;
    planner.reserve_scratch(end + (4 * tiles + 1) * block_features * sizeof(float));

    const ir::NodeId filter = group.operands[1].buffer;
    filter_ = planner.packed(filter, text("byte winograd {}x{}", channels_, shape_[3]),
                             points * channels_ * shape_[3] * sizeof(std::int16_t), [&](void* packed) {
                               pack_filter(planner.node(filter).as<ir::Constant>()->read().reshaped(
                                               group.operands[1].view.extents),
                                           static_cast<std::int16_t*>(packed));
                             });
  }

  std::string name() const { return text("int8 winograd {} from {}", to_string(shape_), channels_); }

  void operator()(const Frame& frame) const {
    frame.parallel(threads_, tiling_.count(), [&](Index task, const Worker& worker) {
      const Block block = tiling_[task];
      auto* inputs = reinterpret_cast<std::int16_t*>(worker.scratch + inputs_offset_);
      auto* products = reinterpret_cast<float*>(worker.scratch + products_offset_);
      if (worker.previous_task < 0 || tiling_[worker.previous_task].row != block.row)
        transform(frame, block, inputs);
      const auto* filter =
          static_cast<const std::int16_t*>(filter_.get()) + block.column * points * channels_;
      for (Index point = 0; point < points; ++point) {
        simd::multiply_pairs({inputs + point * input_pitch_, filter + point * block_features * channels_,
                              products + point * product_pitch_, tile_pitch_, block_features,
                              block.rows * across_, block_features, channels_ / 2, /*keeps_integers=*/true});
      }
      finish(frame, worker.scratch, block, products);
    });
  }

 private:
  void transform(const Frame& frame, const Block& block, std::int16_t* inputs) const {
    std::array<const std::byte*, points> taps{};
    for (Index tile = 0; tile < block.rows * across_; ++tile) {
      walker_.locate<std::byte>(block.row * across_ + tile, 1, frame.get(input_), padding_.data(),
                                taps.data());
      simd::transform_bytes(taps.data(), is_signed_, channels_, inputs + tile * tile_pitch_, input_pitch_);
    }
  }

  /// The number, through the whole batch, of the first pixel in a row of tiles.
  Index first_pixel(Index row) const { return (row / down_ * shape_[1] + row % down_ * 2) * shape_[2]; }

  void finish(const Frame& frame, std::byte* scratch, const Block& block, const float* products) const {
    // Pixels beyond the image go to the spare one, before the others.
    auto* spare = reinterpret_cast<float*>(scratch + sums_offset_);
    float* sums = spare + block_features;
    const Index first = first_pixel(block.row), width = shape_[2];
    for (Index row = block.row; row < block.row + block.rows; ++row) {
      float* top = sums + (first_pixel(row) - first) * block_features;
      const bool has_bottom = row % down_ * 2 + 1 < shape_[1];
      for (Index x = 0; x < width; x += 2, products += block_features) {
        const auto place = [&](Index down, Index right) {
          const bool is_inside = (down == 0 || has_bottom) && x + right < width;
          return is_inside ? top + (down * width + x + right) * block_features : spare;
        };
        const std::array pixels{place(0, 0), place(0, 1), place(1, 0), place(1, 1)};
        simd::untransform_sums(products, product_pitch_, block_features, pixels.data());
      }
    }
    epilogue_.run(frame, scratch,
                  {first, block.column, first_pixel(block.row + block.rows) - first, block_features}, sums,
                  block_features);
  }

  Shape shape_;
  /// `down_` and `across_` count an image's tiles.
  Index channels_, down_, across_;
  bool is_signed_;
  Slot input_;
  WindowWalker walker_;
  std::vector<std::byte> padding_;
  int threads_;
  SumsEpilogue epilogue_;
  Tiling tiling_;
  Packed filter_;
  /// In elements: from one transformed tile to the next, and from one point to the next.
  Index tile_pitch_ = 0, input_pitch_ = 0, product_pitch_ = 0;
  /// In a thread's scratch memory.
  Index inputs_offset_ = 0, products_offset_ = 0, sums_offset_ = 0;
};

}  // namespace

bool suits_byte_winograd(const Planner& planner, const passes::Group& group) {
  // Four times the sum must fit in 32 bits.
  constexpr Index max_channels = 1792, min_side = 4, max_width = 512;
  const ir::Node& node = planner.node(group.anchor);
  if (!node.is<ir::Conv>() || has_byte_dot_products()) return false;
  const ir::Window& window = window_of(node);
  const Shape& shape = node.type.shape;
  const Index channels = group.operands[0].view.extents.back();
  return window.size == ir::Axes{3, 3} && window.stride == ir::Axes{1, 1} &&
         window.dilation == ir::Axes{1, 1} && channels % 32 == 0 && channels <= max_channels &&
         shape[3] % block_features == 0 && std::min(shape[1], shape[2]) >= min_side && shape[2] <= max_width;
}

Kernel byte_winograd_kernel(Planner& planner, const passes::Group& group) {
  ByteWinograd convolution(planner, group);
  return {convolution.name(), std::move(convolution)};
}

}  // namespace tfkiln::cpu
