#include "cuda/lanes.h"

#include <algorithm>

namespace tfkiln::cuda {

Lane::Lane(const Device& device)
    : device_(device),
      staging_(device),
      own_stream_(device.make_stream()),
      finished_(device.make_event(false)) {}

void* Lane::reserve(Block& block, std::size_t bytes) {
  if (block.memory && bytes <= block.bytes) return block.memory.get();
  wait();
  // Every plan has to be captured again when the memory moves, so it grows in steps.
  const std::size_t roomy = std::max(bytes, block.bytes + block.bytes / 4);
  block.memory.reset();
  block.bytes = 0;
  block.memory = device_.allocate(roomy);
  block.bytes = roomy;
  return block.memory.get();
}

void Lane::free_memory() {
  wait();
  for (Block* block : {&arena_, &copies_}) {
    block->memory.reset();
    block->bytes = 0;
  }
}

bool Lane::is_ready_for(std::optional<void*> stream) const {
  return !pending_stream_ || (stream && *stream == *pending_stream_) ||
         driver().cuEventQuery(finished_.get()) == CUDA_SUCCESS;
}

void Lane::join(CUstream stream) const {
  if (pending_stream_ && *pending_stream_ != stream)
    check(driver().cuStreamWaitEvent(stream, finished_.get(), 0));
}

void Lane::leave_pending(CUstream stream) {
  check(driver().cuEventRecord(finished_.get(), stream));
  pending_stream_ = stream;
}

void Lane::finish(CUstream stream) {
  check(driver().cuStreamSynchronize(stream));
  pending_stream_.reset();
}

Lanes::Loan::Loan(Lanes& lanes, std::optional<void*> stream) : lanes_(lanes) {
  // Runs enqueued on more streams than this queue behind each other rather than take more memory.
  constexpr std::size_t most_pending = 4;
  const std::scoped_lock lock(lanes.mutex_);
  std::vector<Lane*>& idle = lanes.idle_;
  const auto ready =
      std::find_if(idle.rbegin(), idle.rend(), [&](const Lane* lane) { return lane->is_ready_for(stream); });
  if (ready == idle.rend() && idle.size() < most_pending) {
    idle.reserve(lanes.all_.size() + 1);
    lane_ = &lanes.all_.emplace_back(lanes.device_);
    return;
  }
  lane_ = ready != idle.rend() ? *ready : idle.front();
  std::erase(idle, lane_);
}

Lanes::Loan::~Loan() {
  const std::scoped_lock lock(lanes_.mutex_);
  lanes_.idle_.push_back(lane_);
}

void Lanes::enlist(std::size_t arena_bytes) {
  const std::scoped_lock lock(mutex_);
  needs_.insert(arena_bytes);
}

void Lanes::dismiss(std::size_t arena_bytes) {
  const std::scoped_lock lock(mutex_);
  needs_.erase(needs_.find(arena_bytes));
  for (Lane* lane : idle_) {
    if (lane->arena_bytes() > 4 * largest()) lane->free_memory();
  }
}

std::size_t Lanes::memory_bytes() const {
  const std::scoped_lock lock(mutex_);
  std::size_t bytes = 0;
  for (const Lane& lane : all_) bytes += lane.arena_bytes();
  return std::max(bytes, largest());
}

}  // namespace tfkiln::cuda
