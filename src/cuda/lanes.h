#pragma once

#include <atomic>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <set>
#include <vector>

#include "cuda/staging.h"

namespace tfkiln::cuda {

/// What one run at a time needs, whichever plan it runs: memory, a stream, and the order of its runs.
class Lane {
 public:
  explicit Lane(const Device& device);
  ~Lane() { wait(); }
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;

  /// At least so much memory for activations, or for copies of inputs and outputs. It moves when it grows.
  void* arena(std::size_t bytes) { return reserve(arena_, bytes); }
  void* copies(std::size_t bytes) { return reserve(copies_, bytes); }
  std::size_t arena_bytes() const { return arena_.bytes; }
  void free_memory();

  Staging& staging() { return staging_; }
  CUstream own_stream() const { return own_stream_.get(); }
  /// Whether work on `stream` could start without waiting for another stream.
  bool is_ready_for(std::optional<void*> stream) const;
  /// Puts `stream` behind the lane's last run.
  void join(CUstream stream) const;
  /// Ends a run that was only enqueued.
  void leave_pending(CUstream stream);
  /// Ends a run by waiting for it.
  void finish(CUstream stream);
  /// Waits for the runs so far. Any thread may call it.
  void wait() const { driver().cuEventSynchronize(finished_.get()); }

 private:
  struct Block {
    Memory memory;
    std::atomic<std::size_t> bytes = 0;
  };

  void* reserve(Block& block, std::size_t bytes);

  const Device& device_;
  Block arena_, copies_;
  Staging staging_;
  Handle<CUstream> own_stream_;
  /// Recorded after a run that was only enqueued, on `pending_stream_`.
  Handle<CUevent> finished_;
  std::optional<CUstream> pending_stream_;
};

/// The lanes that all of an engine's plans share: as many as there have been calls in flight. Thread-safe.
class Lanes {
 public:
  class Loan {
   public:
    Loan(Lanes& lanes, std::optional<void*> stream);
    ~Loan();
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;

    Lane& operator*() const { return *lane_; }

   private:
    Lanes& lanes_;
    Lane* lane_;
  };

  explicit Lanes(const Device& device) : device_(device) {}

  /// A plan tells its arena's size when it comes and when it goes, so that memory none needs is given back.
  void enlist(std::size_t arena_bytes);
  void dismiss(std::size_t arena_bytes);
  /// The arenas, counting one for the largest plan before any has run.
  std::size_t memory_bytes() const;

 private:
  std::size_t largest() const { return needs_.empty() ? 0 : *needs_.rbegin(); }

  const Device device_;
  mutable std::mutex mutex_;
  std::list<Lane> all_;
  /// The most recently used comes last.
  std::vector<Lane*> idle_;
  std::multiset<std::size_t> needs_;
};

}  // namespace tfkiln::cuda
