// Depthwise convolutions and pools: windows that keep the channels apart.

#include "base/text.h"
#include "cpu/epilogue.h"
#include "cpu/kernels.h"
#include "cpu/window.h"

namespace tfkiln::cpu {
namespace {

constexpr Index task_results = 4096;
constexpr Index task_taps = 2048;

int threads_for(const Planner& planner, const ir::Node& node) {
  return planner.threads_for(
      static_cast<double>(node.type.size() * (element_count(window_of(node).size) + 4)) / 12);
}

/// A depthwise convolution in strips along each row, which load the pixels that their windows share once.
std::optional<Kernel> strip_kernel(Planner& planner, const passes::Group& group) {
  const ir::Node& node = planner.node(group.anchor);
  ir::Window window = window_of(node);
  const Index width = node.type.shape.end()[-2];
  const Index channels = node.type.shape.back();
  const Index length = ceil_div(width, 7) == ceil_div(width, 8) ? 7 : 8;
  const simd::StripLoop convolve = simd::depthwise_strip(length, window.size.back(), window.stride.back());
  if (convolve == nullptr || window.dilation.back() != 1 || channels < 16 || width < 3) return std::nullopt;
  std::string name = text("depthwise strips {} {}", join(window.size, "x"), to_string(node.type.shape));
  const Index window_rows = element_count(window.size) / window.size.back();
  window.size.back() += (length - 1) * window.stride.back();
  window.stride.back() *= length;
  Shape grid = node.type.shape;
  const Index across = grid.end()[-2] = ceil_div(width, length);
  const WindowWalker walker(window, group.operands[0].view.extents, grid);
  const Epilogue epilogue(planner, group);
  const Index strips = element_count(grid) / channels;
  const Tiling tiling{strips, 1, even_piece(strips, task_results / (length * channels)), 1};
  planner.reserve_scratch(
      std::max(epilogue.scratch_bytes(), tiling.block_rows * walker.tap_count() * sizeof(float*)));
  const auto first_pixel = [=](Index strip) { return strip / across * width + strip % across * length; };
  const auto compute = [=, zeros = std::vector<float>(channels),
                        input = planner.use(group.operands[0].buffer),
                        weights = planner.use(group.operands[1].buffer)](const Frame& frame, int threads,
                                                                         Index first_row, Index rows) {
    const simd::Finish finish = epilogue.finish(frame);
    const Tiling blocks = tiling.over_rows(rows * across);
    frame.parallel(threads, blocks.count(), [&](Index task, const Worker& worker) {
      Block block = blocks[task];
      block.row += first_row * across;
      auto* taps = reinterpret_cast<const float**>(worker.scratch);
      walker.locate(block.row, block.rows, frame.get<const float>(input), zeros.data(), taps);
      const Index start = first_pixel(block.row);
      Index pixel = start;
      for (Index strip = block.row + 1; strip <= block.row + block.rows;
           ++strip, taps += walker.tap_count()) {
        const Index end = first_pixel(strip);
        convolve({taps, frame.get<float>(weights), window_rows, channels, end - pixel,
                  epilogue.results(frame) + pixel * channels, finish.at(pixel, 0, channels)});
        pixel = end;
      }
      epilogue.run_rest(frame, worker.scratch, {start, 0, pixel - start, channels});
    });
  };
  return divisible_kernel(std::move(name), threads_for(planner, node), strips / across, width * channels,
                          compute);
}

Kernel window_kernel(Planner& planner, const passes::Group& group) {
  const ir::Node& node = planner.node(group.anchor);
  const auto* pool = node.as<ir::Pool>();
  const bool is_max = pool != nullptr && !pool->average;
  const WindowWalker walker(window_of(node), group.operands[0].view.extents, node.type.shape);
  const Epilogue epilogue(planner, group);
  const Index channels = node.type.shape.back();
  const Index pixels = node.type.size() / channels;
  const Index taps = walker.tap_count();
  const std::vector<float> padding(channels, is_max ? -std::numeric_limits<float>::infinity() : 0);

  const Tiling tiling{pixels, channels,
                      even_piece(pixels, std::min(task_results / channels, task_taps / taps), 4), channels};
  planner.reserve_scratch(std::max(epilogue.scratch_bytes(), tiling.block_rows * taps * sizeof(float*)));

  const Slot input = planner.use(group.operands[0].buffer);
  const Slot weights = pool == nullptr ? planner.use(group.operands[1].buffer) : -1;
  const char* name = is_max ? "max pool" : pool != nullptr ? "average pool" : "depthwise";
  const auto compute = [=](const Frame& frame, int threads, Index first_pixel, Index count) {
    const simd::Finish finish = epilogue.finish(frame);
    const Tiling blocks = tiling.over_rows(count, 4);
    frame.parallel(threads, blocks.count(), [&](Index task, const Worker& worker) {
      Block block = blocks[task];
      block.row += first_pixel;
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
  };
  return divisible_kernel(text("{} {} {}", name, join(window_of(node).size, "x"), to_string(node.type.shape)),
                          threads_for(planner, node), pixels, channels, compute);
}

}  // namespace

Kernel channelwise_kernel(Planner& planner, const passes::Group& group) {
  std::optional<Kernel> strips =
      planner.node(group.anchor).is<ir::Conv>() ? strip_kernel(planner, group) : std::nullopt;
  return strips ? *std::move(strips) : window_kernel(planner, group);
}

}  // namespace tfkiln::cpu
