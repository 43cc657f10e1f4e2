#include "cuda/test_bench.h"

#include <algorithm>
#include <limits>
#include <map>
#include <random>

#include "base/text.h"
#include "cuda/schedule.h"

namespace tfkiln::cuda {
namespace {

/// Gives everything that a schedule points to a place in one block of memory, after the arena.
class Places {
 public:
  explicit Places(const Schedule& schedule)
      : schedule_(schedule), bytes_(round_up(schedule.arena_bytes, memory_alignment)) {
    for (const Step& step : schedule.steps) {
      for_each_pointer(step.launch, [&](const Pointer& pointer) {
        if (!schedule.arena_offset(pointer) && offsets_.try_emplace(identity(pointer), bytes_).second) {
          bytes_ += round_up(std::max<std::int64_t>(pointer.bytes, 1), memory_alignment);
        }
      });
    }
  }

  std::int64_t bytes() const { return bytes_; }

  Locator in(void* memory) const {
    return [this, memory](const Pointer& pointer) {
      const auto offset = schedule_.arena_offset(pointer);
      return offset_by(memory, offset ? *offset : offsets_.at(identity(pointer)));
    };
  }

 private:
  using Identity = std::tuple<Pointer::Kind, ir::NodeId, std::string_view>;
  static Identity identity(const Pointer& pointer) {
    return {pointer.kind, pointer.node, pointer.weight ? std::string_view(pointer.weight->key) : ""};
  }

  const Schedule& schedule_;
  std::int64_t bytes_;
  std::map<Identity, std::int64_t> offsets_;
};

}  // namespace

// Small values of both signs, whether read as halves or as floats. Zeros would run faster than real data.
void* TestBench::noise(std::int64_t bytes) {
  if (bytes <= noise_bytes_) return noise_.get();
  std::vector<std::uint16_t> pattern(1 << 16);
  std::minstd_rand random;
  for (std::uint16_t& half : pattern) half = 0x2800 | (random() & 0x87ff);
  std::int64_t filled = 2 * std::ssize(pattern);
  noise_.reset();
  noise_bytes_ = 0;
  const std::int64_t size = round_up(bytes, 64 * filled);
  noise_ = device_.allocate(size);
  noise_bytes_ = size;
  copy_async(noise_.get(), pattern.data(), filled, stopwatch_.stream());
  for (; filled < size; filled *= 2) {
    copy_async(offset_by(noise_.get(), filled), noise_.get(), std::min(filled, size - filled),
               stopwatch_.stream());
  }
  return noise_.get();
}

double TestBench::microseconds(const Pick& pick) {
  try {
    const Schedule schedule(layout_, {&pick, 1}, code_);
    const Places places(schedule);
    return stopwatch_.microseconds(schedule.steps, places.in(noise(places.bytes())));
  } catch (const OutOfMemory&) {
    throw;
  } catch (const DeviceError& error) {
    if (pick.candidate->uses_library()) return std::numeric_limits<double>::infinity();
    fail<DeviceError>("the kernel '{}' for {} failed: {}", pick.candidate->name, pick.task->origin,
                      error.what());
  }
}

double TestBench::microseconds(std::span<const Pick> picks, double roughly) {
  const Schedule schedule(layout_, picks, code_);
  const Places places(schedule);
  return stopwatch_.microseconds(schedule.steps, places.in(noise(places.bytes())), roughly);
}

}  // namespace tfkiln::cuda
