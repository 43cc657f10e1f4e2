#include "cpu/window.h"

namespace tfkiln::cpu {

WindowWalker::WindowWalker(const ir::Window& window, const Shape& input, const Shape& output)
    : image_size_(input.back()), taps_{Tap{}} {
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

const ir::Window& window_of(const ir::Node& node) {
  return node.is<ir::Conv>() ? node.as<ir::Conv>()->window : node.as<ir::Pool>()->window;
}

}  // namespace tfkiln::cpu
