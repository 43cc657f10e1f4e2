// Products of 8-bit integers. A block's sums stay in the cache, where the epilogue scales and requantises
// them.

#include "cpu/eight_bit.h"

#include <array>
#include <cstring>
#include <optional>
#include <utility>

#include "base/text.h"
#include "cpu/byte_multiplier.h"
#include "cpu/window.h"
#include "ir/eight_bit.h"

namespace tfkiln::cpu {
namespace {

constexpr Index cache_line = 64;

/// The left operand as a matrix of bytes [rows, depth], whose rows are a Conv's windows.
class ByteRows {
 public:
  ByteRows(Planner& planner, const passes::Group& group, Index depth)
      : slot_(planner.use(group.operands[0].buffer)),
        depth_(depth),
        channels_(group.operands[0].view.extents.back()) {
    const ir::Node& node = planner.node(group.anchor);
    const passes::View& view = group.operands[0].view;
    const auto* conv = node.as<ir::Conv>();
    const bool is_pointwise = conv != nullptr && depth == channels_ &&
                              element_count(conv->window.stride) == 1 &&
                              view.size() / channels_ == node.type.size() / node.type.shape.back();
    if (conv != nullptr && !is_pointwise) {
      walker_.emplace(conv->window, view.extents, node.type.shape);
      padding_.resize(channels_);
    }
    layout_ = Strided(view, channels_, 1);
    is_in_place_ = !walker_ && view.merged() == passes::View::identity(view.size());
  }

  std::size_t scratch_bytes(Index rows) const {
    return is_in_place_ ? 0 : round_up(rows * depth_, cache_line) + rows * taps() * sizeof(void*);
  }

  const std::byte* read(const Frame& frame, Index row, Index rows, std::byte* scratch, bool is_cached) const {
    if (is_in_place_) return frame.get(slot_) + row * depth_;
    if (is_cached) return scratch;
    if (!walker_) {
      layout_.copy_out(frame.get(slot_), {row, 0, rows, depth_}, scratch);
      return scratch;
    }
    const auto** places = reinterpret_cast<const std::byte**>(scratch + round_up(rows * depth_, cache_line));
    walker_->locate<std::byte>(row, rows, frame.get(slot_), padding_.data(), places);
    copy_pixels(std::span(places, rows * taps()), scratch);
    return scratch;
  }

 private:
  Index taps() const { return depth_ / channels_; }

  void copy_pixels(std::span<const std::byte*> pixels, std::byte* to) const {
    // A call of memcpy would take longer than so short a copy.
    constexpr Index piece = 32, longest_in_pieces = 256;
    const Index size = channels_;
    for (const std::byte* pixel : pixels) {
      if (size % piece != 0 || size > longest_in_pieces) {
        std::memcpy(to, pixel, size);
      } else {
        for (Index i = 0; i < size; i += piece) std::memcpy(to + i, pixel + i, piece);
      }
      to += size;
    }
  }

  Slot slot_;
  Index depth_, channels_;
  std::optional<WindowWalker> walker_;
  std::vector<std::byte> padding_;
  Strided layout_;
  bool is_in_place_;
};

/// Blocks whose rows and sums fit the L2 cache together, in a number that keeps every thread busy.
Tiling choose_tiling(Index rows, Index columns, Index depth, int threads) {
  constexpr Index grain = ByteMultiplier::column_grain, max_columns = 256, min_rows = 32,
                  tasks_per_thread = 4;
  const Index max_rows = has_byte_dot_products() ? std::clamp<Index>((384 << 10) / depth, min_rows, 256)
                                                 : std::clamp<Index>((128 << 10) / depth, 2 * min_rows, 128);
  Tiling tiling{rows, columns, even_piece(rows, max_rows), even_piece(columns, max_columns, grain)};
  while (threads > 1 && tiling.count() < threads * tasks_per_thread) {
    const bool may_cut_columns = tiling.block_columns >= 4 * grain;
    if (tiling.block_rows >= 2 * min_rows && (rows > columns || !may_cut_columns)) {
      tiling.block_rows = even_piece(rows, ceil_div(tiling.block_rows, 2));
    } else if (may_cut_columns) {
      tiling.block_columns = even_piece(columns, tiling.block_columns / 2, grain);
    } else {
      break;
    }
  }
  return tiling;
}

class ByteProduct {
 public:
  ByteProduct(Planner& planner, const passes::Group& group, Index rows, Index columns, Index depth)
      : depth_(depth),
        threads_(
            planner.threads_for(static_cast<double>(std::max<Index>(rows, 4) * columns) * (depth + 64) / 64)),
        tiling_(choose_tiling(rows, columns, depth, threads_)),
        left_(planner, group, depth),
        epilogue_(planner, group) {
    const ByteMultiplier::Sizes sizes{planner.node(group.operands[0].buffer).type.dtype, tiling_.block_rows,
                                      tiling_.block_columns, depth};
    multiplier_ = has_byte_dot_products() ? make_onednn_multiplier(sizes) : make_pair_multiplier(sizes);
    pack_weights(planner, group.operands[1].buffer);
    Index end = 0;
    const auto reserve = [&](std::size_t bytes) {
      return std::exchange(end, end + round_up(static_cast<Index>(bytes), cache_line));
    };
    offsets_ = {reserve(epilogue_.scratch_bytes()), reserve(left_.scratch_bytes(sizes.rows)),
                reserve(multiplier_->scratch_bytes()), reserve(sizes.rows * sizes.columns * sizeof(float))};
    planner.reserve_scratch(end);
  }

  std::string name() const {
    const std::string layout = multiplier_->layout();
    return text("int8 {}x{}x{}, {}", tiling_.rows, tiling_.columns, depth_,
                layout.substr(0, layout.find(';')));
  }

  void operator()(const Frame& frame) const {
    const Index across = tiling_.across();
    frame.parallel(threads_, tiling_.count(), [&](Index task, const Worker& worker) {
      const Block block = tiling_[task];
      // Every product has one size, so the last rows are computed together with some earlier ones.
      const Index repeated = tiling_.block_rows - block.rows;
      const bool has_same_rows = worker.previous_task >= 0 && worker.previous_task / across == task / across;
      const std::byte* rows = left_.read(frame, block.row - repeated, tiling_.block_rows,
                                         worker.scratch + offsets_.rows, has_same_rows);
      auto* sums = reinterpret_cast<float*>(worker.scratch + offsets_.sums);
      multiplier_->multiply(rows,
                            static_cast<const std::byte*>(weights_.get()) + task % across * block_bytes(),
                            sums, worker.scratch + offsets_.multiplier, has_same_rows);
      epilogue_.run(frame, worker.scratch + offsets_.epilogue, block, sums + repeated * tiling_.block_columns,
                    tiling_.block_columns);
    });
  }

 private:
  Index block_bytes() const { return round_up(static_cast<Index>(multiplier_->packed_bytes()), cache_line); }

  /// Each block of columns by itself, the last one filled up with zeros.
  void pack_weights(Planner& planner, ir::NodeId buffer) {
    const Index width = tiling_.block_columns, columns = tiling_.columns;
    const std::string layout =
        text("{}x{} in blocks of {}, {}", depth_, columns, width, multiplier_->layout());
    weights_ = planner.packed(buffer, layout, tiling_.across() * block_bytes(), [&](void* packed) {
      const Tensor weights = planner.node(buffer).as<ir::Constant>()->read();
      for (Index first = 0; first < columns; first += width) {
        std::vector<std::int8_t> block(depth_ * width);
        for (Index row = 0; row < depth_; ++row) {
          std::copy_n(&weights.values<std::int8_t>()[row * columns + first], std::min(width, columns - first),
                      &block[row * width]);
        }
        multiplier_->pack(block.data(), static_cast<std::byte*>(packed) + first / width * block_bytes());
      }
    });
  }

  Index depth_;
  int threads_;
  Tiling tiling_;
  ByteRows left_;
  SumsEpilogue epilogue_;
  std::shared_ptr<const ByteMultiplier> multiplier_;
  Packed weights_;
  /// In a thread's scratch memory.
  struct {
    Index epilogue, rows, multiplier, sums;
  } offsets_{};
};

}  // namespace

SumsEpilogue::SumsEpilogue(Planner& planner, const passes::Group& group)
    : columns_(planner.node(group.anchor).type.shape.back()),
      program_(planner, group.program, columns_),
      output_(planner.use(group.output)),
      layout_(passes::View::identity(planner.node(group.anchor).type.size()), columns_,
              size_of(group.program.back().dtype)) {}

void SumsEpilogue::run(const Frame& frame, std::byte* scratch, const Block& block, const float* sums,
                       Index pitch) const {
  const Index height = Interpreter::block_size / block.columns;
  for (Index row = 0; row < block.rows; row += height) {
    const Span given{sums + row * pitch, pitch, 1};
    program_.store(frame, scratch,
                   {block.row + row, block.column, std::min(height, block.rows - row), block.columns},
                   layout_, frame.get(output_), &given);
  }
}

bool is_byte_product(const ir::Graph& graph, const ir::Node& node) {
  if (!ir::is_eight_bit_product(graph, node)) return false;
  const ir::Node& weights = graph[node.operands[1]];
  return weights.is<ir::Constant>() && weights.type.dtype == DType::int8;
}

bool gains_from_bytes(const ir::Graph& graph, const ir::Node& node) {
  // Below these, quantising and the epilogue cost more than the product saves.
  constexpr Index min_depth = 32, min_features = 16;
  const Index features = node.type.shape.back();
  return features >= min_features && graph[node.operands[1]].type.size() >= min_depth * features;
}

Kernel byte_product_kernel(Planner& planner, const passes::Group& group) {
  if (suits_byte_winograd(planner, group)) return byte_winograd_kernel(planner, group);
  const ir::Type& type = planner.node(group.anchor).type;
  const Index columns = type.shape.back();
  ByteProduct product(planner, group, type.size() / columns, columns,
                      group.operands[1].view.size() / columns);
  return {product.name(), std::move(product)};
}

}  // namespace tfkiln::cpu
