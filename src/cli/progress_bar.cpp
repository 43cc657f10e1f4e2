#include "cli/progress_bar.h"

#include <unistd.h>

#include <chrono>
#include <indicators/progress_bar.hpp>
#include <iostream>
#include <mutex>

#include "base/text.h"

namespace tfkiln::cli {
namespace {

class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { erase(); }

  void update(std::string_view phase, std::size_t done, std::size_t total) {
    const std::scoped_lock lock(mutex_);
    if (done >= total) return erase();
    const auto now = std::chrono::steady_clock::now();
    if (now < next_draw_) return;
    next_draw_ = now + std::chrono::milliseconds(50);
    bar_.set_option(indicators::option::PostfixText(text("{} {}/{}", phase, done, total)));
    bar_.set_progress(100 * done / total);
    is_drawn_ = true;
  }

 private:
  void erase() {
    if (std::exchange(is_drawn_, false)) std::cerr << "\r\033[K" << std::flush;
  }

  std::mutex mutex_;
  std::chrono::steady_clock::time_point next_draw_ =
      std::chrono::steady_clock::now() + std::chrono::milliseconds(500);
  indicators::ProgressBar bar_{indicators::option::BarWidth(30), indicators::option::Stream(std::cerr)};
  bool is_drawn_ = false;
};

}  // namespace

Progress terminal_progress_bar() {
  if (!::isatty(STDERR_FILENO)) return {};
  return [bar = std::make_shared<ProgressBar>()](std::string_view phase, std::size_t done,
                                                 std::size_t total) { bar->update(phase, done, total); };
}

}  // namespace tfkiln::cli
