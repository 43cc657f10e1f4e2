#include "base/text.h"
#include "cpu/kernels.h"
#include "cpu/panels.h"
#include "cpu/scalar_loops.h"
#include "cpu/simd/routines.h"

namespace tfkiln::cpu {
namespace {

/// An operand of rank 4, whose axes of extent 1 repeat.
struct Operand {
  Operand() = default;
  Operand(Planner& planner, const passes::Operand& operand)
      : slot(planner.use(operand.buffer)), offset(operand.view.offset) {
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      strides[axis] = operand.view.extents[axis] == 1 ? 0 : operand.view.strides[axis];
    }
  }

  const float* at(const Frame& frame, Index i, Index j, Index k) const {
    return frame.get<float>(slot) + offset + i * strides[0] + j * strides[1] + k * strides[2];
  }

  Slot slot = -1;
  Index offset = 0;
  std::array<Index, 4> strides{};
};

/// Each task takes some queries of one head, whose scores never leave the cache.
class Attention {
 public:
  Attention(Planner& planner, const passes::Group& group)
      : q_(planner, group.operands[0]),
        k_(planner, group.operands[1]),
        v_(planner, group.operands[2]),
        bias_(group.operands.size() > 3 ? Operand(planner, group.operands[3]) : Operand()),
        output_(planner.use(group.output)),
        scale_(planner.node(group.anchor).as<ir::Attention>()->scale),
        heads_(group.operands[0].view.extents[2]),
        keys_(group.operands[1].view.extents[1]),
        depth_(group.operands[0].view.extents[3]),
        values_(group.operands[2].view.extents[3]),
        score_pitch_(round_up(keys_, 16)),
        divide_(map_loop(ir::ScalarOp::div, DType::float32)) {
    const Shape& shape = planner.node(group.anchor).type.shape;
    constexpr Index resident_scores = 12 * 1024;
    constexpr Index min_queries = 24;
    const Index queries =
        even_piece(shape[1], std::max(min_queries, resident_scores / keys_), simd::product_rows);
    tasks_ = {shape[0] * heads_, shape[1], 1, queries};
    threads_ = planner.threads_for(static_cast<double>(tasks_.rows * shape[1] * keys_) *
                                   (depth_ + values_ + 32) / 16);
    const Index floats =
        panels_size(depth_, keys_) + panels_size(keys_, values_) + (queries + 1) * score_pitch_ + queries;
    planner.reserve_scratch(floats * sizeof(float));
  }

  void operator()(const Frame& frame) const {
    frame.parallel(threads_, tasks_.count(), [&](Index task, const Worker& worker) {
      const Block block = tasks_[task];
      const bool has_head = worker.previous_task >= 0 && tasks_[worker.previous_task].row == block.row;
      attend(frame, block, reinterpret_cast<float*>(worker.scratch), has_head);
    });
  }

 private:
  void attend(const Frame& frame, const Block& block, float* key_panels, bool has_head) const {
    const Index batch = block.row / heads_;
    const Index head = block.row % heads_;
    const Index queries = block.columns;
    float* value_panels = key_panels + panels_size(depth_, keys_);
    float* scores = value_panels + panels_size(keys_, values_);
    float* spare = scores + queries * score_pitch_;
    float* sums = spare + score_pitch_;
    if (!has_head) {
      pack_panels({k_.at(frame, batch, 0, head), depth_, keys_, 1, k_.strides[1]}, key_panels);
      pack_panels({v_.at(frame, batch, 0, head), keys_, values_, v_.strides[1], 1}, value_panels);
    }
    simd::multiply({q_.at(frame, batch, block.column, head), q_.strides[1], key_panels, scores, score_pitch_,
                    queries, keys_, depth_});
    for (Index query = 0; query < queries; ++query) {
      const Span bias = bias_row(frame, batch, head, block.column + query, spare);
      sums[query] = simd::softmax_terms(scores + query * score_pitch_, keys_, scale_, bias);
    }
    const Index pitch = heads_ * values_;
    float* out = frame.get<float>(output_) + (batch * tasks_.columns + block.column) * pitch + head * values_;
    simd::multiply({scores, score_pitch_, value_panels, out, pitch, queries, values_, keys_});
    const std::array fraction{Span{out, pitch, 1}, Span{sums, 1, 0}};
    divide_(fraction.data(), {out, pitch, queries, values_});
  }

  Span bias_row(const Frame& frame, Index batch, Index head, Index query, float* spare) const {
    static constexpr float no_bias = 0;
    if (bias_.slot < 0) return {&no_bias};
    const float* row = bias_.at(frame, batch, head, query);
    const Index step = bias_.strides[3];
    if (step == 0 || step == 1) return {row, 0, step};
    for (Index key = 0; key < keys_; ++key) spare[key] = row[key * step];
    return {spare, 0, 1};
  }

  Operand q_, k_, v_, bias_;
  Slot output_;
  float scale_;
  Index heads_, keys_, depth_, values_, score_pitch_;
  MapLoop divide_;
  /// Batch and head by queries.
  Tiling tasks_;
  int threads_ = 1;
};

}  // namespace

Kernel attention_kernel(Planner& planner, const passes::Group& group) {
  return {text("attention {}", to_string(planner.node(group.anchor).type.shape)), Attention(planner, group)};
}

}  // namespace tfkiln::cpu
