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
  const double rough = time_repeated(steps, locate, 2, 1);
  if (rough > 10 * enough_microseconds) return rough;
  return time_repeated(steps, locate,
                       2 * std::clamp(static_cast<int>(enough_microseconds / rough / 2), 2, 16), 3);
}

double Stopwatch::microseconds(std::span<const Step> steps, const Locator& locate, double roughly) const {
  // A long model is held back by the GPU's power limit, so only a long average shows its real speed.
  if (roughly > long_microseconds)
    return time_launches(steps, locate, std::max(2, static_cast<int>(60'000 / roughly)), 1);
  return time_launches(steps, locate, std::clamp(static_cast<int>(1500 / roughly), 2, 16), 3);
}

double Stopwatch::time_repeated(std::span<const Step> steps, const Locator& locate, int repeats,
                                int tries) const {
  std::vector<Step> repeated;
  for (int i = 0; i < repeats; ++i) repeated.insert(repeated.end(), steps.begin(), steps.end());
  chain(repeated, target_);
  return time_launches(repeated, locate, 1, tries) / repeats;
}

double Stopwatch::time_launches(std::span<const Step> steps, const Locator& locate, int launches,
                                int tries) const {
  const Device::Graph graph = device_.capture(stream(), [&] {
    for (const Step& step : steps) step.enqueue(locate, stream());
  });
  float best = std::numeric_limits<float>::infinity();
  for (int i = 0; i < tries; ++i) {
    // The first launch keeps the GPU busy while the timed ones are submitted.
    check(driver().cuGraphLaunch(graph.runnable.get(), stream()));
    check(driver().cuEventRecord(start_.get(), stream()));
    for (int launch = 0; launch < launches; ++launch)
      check(driver().cuGraphLaunch(graph.runnable.get(), stream()));
    check(driver().cuEventRecord(stop_.get(), stream()));
    check(driver().cuEventSynchronize(stop_.get()));
    float milliseconds = 0;
    check(driver().cuEventElapsedTime(&milliseconds, start_.get(), stop_.get()));
    best = std::min(best, milliseconds);
  }
  return 1000.0 * best / launches;
}

}  // namespace tfkiln::cuda
