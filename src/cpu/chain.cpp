#include "cpu/chain.h"

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "cpu/eight_bit.h"
#include "cpu/kernels.h"
#include "cpu/window.h"

namespace tfkiln::cpu {
namespace {

using passes::Group;

constexpr std::size_t max_layers = 8;
/// The share of a core's L2 cache that a band's images may take, and likewise a layer's weights.
constexpr Index resident_bytes = 256 * 1024;

/// Rows of an image, numbered through the whole batch.
struct Rows {
  Index begin = 0, end = 0;
};

/// Whether the group is a two-dimensional Conv or Pool whose kernel can compute any range of rows.
bool is_layer(const Planner& planner, const Group& group) {
  if (group.kind != Group::Kind::compute) return false;
  const ir::Node& node = planner.node(group.anchor);
  if (node.type.dtype != DType::float32 || node.type.rank() != 4 || is_byte_product(planner.graph(), node))
    return false;
  if (!node.is<ir::Conv>()) return node.is<ir::Pool>();
  const ir::Constant* filter = planner.constant(group.operands[1].buffer);
  const ConvMethod method = choose_conv_method(planner, group);
  return (method == ConvMethod::product || method == ConvMethod::depthwise) && filter != nullptr &&
         filter->type().size() * Index{sizeof(float)} <= resident_bytes;
}

/// Whether `next` reads the output of `group` as its image, and in no other way.
bool feeds(const Planner& planner, const Group& group, const Group& next) {
  if (!is_layer(planner, next) || next.operands[0].buffer != group.output) return false;
  if (std::ranges::count(next.program, group.output, &passes::Instruction::buffer) > 0) return false;
  const Shape& image = next.operands[0].view.extents;
  if (group.kind == Group::Kind::loop) return element_count(image) == planner.node(group.output).type.size();
  return is_layer(planner, group) && planner.node(group.anchor).type.shape == image;
}

/// Whether the image would leave the cache, and has enough rows that threads seldom compute the same ones.
bool is_worth_chaining(const Planner& planner, const Group& next) {
  constexpr Index min_rows_per_thread = 6;
  const Shape& image = next.operands[0].view.extents;
  const Shape& result = planner.node(next.anchor).type.shape;
  const Index bytes = element_count(image) * Index{sizeof(float)};
  const int threads = planner.threads_for(static_cast<double>(bytes));
  return bytes > resident_bytes * threads && result[0] * result[1] >= min_rows_per_thread * threads;
}

class Chain {
 public:
  Chain(Planner& planner, std::span<const Group> groups) {
    double cycles = 0;
    for (const Group& group : groups) {
      const bool is_loop = group.kind == Group::Kind::loop;
      const Shape& shape =
          is_loop ? groups[1].operands[0].view.extents : planner.node(group.anchor).type.shape;
      Layer& layer = layers_.emplace_back(
          Layer{compile_group(planner, group), group.output, shape[1], shape[2] * shape[3]});
      if (!is_loop) layer.window = window_of(planner.node(group.anchor));
      cycles += static_cast<double>(element_count(shape));
      bands_.rows = shape[0] * shape[1];
    }
    threads_ = planner.threads_for(cycles);
    choose_bands();

    slots_ = planner.lifetimes().size();
    table_offset_ = round_up(static_cast<Index>(planner.kernel_scratch_bytes()), 64) + sizeof(Held);
    Index end = round_up(table_offset_ + static_cast<Index>(slots_ * sizeof(void*)), 64);
    const std::vector<Index> rows = capacities(bands_);
    for (std::size_t layer = 0; layer + 1 < layers_.size(); ++layer) {
      planner.keep_in_scratch(layers_[layer].output);
      layers_[layer].offset = end;
      end += round_up(
          rows[layer] * layers_[layer].row_bytes() + WindowWalker::overshoot * Index{sizeof(float)}, 64);
    }
    planner.reserve_scratch(end);
  }

  std::string name() const {
    std::vector<std::string> names;
    names.reserve(layers_.size());
    for (const Layer& layer : layers_) names.push_back(layer.kernel.name);
    return text("bands of {}: {}", bands_.block_rows, join(names, " + "));
  }

  void operator()(const Frame& frame) const {
    frame.parallel(threads_, bands_.count(), [&](Index task, const Worker& worker) {
      auto** buffers = reinterpret_cast<void**>(worker.scratch + table_offset_);
      Held& held = reinterpret_cast<Held*>(buffers)[-1];
      if (worker.previous_task < 0) {
        std::copy_n(frame.buffers, slots_, buffers);
        held = {};
      }
      Frame own = frame.within(worker.scratch);
      own.buffers = buffers;
      const Block band = bands_[task];
      compute(own, buffers, held, layers_.size() - 1, {band.row, band.row + band.rows});
    });
  }

 private:
  /// The rows of each layer's output that a thread has in its scratch memory.
  using Held = std::array<Rows, max_layers>;

  struct Layer {
    Kernel kernel;
    Slot output;
    Index height, row_size;
    ir::Window window;
    /// Of the rows held, in a thread's scratch memory.
    Index offset = 0;

    Index row_bytes() const { return row_size * Index{sizeof(float)}; }
  };

  /// The rows of the previous layer that these rows need.
  Rows sources(std::size_t layer, const Rows& rows) const {
    const ir::Window& window = layers_[layer].window;
    const Index height = layers_[layer].height;
    const Index source_height = layers_[layer - 1].height;
    const auto edge = [&](Index row, Index reach) {
      const Index y = row % height * window.stride[0] - window.low[0] + reach;
      return row / height * source_height + std::clamp<Index>(y, 0, source_height);
    };
    return {edge(rows.begin, 0), edge(rows.end - 1, (window.size[0] - 1) * window.dilation[0] + 1)};
  }

  /// The most rows of each layer but the last that any band needs.
  std::vector<Index> capacities(const Tiling& bands) const {
    std::vector<Index> most(layers_.size() - 1);
    for (Index number = 0; number < bands.count(); ++number) {
      Rows rows{bands[number].row, bands[number].row + bands[number].rows};
      for (std::size_t layer = most.size(); layer > 0 && rows.begin < rows.end; --layer) {
        rows = sources(layer, rows);
        most[layer - 1] = std::max(most[layer - 1], rows.end - rows.begin);
      }
    }
    return most;
  }

  void choose_bands() {
    constexpr Index bands_per_thread = 4;
    const Index limit = threads_ == 1 ? bands_.rows : bands_.rows / (threads_ * bands_per_thread);
    for (Tiling taller = bands_; (taller.block_rows += 1 + taller.block_rows / 8) <= limit; bands_ = taller) {
      Index bytes = 0;
      for (std::size_t layer = 0; const Index rows : capacities(taller))
        bytes += rows * layers_[layer++].row_bytes();
      if (bytes > resident_bytes) break;
    }
  }

  void compute(const Frame& frame, void** buffers, Held& held, std::size_t layer, const Rows& rows) const {
    if (rows.begin >= rows.end) return;
    if (layer > 0) provide(frame, buffers, held, layer - 1, sources(layer, rows));
    const Index row_size = layers_[layer].row_size;
    layers_[layer].kernel.run_part(frame, rows.begin * row_size, (rows.end - rows.begin) * row_size);
  }

  /// Slides the rows held to those wanted, keeping what the two have in common.
  void provide(const Frame& frame, void** buffers, Held& held, std::size_t layer, const Rows& wanted) const {
    const Index row_bytes = layers_[layer].row_bytes();
    std::byte* memory = frame.scratch + layers_[layer].offset;
    const Rows old = held[layer];
    const Index kept =
        wanted.begin < old.begin ? 0 : std::max<Index>(0, std::min(old.end, wanted.end) - wanted.begin);
    if (kept > 0) std::memmove(memory, memory + (wanted.begin - old.begin) * row_bytes, kept * row_bytes);
    held[layer] = wanted;
    // Kernels address the whole image, of which they touch only these rows.
    buffers[layers_[layer].output] = memory - wanted.begin * row_bytes;
    compute(frame, buffers, held, layer, {wanted.begin + kept, wanted.end});
  }

  std::vector<Layer> layers_;
  Tiling bands_{.columns = 1};
  int threads_ = 1;
  std::size_t slots_ = 0;
  Index table_offset_ = 0;
};

}  // namespace

std::vector<std::span<const Group>> find_chains(const Planner& planner, const passes::FusedGraph& fused) {
  const std::vector<int> readers = count_readers(fused);
  std::vector<std::span<const Group>> chains;
  for (const Group& group : fused.groups) {
    const bool continues = !chains.empty() && chains.back().size() < max_layers &&
                           readers[chains.back().back().output] == 1 &&
                           feeds(planner, chains.back().back(), group) && is_worth_chaining(planner, group);
    if (continues) {
      chains.back() = {chains.back().data(), chains.back().size() + 1};
    } else {
      chains.emplace_back(&group, 1);
    }
  }
  return chains;
}

Kernel compile_chain(Planner& planner, std::span<const Group> groups) {
  if (groups.size() == 1) return compile_group(planner, groups[0]);
  Chain chain(planner, groups);
  return {chain.name(), std::move(chain)};
}

}  // namespace tfkiln::cpu
