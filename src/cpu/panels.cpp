#include "cpu/panels.h"

#include <algorithm>

#include "base/text.h"
#include "cpu/simd/routines.h"
#include "passes/access.h"

namespace tfkiln::cpu {

Index panels_size(Index rows, Index columns) { return rows * round_up(columns, simd::panel_width()); }

void pack_panels(const Matrix& matrix, float* panels) {
  const Index width = simd::panel_width();
  // A band of rows at a time, so that each cache line of the source is fetched once.
  const Tiling pieces{matrix.rows, matrix.columns, 64, width};
  for (Index number = 0; number < pieces.count(); ++number) {
    const Block piece = pieces[number];
    const float* from = matrix.data + piece.row * matrix.row_stride + piece.column * matrix.column_stride;
    float* to = panels + piece.column * matrix.rows + piece.row * width;
    if (piece.columns < width) std::fill_n(to, piece.rows * width, 0.0F);
    const Target target{to, width, piece.rows, piece.columns};
    if (matrix.column_stride == 1) {
      const Span source{from, matrix.row_stride, 1};
      simd::cast(DType::float32, DType::float32)(&source, target);
    } else if (matrix.row_stride == 1) {
      simd::transpose(from, matrix.column_stride, target);
    } else {
      for (Index row = 0; row < piece.rows; ++row) {
        for (Index i = 0; i < piece.columns; ++i)
          to[row * width + i] = from[row * matrix.row_stride + i * matrix.column_stride];
      }
    }
  }
}

passes::View batch_axes(const passes::View& matrices) {
  return {Shape(matrices.extents.begin(), matrices.extents.end() - 2),
          Shape(matrices.strides.begin(), matrices.strides.end() - 2), matrices.offset};
}

Panels::Panels(Planner& planner, ir::NodeId buffer, const passes::View& view)
    : matrix_{nullptr, view.extents.end()[-2], view.extents.back(), view.strides.end()[-2],
              view.strides.back()},
      size_(panels_size(matrix_.rows, matrix_.columns)),
      sources_(batch_axes(view)) {
  const Shape batch = sources_.extents;
  for (std::size_t axis = 0; axis < batch.size(); ++axis) {
    if (sources_.strides[axis] == 0) sources_.extents[axis] = 1;
  }
  positions_ = passes::broadcast_view(sources_.extents, batch).merged();
  const Index floats = sources_.size() * size_;
  threads_ = planner.threads_for(static_cast<double>(floats));
  if (const ir::Constant* weights = planner.constant(buffer)) {
    const std::string layout = text("panels {} {} {}", join(view.extents), join(view.strides), view.offset);
    packed_ = planner.packed(buffer, layout, floats * sizeof(float), [&](void* panels) {
      pack({}, weights->read().values<float>().data(), static_cast<float*>(panels));
    });
  } else {
    source_ = planner.use(buffer);
    temporary_ = planner.temporary(floats * sizeof(float));
  }
}

const void* Panels::prepare(const Frame& frame) const {
  if (packed_) return packed_.get();
  pack(frame, frame.get<float>(source_), frame.get<float>(temporary_));
  return frame.get(temporary_);
}

void Panels::pack(const Frame& frame, const float* source, float* panels) const {
  const Tiling tiling{sources_.size(), matrix_.columns, 1, 4 * simd::panel_width()};
  frame.parallel(threads_, tiling.count(), [&](Index task, const Worker&) {
    const Block block = tiling[task];
    Matrix part = matrix_;
    part.data = source + sources_(block.row) + block.column * part.column_stride;
    part.columns = block.columns;
    pack_panels(part, panels + block.row * size_ + block.column * part.rows);
  });
}

}  // namespace tfkiln::cpu
