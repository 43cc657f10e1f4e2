// Dots, and convolutions as products of their windows with the filter.

#include <utility>

#include "base/text.h"
#include "cpu/epilogue.h"
#include "cpu/kernels.h"
#include "cpu/panels.h"
#include "cpu/window.h"
#include "passes/access.h"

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
Tiling choose_tiling(const Sizes& sizes, int threads, Index max_rows) {
  constexpr Index max_columns = 256;
  constexpr Index min_rows = 24;
  constexpr Index tasks_per_thread = 6;
  const Index panel = simd::panel_width();
  Tiling tiling{sizes.rows, sizes.columns, even_piece(sizes.rows, max_rows, simd::product_rows),
                even_piece(sizes.columns, max_columns, panel)};
  while (threads > 1 && sizes.batch * tiling.count() < threads * tasks_per_thread) {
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

/// The right operand as panels: packed once if it is a constant, and otherwise before each product.
class RightOperand {
 public:
  /// `view` is [batch..., depth, columns], with the batch extents of the result.
  RightOperand(Planner& planner, ir::NodeId buffer, const View& view) {
    const std::size_t batch_rank = view.extents.size() - 2;
    matrix_ = {nullptr, view.extents[batch_rank], view.extents.back(), view.strides[batch_rank],
               view.strides.back()};
    size_ = panels_size(matrix_.rows, matrix_.columns);
    sources_ = {Shape(view.extents.begin(), view.extents.end() - 2),
                Shape(view.strides.begin(), view.strides.end() - 2), view.offset};
    const Shape batch = sources_.extents;
    for (std::size_t axis = 0; axis < batch_rank; ++axis) {
      if (sources_.strides[axis] == 0) sources_.extents[axis] = 1;
    }
    positions_ = passes::broadcast_view(sources_.extents, batch).merged();
    const Index floats = sources_.size() * size_;
    threads_ = planner.threads_for(static_cast<double>(floats));
    if (const Tensor* weights = planner.constant(buffer)) {
      const std::string layout = text("panels {} {} {}", join(view.extents), join(view.strides), view.offset);
      packed_ = planner.packed(buffer, layout, floats * sizeof(float), [&](void* panels) {
        pack({}, weights->values<float>().data(), static_cast<float*>(panels));
      });
    } else {
      source_ = planner.use(buffer);
      temporary_ = planner.temporary(floats * sizeof(float));
    }
  }

  const float* prepare(const Frame& frame) const {
    if (packed_) return static_cast<const float*>(packed_.get());
    pack(frame, frame.get<float>(source_), frame.get<float>(temporary_));
    return frame.get<float>(temporary_);
  }

  /// Of the panel that starts at `column`, in what prepare() returns.
  Index offset(Index batch, Index column) const { return positions_(batch) * size_ + column * matrix_.rows; }

 private:
  void pack(const Frame& frame, const float* source, float* panels) const {
    const Tiling tiling{sources_.size(), matrix_.columns, 1, 4 * simd::panel_width()};
    frame.parallel(threads_, tiling.count(), [&](Index task, const Worker&) {
      const Block block = tiling[task];
      Matrix part = matrix_;
      part.data = source + sources_(block.row) + block.column * part.column_stride;
      part.columns = block.columns;
      pack_panels(part, panels + block.row * size_ + block.column * part.rows);
    });
  }

  Matrix matrix_;
  Index size_;
  /// From the number of a distinct matrix to its offset, and from a batch position to that number.
  View sources_, positions_;
  int threads_;
  Packed packed_;
  Slot source_ = -1, temporary_ = -1;
};

/// The left operand of a Dot, as one matrix [batch * rows, depth].
struct StridedRows {
  Slot slot;
  Strided layout;
  Index depth;
  bool copies;

  std::size_t scratch_bytes(Index rows) const { return copies ? rows * depth * sizeof(float) : 0; }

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
  WindowWalker walker;
  Index depth;

  std::size_t scratch_bytes(Index rows) const {
    return (rows * depth + WindowWalker::overshoot) * sizeof(float);
  }

  Span read(const Frame& frame, Index row, Index rows, std::byte* scratch, bool is_cached) const {
    if (!is_cached) walker.copy(row, rows, frame.get<float>(slot), reinterpret_cast<float*>(scratch));
    return {scratch, depth, 1};
  }
};

template <class Left>
Kernel product_kernel(Planner& planner, const passes::Group& group, std::string_view name, const Sizes& sizes,
                      const Left& left, const View& right_view) {
  constexpr Index max_rows = 204;
  constexpr Index max_copied_floats = 256 * 1024;
  const int threads = planner.threads_for(sizes.cycles());
  const Tiling tiling = choose_tiling(
      sizes, threads, left.copies ? std::min(max_rows, max_copied_floats / sizes.depth) : max_rows);
  const RightOperand right(planner, group.operands[1].buffer, right_view);
  const Epilogue epilogue(planner, group);
  planner.reserve_scratch(epilogue.scratch_bytes() + left.scratch_bytes(tiling.block_rows));
  const std::string batch_text = sizes.batch == 1 ? "" : text("{}x", sizes.batch);
  const auto compute = [=](const Frame& frame, int team, Index first_row, Index rows) {
    const float* panels = right.prepare(frame);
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
      simd::multiply({static_cast<const float*>(a.data), a.pitch, panels + right.offset(batch, block.column),
                      epilogue.results(frame) + block.row * sizes.columns + block.column, sizes.columns,
                      block.rows, block.columns, sizes.depth,
                      finish.at(block.row, block.column, sizes.columns)});
      epilogue.run_rest(frame, worker.scratch, block);
    });
  };
  return divisible_kernel(text("{} {}{}x{}x{}", name, batch_text, sizes.rows, sizes.columns, sizes.depth),
                          threads, sizes.rows, sizes.columns, compute);
}

StridedRows strided_rows(Planner& planner, ir::NodeId buffer, const View& view, const Sizes& sizes) {
  const bool is_in_place = view.strides.back() == 1 && sizes.depth > 1;
  return {planner.use(buffer), Strided(view, sizes.depth, sizeof(float)), sizes.depth, !is_in_place};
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
  const WindowRows rows{planner.use(input.buffer), WindowWalker(window, input.view.extents, node.type.shape),
                        sizes.depth};
  return product_kernel(planner, group, text("conv {}", join(window.size, "x")), sizes, rows, filter);
}

}  // namespace tfkiln::cpu
