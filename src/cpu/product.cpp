// Dots, and convolutions as products of their windows with the filter.

#include <utility>

#include "base/text.h"
#include "cpu/epilogue.h"
#include "cpu/kernels.h"
#include "cpu/panels.h"
#include "cpu/window.h"

namespace tfkiln::cpu {
namespace {

using passes::View;

/// `batch` products of [rows, depth] by [depth, columns].
struct Sizes {
  Index batch, rows, columns, depth;

  double cycles() const {
    constexpr double products_per_cycle = 16;
    return static_cast<double>(batch * std::max<Index>(rows, 4) * round_up(columns, 8)) *
           static_cast<double>(depth + 8) / products_per_cycle;
  }
};

/// Blocks that fit the L2 cache, in a number that keeps every thread busy.
template <class Right>
Tiling choose_tiling(const Sizes& sizes, int threads, Index max_rows) {
  constexpr Index min_rows = 24;
  const Index panel = simd::panel_width();
  Tiling tiling{sizes.rows, sizes.columns, even_piece(sizes.rows, max_rows, simd::product_rows),
                even_piece(sizes.columns, Right::max_columns, panel)};
  while (threads > 1 && sizes.batch * tiling.count() < threads * Right::tasks_per_thread) {
    // Threads share out the larger operand, and each reads all of the smaller.
    const bool may_cut_rows = tiling.block_rows >= 2 * min_rows;
    if (may_cut_rows && (sizes.rows > sizes.columns || tiling.block_columns == panel)) {
      tiling.block_rows = even_piece(sizes.rows, tiling.block_rows / 2, simd::product_rows);
    } else if (tiling.block_columns > panel) {
      tiling.block_columns = even_piece(sizes.columns, tiling.block_columns / (2 * panel) * panel, panel);
    } else {
      break;
    }
  }
  return tiling;
}

/// The right operand as panels, with the epilogue's head applied in registers.
struct PackedRight : Panels {
  using Panels::Panels;

  static constexpr Epilogue::Head head = Epilogue::Head::additions_and_clamp;
  static constexpr Index max_columns = 256, tasks_per_thread = 6;

  void multiply(const void* panels, Index batch, const Block& block, const Span& a, const Target& c,
                const simd::Finish& finish) const {
    simd::multiply({static_cast<const float*>(a.data), a.pitch,
                    static_cast<const float*>(panels) + offset(batch, block.column),
                    static_cast<float*>(c.data), c.pitch, c.rows, c.columns, depth(), finish});
  }
};

/// The right operand where it lies, in any dtype.
class UnpackedRight {
 public:
  static constexpr Epilogue::Head head = Epilogue::Head::nothing;
  // Long rows stream best.
  static constexpr Index max_columns = 4096, tasks_per_thread = 1;

  UnpackedRight(Planner& planner, ir::NodeId buffer, const View& view)
      : slot_(planner.use(buffer)),
        matrices_(batch_axes(view).merged()),
        depth_(view.extents.end()[-2]),
        pitch_(view.strides.end()[-2]),
        step_(view.strides.back()),
        element_bytes_(size_of(planner.node(buffer).type.dtype)),
        loop_(simd::unpacked_product(planner.node(buffer).type.dtype)) {}

  const void* prepare(const Frame& frame) const { return frame.get(slot_); }

  void multiply(const void* buffer, Index batch, const Block& block, const Span& a, const Target& c,
                const simd::Finish& /*finish*/) const {
    const Index offset = matrices_(batch) + block.column * step_;
    loop_({a.data, a.pitch, static_cast<const std::byte*>(buffer) + offset * element_bytes_, pitch_, step_,
           c.data, c.pitch, c.rows, c.columns, depth_});
  }

 private:
  Slot slot_;
  View matrices_;
  Index depth_, pitch_, step_;
  std::size_t element_bytes_;
  simd::UnpackedLoop loop_;
};

/// The left operand of a Dot, as one matrix [batch * rows, depth].
struct StridedRows {
  Slot slot;
  Strided layout;
  Index depth;
  std::size_t element_bytes;
  bool copies;

  std::size_t scratch_bytes(Index rows) const { return copies ? rows * depth * element_bytes : 0; }

  Span read(const Frame& frame, Index row, Index rows, std::byte* scratch, bool is_cached) const {
    const Block block{row, 0, rows, depth};
    if (!copies) return *layout.locate(frame.get(slot), block);
    if (!is_cached) layout.copy_out(frame.get(slot), block, scratch);
    return {scratch, depth, 1};
  }
};

/// The left operand of a Conv: each output pixel's window as a row.
struct WindowRows {
  static constexpr bool copies = true;

  Slot slot;
  /// It sees a wider element as two floats.
  WindowWalker walker;
  Index depth;
  std::size_t element_bytes;

  std::size_t scratch_bytes(Index rows) const {
    return rows * depth * element_bytes + WindowWalker::overshoot * sizeof(float);
  }

  Span read(const Frame& frame, Index row, Index rows, std::byte* scratch, bool is_cached) const {
    if (!is_cached) walker.copy(row, rows, frame.get<float>(slot), reinterpret_cast<float*>(scratch));
    return {scratch, depth, 1};
  }
};

template <class Right, class Left>
Kernel multiply_blocks(Planner& planner, const passes::Group& group, std::string_view name,
                       const Sizes& sizes, const Left& left, const View& right_view) {
  constexpr Index max_rows = 204;
  constexpr Index max_copied_floats = 256 * 1024;
  const int threads = planner.threads_for(sizes.cycles());
  const Tiling tiling = choose_tiling<Right>(
      sizes, threads, left.copies ? std::min(max_rows, max_copied_floats / sizes.depth) : max_rows);
  const Right right(planner, group.operands[1].buffer, right_view);
  const Epilogue epilogue(planner, group, Right::head);
  planner.reserve_scratch(epilogue.scratch_bytes() + left.scratch_bytes(tiling.block_rows));
  const std::string batch_text = sizes.batch == 1 ? "" : text("{}x", sizes.batch);
  const auto compute = [=](const Frame& frame, int team, Index first_row, Index rows) {
    const void* b = right.prepare(frame);
    const simd::Finish finish = epilogue.finish(frame);
    const Tiling blocks = tiling.over_rows(rows, simd::product_rows);
    const Index count = blocks.count();
    const Index across = blocks.across();
    frame.parallel(team, sizes.batch * count, [&](Index task, const Worker& worker) {
      const Index batch = task / count;
      Block block = blocks[task % count];
      block.row += batch * sizes.rows + first_row;
      const bool has_same_rows = worker.previous_task >= 0 && worker.previous_task / across == task / across;
      const Span a =
          left.read(frame, block.row, block.rows, worker.scratch + epilogue.scratch_bytes(), has_same_rows);
      std::byte* c = epilogue.results<std::byte>(frame) +
                     (block.row * sizes.columns + block.column) * left.element_bytes;
      right.multiply(b, batch, block, a, {c, sizes.columns, block.rows, block.columns},
                     finish.at(block.row, block.column, sizes.columns));
      epilogue.run_rest(frame, worker.scratch, block);
    });
  };
  return divisible_kernel(text("{} {}{}x{}x{}", name, batch_text, sizes.rows, sizes.columns, sizes.depth),
                          threads, sizes.rows, sizes.columns, compute);
}

/// Packing an operand that is not a constant pays only if it is large and many rows read it, or if it must be
/// transposed.
template <class Left>
Kernel product_kernel(Planner& planner, const passes::Group& group, std::string_view name, const Sizes& sizes,
                      const Left& left, const View& right) {
  constexpr Index few_rows = 18;
  constexpr Index few_elements = 4096;
  const bool is_brief =
      sizes.rows <= few_rows || (sizes.batch > 1 && sizes.depth * sizes.columns <= few_elements);
  const bool packs =
      planner.node(group.anchor).type.dtype == DType::float32 &&
      (planner.constant(group.operands[1].buffer) != nullptr || right.strides.back() != 1 || !is_brief);
  return (packs ? multiply_blocks<PackedRight, Left>
                : multiply_blocks<UnpackedRight, Left>)(planner, group, name, sizes, left, right);
}

StridedRows strided_rows(Planner& planner, ir::NodeId buffer, const View& view, const Sizes& sizes) {
  const bool is_in_place = view.strides.back() == 1 && sizes.depth > 1;
  const std::size_t bytes = size_of(planner.node(buffer).type.dtype);
  return {planner.use(buffer), Strided(view, sizes.depth, bytes), sizes.depth, bytes, !is_in_place};
}

}  // namespace

Kernel dot_kernel(Planner& planner, const passes::Group& group) {
  const Shape& shape = planner.node(group.anchor).type.shape;
  const View a = dot_operand_view(group.operands[0].view, shape);
  const View b = dot_operand_view(group.operands[1].view, shape);
  const std::span batch(shape.begin(), shape.end() - 2);
  Sizes sizes{element_count(batch), shape[batch.size()], shape.back(), a.extents.back()};
  const bool shares_b =
      std::all_of(b.strides.begin(), b.strides.end() - 2, [](Index stride) { return stride == 0; });
  if (shares_b && a.split({sizes.batch * sizes.rows, sizes.depth}))
    sizes.rows *= std::exchange(sizes.batch, 1);
  return product_kernel(planner, group, "product", sizes,
                        strided_rows(planner, group.operands[0].buffer, a, sizes), b);
}

Kernel conv_kernel(Planner& planner, const passes::Group& group) {
  const ir::Node& node = planner.node(group.anchor);
  const ir::Window& window = window_of(node);
  const passes::Operand& input = group.operands[0];
  const Index features = node.type.shape.back();
  const Sizes sizes{1, node.type.size() / features, features, group.operands[1].view.size() / features};
  const View filter = View::dense({sizes.depth, features});
  const auto all_are = [](const ir::Axes& values, Index value) {
    return std::ranges::all_of(values, [=](Index each) { return each == value; });
  };
  if (all_are(window.size, 1) && all_are(window.stride, 1) && all_are(window.low, 0) &&
      all_are(window.high, 0)) {
    return product_kernel(planner, group, "product", sizes,
                          strided_rows(planner, input.buffer, input.view, sizes), filter);
  }
  const std::size_t bytes = size_of(node.type.dtype);
  Shape floats = input.view.extents;
  floats.back() *= static_cast<Index>(bytes / sizeof(float));
  const WindowRows rows{planner.use(input.buffer), WindowWalker(window, floats, node.type.shape), sizes.depth,
                        bytes};
  return product_kernel(planner, group, text("conv {}", join(window.size, "x")), sizes, rows, filter);
}

}  // namespace tfkiln::cpu
