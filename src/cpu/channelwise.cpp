// Depthwise convolutions and pools: windows that keep the channels apart.

#include "base/text.h"
#include "cpu/epilogue.h"
#include "cpu/kernels.h"
#include "cpu/window.h"

namespace tfkiln::cpu {

Kernel channelwise_kernel(Planner& planner, const passes::Group& group) {
  const ir::Node& node = planner.node(group.anchor);
  const auto* pool = node.as<ir::Pool>();
  const bool is_max = pool != nullptr && !pool->average;
  const WindowWalker walker(window_of(node), group.operands[0].view.extents, node.type.shape);
  const Epilogue epilogue(planner, group);
  const Index channels = node.type.shape.back();
  const Index pixels = node.type.size() / channels;
  const Index taps = walker.tap_count();
  const std::vector<float> padding(channels, is_max ? -std::numeric_limits<float>::infinity() : 0);

  constexpr Index task_results = 4096;
  constexpr Index task_taps = 2048;
  const Tiling tiling{pixels, channels,
                      even_piece(pixels, std::min(task_results / channels, task_taps / taps), 4), channels};
  planner.reserve_scratch(std::max(epilogue.scratch_bytes(), tiling.block_rows * taps * sizeof(float*)));
  const int threads = planner.threads_for(static_cast<double>(node.type.size() * (taps + 4)) / 8);
  const Slot input = planner.use(group.operands[0].buffer);
  const Slot weights = pool == nullptr ? planner.use(group.operands[1].buffer) : -1;
  const char* name = is_max ? "max pool" : pool != nullptr ? "average pool" : "depthwise";
  return {text("{} {} {}", name, join(window_of(node).size, "x"), to_string(node.type.shape)),
          [=](const Frame& frame) {
            const simd::Finish finish = epilogue.finish(frame);
            frame.parallel(threads, tiling.count(), [&](Index task, const Worker& worker) {
              const Block block = tiling[task];
              auto* table = reinterpret_cast<const float**>(worker.scratch);
              walker.locate(block.row, block.rows, frame.get<const float>(input), padding.data(), table);
              const simd::Windows windows{table,
                                          block.rows,
                                          taps,
                                          channels,
                                          epilogue.results(frame) + block.row * channels,
                                          finish.at(block.row, 0, channels)};
              if (weights >= 0) {
                simd::depthwise(windows, frame.get<float>(weights));
              } else {
                (is_max ? simd::max_pool : simd::average_pool)(windows);
              }
              epilogue.run_rest(frame, worker.scratch, block);
            });
          }};
}

}  // namespace tfkiln::cpu
