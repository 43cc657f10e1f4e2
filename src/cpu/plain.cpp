// Grouped convolutions and pools of the dtypes that have no vectorised kernel, a row of results at a time.

#include <cstring>

#include "base/text.h"
#include "cpu/epilogue.h"
#include "cpu/kernels.h"
#include "cpu/scalar_loops.h"
#include "cpu/window.h"
#include "ir/evaluate.h"
#include "ir/text.h"

namespace tfkiln::cpu {
namespace {

using RowFunction = std::function<void(const Frame& frame, std::byte* scratch, Index row, void* results)>;

template <class T>
void add_multiple(T* sums, T factor, const T* terms, Index count) {
#pragma omp simd
  for (Index i = 0; i < count; ++i) sums[i] += factor * terms[i];
}

/// Walks over bytes, so that it serves any dtype.
WindowWalker byte_walker(Planner& planner, const passes::Group& group, const ir::Node& node) {
  Shape input = group.operands[0].view.extents;
  input.back() *= static_cast<Index>(size_of(node.type.dtype));
  WindowWalker walker(window_of(node), input, node.type.shape);
  planner.reserve_scratch(walker.tap_count() * sizeof(void*));
  return walker;
}

/// Null stands for padding.
std::span<const std::byte*> locate_taps(const WindowWalker& walker, Index pixel, const std::byte* input,
                                        std::byte* scratch) {
  const std::span taps(reinterpret_cast<const std::byte**>(scratch), walker.tap_count());
  walker.locate<std::byte>(pixel, 1, input, nullptr, taps.data());
  return taps;
}

template <class T>
RowFunction conv_rows(Planner& planner, const passes::Group& group, const ir::Node& node) {
  return [walker = byte_walker(planner, group, node), groups = node.as<ir::Conv>()->groups,
          depth = group.operands[1].view.extents.end()[-2], features = node.type.shape.back(),
          input = planner.use(group.operands[0].buffer), filter = planner.use(group.operands[1].buffer)](
             const Frame& frame, std::byte* scratch, Index row, void* results) {
    T* sums = static_cast<T*>(results);
    std::fill_n(sums, features, T{});
    const T* weights = frame.get<T>(filter);
    for (const std::byte* tap : locate_taps(walker, row, frame.get(input), scratch)) {
      for (Index channel = 0; tap != nullptr && channel < groups * depth; ++channel) {
        const Index first = channel / depth * (features / groups);
        add_multiple(sums + first, reinterpret_cast<const T*>(tap)[channel],
                     weights + channel % depth * features + first, features / groups);
      }
      weights += depth * features;
    }
  };
}

RowFunction pool_rows(Planner& planner, const passes::Group& group, const ir::Node& node) {
  const bool average = node.as<ir::Pool>()->average;
  const DType dtype = node.type.dtype;
  const double start = average || dtype == DType::boolean ? 0 : -std::numeric_limits<double>::infinity();
  return
      [walker = byte_walker(planner, group, node), average, channels = node.type.shape.back(),
       neutral = ir::cast(Tensor::copy_of(DType::float64, {}, &start), dtype), fill = cast_loop(dtype, dtype),
       combine = map_loop(average ? ir::ScalarOp::add : ir::ScalarOp::max, dtype),
       input = planner.use(group.operands[0].buffer)](const Frame& frame, std::byte* scratch, Index row,
                                                      void* results) {
        const Target target{results, 0, 1, channels};
        const Span initial{neutral.data()};
        fill(&initial, target);
        for (const std::byte* tap : locate_taps(walker, row, frame.get(input), scratch)) {
          const std::array arguments{Span{results, 0, 1}, Span{tap, 0, 1}};
          if (tap != nullptr) combine(arguments.data(), target);
        }
        if (!average) return;
        for (double& sum : std::span(static_cast<double*>(results), channels))
          sum /= static_cast<double>(walker.tap_count());
      };
}

RowFunction row_function(Planner& planner, const passes::Group& group, const ir::Node& node) {
  if (node.is<ir::Pool>()) return pool_rows(planner, group, node);
  // Unsigned integers wrap, and give the same bits as signed ones.
  const bool is_double = node.type.dtype == DType::float64;
  return (is_double ? conv_rows<double> : conv_rows<std::uint64_t>)(planner, group, node);
}

}  // namespace

Kernel plain_kernel(Planner& planner, const passes::Group& group) {
  const ir::Node& node = planner.node(group.anchor);
  const Epilogue epilogue(planner, group, Epilogue::Head::nothing);
  planner.reserve_scratch(epilogue.scratch_bytes());
  const Index columns = node.type.shape.back();
  const Tiling tasks{node.type.size() / columns, columns, ceil_div(256, columns), columns};
  return {text("plain {} {}", ir::kind_name(node.operation), ir::to_string(node.type)),
          [=, compute = row_function(planner, group, node), row_bytes = columns * size_of(node.type.dtype),
           threads = planner.threads_for(group.flops(planner.graph()))](const Frame& frame) {
            frame.parallel(threads, tasks.count(), [&](Index task, const Worker& worker) {
              const Block block = tasks[task];
              for (Index row = block.row; row < block.row + block.rows; ++row) {
                compute(frame, worker.scratch, row, epilogue.results<std::byte>(frame) + row * row_bytes);
              }
              epilogue.run_rest(frame, worker.scratch, block);
            });
          }};
}

}  // namespace tfkiln::cpu
