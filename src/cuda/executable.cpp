#include "cuda/executable.h"

#include <map>
#include <mutex>

#include "cuda/context.h"

namespace tfkiln::cuda {
namespace {

/// A schedule, and its context on each lane that it has run on.
class Executable final : public plan::Executable {
 public:
  Executable(std::shared_ptr<Commons> commons, Schedule schedule)
      : commons_(std::move(commons)),
        schedule_(std::move(schedule)),
        weights_(commons_->weights.provide(commons_->device, weights_of(schedule_.steps))) {
    // How a weight is made refers to a web of small objects, and many plans' worth would fragment the heap.
    for (Step& step : schedule_.steps) {
      for_each_pointer(step.launch, [](Pointer& pointer) {
        if (pointer.weight) pointer.weight = std::make_shared<Weight>(pointer.weight->key);
      });
    }
    commons_->lanes.enlist(schedule_.arena_bytes);
  }
  ~Executable() override { commons_->lanes.dismiss(schedule_.arena_bytes); }
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;

  void run(const plan::Call& call) const override {
    const ActiveDevice active(commons_->device);
    const Lanes::Loan lane(commons_->lanes, call.stream);
    context_on(*lane).run(call);
  }

  std::vector<KernelProfile> profile(const plan::Call& call) const override {
    const ActiveDevice active(commons_->device);
    const Lanes::Loan lane(commons_->lanes, call.stream);
    return context_on(*lane).profile(call);
  }

  /// All of it is shared.
  std::size_t memory_bytes() const override { return 0; }

 private:
  static std::vector<Pointer> weights_of(std::span<const Step> steps) {
    std::vector<Pointer> weights;
    for (const Step& step : steps) {
      for_each_pointer(step.launch, [&](const Pointer& pointer) {
        if (pointer.weight) weights.push_back(pointer);
      });
    }
    return weights;
  }

  Context& context_on(Lane& lane) const {
    const std::scoped_lock lock(mutex_);
    return contexts_.try_emplace(&lane, commons_->device, lane, schedule_, weights_, commons_->stream_faults)
        .first->second;
  }

  const std::shared_ptr<Commons> commons_;
  Schedule schedule_;
  const WeightStore::Weights weights_;
  mutable std::mutex mutex_;
  mutable std::map<const Lane*, Context> contexts_;
};

}  // namespace

std::unique_ptr<plan::Executable> make_executable(std::shared_ptr<Commons> commons, Schedule schedule) {
  return std::make_unique<Executable>(std::move(commons), std::move(schedule));
}

}  // namespace tfkiln::cuda
