#include "cuda/executable.h"

#include <algorithm>
#include <list>
#include <mutex>

#include "cuda/context.h"

namespace tfkiln::cuda {
namespace {

/// A schedule, and a pool of contexts that grows to the number of calls in flight.
class Executable final : public plan::Executable {
 public:
  Executable(const Device& device, Schedule schedule, WeightStore& store,
             std::shared_ptr<StreamFaults> stream_faults)
      : device_(device),
        schedule_(std::move(schedule)),
        weights_(store.provide(device, schedule_.steps)),
        stream_faults_(std::move(stream_faults)) {}

  void run(const plan::Call& call) const override { Loan(*this, call)->run(call); }

  std::vector<KernelProfile> profile(const plan::Call& call) const override {
    return Loan(*this, call)->profile(call);
  }

  std::size_t memory_bytes() const override {
    const std::scoped_lock lock(mutex_);
    return schedule_.weight_bytes + std::max<std::size_t>(contexts_, 1) * schedule_.arena_bytes;
  }

 private:
  class Loan {
   public:
    Loan(const Executable& owner, const plan::Call& call) : owner_(owner), active_(owner.device_) {
      // Runs enqueued on more streams than this queue behind each other rather than take more memory.
      constexpr std::size_t most_pending = 4;
      {
        const std::scoped_lock lock(owner.mutex_);
        std::list<Context>& idle = owner.idle_;
        auto found = std::ranges::find_if(
            idle, [&](const Context& context) { return context.is_ready_for(call.stream); });
        if (found == idle.end() && idle.size() >= most_pending) --found;
        if (found != idle.end()) held_.splice(held_.end(), idle, found);
      }
      if (!held_.empty()) return;
      held_.emplace_back(owner.device_, owner.schedule_, owner.weights_, *owner.stream_faults_);
      const std::scoped_lock lock(owner.mutex_);
      ++owner.contexts_;
    }
    ~Loan() {
      const std::scoped_lock lock(owner_.mutex_);
      owner_.idle_.splice(owner_.idle_.begin(), held_);
    }
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;

    Context* operator->() { return &held_.front(); }

   private:
    const Executable& owner_;
    ActiveDevice active_;
    std::list<Context> held_;
  };

  const Device device_;
  const Schedule schedule_;
  const WeightStore::Weights weights_;
  const std::shared_ptr<StreamFaults> stream_faults_;
  mutable std::mutex mutex_;
  /// The most recently used comes first.
  mutable std::list<Context> idle_;
  mutable std::size_t contexts_ = 0;
};

}  // namespace

std::unique_ptr<plan::Executable> make_executable(const Device& device, Schedule schedule, WeightStore& store,
                                                  std::shared_ptr<StreamFaults> stream_faults) {
  return std::make_unique<Executable>(device, std::move(schedule), store, std::move(stream_faults));
}

}  // namespace tfkiln::cuda
