#include "cuda/stopwatch.h"

#include <algorithm>
#include <limits>

namespace tfkiln::cuda {

Stopwatch::Stopwatch(const Device& device, Target target)
    : device_(device),
      target_(std::move(target)),
      stream_(device.make_stream()),
      start_(device.make_event(true)),
      stop_(device.make_event(true)) {}

double Stopwatch::microseconds(std::span<const Step> steps, const Locator& locate) const {
  // A library has to meet a problem once outside a capture, to load its code.
  for (const Step& step : steps) {
    if (step.library) step.enqueue(locate, stream());
  }
  constexpr double enough_microseconds = 400;
  const double rough = time(steps, locate, 2, 1);
  if (rough > 10 * enough_microseconds) return rough;
  return time(steps, locate, 2 * std::clamp(static_cast<int>(enough_microseconds / rough / 2), 2, 24), 3);
}

double Stopwatch::time(std::span<const Step> steps, const Locator& locate, int repeats, int tries) const {
  std::vector<Step> repeated;
  for (int i = 0; i < repeats; ++i) repeated.insert(repeated.end(), steps.begin(), steps.end());
  chain(repeated, target_);
  const Device::Graph graph = device_.capture(stream(), [&] {
    for (const Step& step : repeated) step.enqueue(locate, stream());
  });
  float best = std::numeric_limits<float>::infinity();
  for (int i = 0; i < tries; ++i) {
    // The first launch keeps the GPU busy while the timed one is submitted.
    check(driver().cuGraphLaunch(graph.runnable.get(), stream()));
    check(driver().cuEventRecord(start_.get(), stream()));
    check(driver().cuGraphLaunch(graph.runnable.get(), stream()));
    check(driver().cuEventRecord(stop_.get(), stream()));
    check(driver().cuEventSynchronize(stop_.get()));
    float milliseconds = 0;
    check(driver().cuEventElapsedTime(&milliseconds, start_.get(), stop_.get()));
    best = std::min(best, milliseconds);
  }
  return 1000.0 * best / repeats;
}

}  // namespace tfkiln::cuda
