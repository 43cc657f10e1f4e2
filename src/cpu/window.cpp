#include "cpu/window.h"

#include <cstring>

namespace tfkiln::cpu {

WindowWalker::WindowWalker(const ir::Window& window, const Shape& input, const Shape& output)
    : image_size_(input.back()),
      input_size_(element_count(input)),
      adjacent_taps_(window.dilation.back() == 1 ? window.size.back() : 1),
      taps_{Tap{}} {
  const std::size_t rank = window.size.size();
  for (std::size_t spatial = rank; spatial-- > 0;) {
    const std::size_t axis = spatial + axes_.size() - rank;
    const Index dilation = window.dilation[spatial];
    axes_[axis] = {.inputs = input[spatial + 1],
                   .outputs = output[spatial + 1],
                   .stride = window.stride[spatial],
                   .low = window.low[spatial],
                   .span = (window.size[spatial] - 1) * dilation + 1,
                   .pitch = image_size_};
    const std::vector<Tap> inner = taps_;
    for (Index place = dilation; place < axes_[axis].span; place += dilation) {
      for (Tap tap : inner) {
        tap.place[axis] = place;
        tap.offset += place * image_size_;
        taps_.push_back(tap);
      }
    }
    image_size_ *= input[spatial + 1];
  }
}

void WindowWalker::copy(Index first, Index count, const float* input, float* windows) const {
  constexpr Index max_short_run = 48;
  const Index channels = axes_[2].pitch;
  const Index run = adjacent_taps_ * channels;
  const Index last_safe_offset = input_size_ - taps_.back().offset - channels - overshoot;
  const Tap* const end = taps_.data() + taps_.size();
  for_each_pixel(
      first, count,
      [&, step = adjacent_taps_, taps = taps_.data()](const Point& corner, Index offset, bool is_inside) {
        if (is_inside && run <= max_short_run && offset <= last_safe_offset) {
          for (const Tap* tap = taps; tap < end; tap += step, windows += run) {
            const float* from = input + offset + tap->offset;
            for (Index i = 0; i < run; i += overshoot)
              std::memcpy(windows + i, from + i, overshoot * sizeof(float));
          }
          return;
        }
        const Index size = is_inside ? run : channels;
        for (const Tap* tap = taps; tap < end; tap += is_inside ? step : 1, windows += size) {
          if (is_inside || covers(corner, *tap)) {
            std::copy_n(input + offset + tap->offset, size, windows);
          } else {
            std::fill_n(windows, size, 0.0F);
          }
        }
      });
}

const ir::Window& window_of(const ir::Node& node) {
  return node.is<ir::Conv>() ? node.as<ir::Conv>()->window : node.as<ir::Pool>()->window;
}

}  // namespace tfkiln::cpu
