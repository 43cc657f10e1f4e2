#pragma once

#include <cstddef>
#include <cstdint>

namespace tfkiln::cpu {

/// The cores that the process may use, by its affinity mask and its control group's quota.
int available_threads();

/// What a thread keeps from one task of a parallel loop to its next.
struct Worker {
  std::byte* scratch = nullptr;
  /// The task that this thread ran last, whose leftovers are still in `scratch`; -1 at first.
  std::int64_t previous_task = -1;
};

struct ParallelLoop {
  int threads = 1;
  std::int64_t tasks = 0;
  /// Thread t gets `scratch + t * scratch_bytes`.
  std::byte* scratch = nullptr;
  std::size_t scratch_bytes = 0;
  void (*run)(const void* body, std::int64_t task, const Worker& worker) = nullptr;
  const void* body = nullptr;
};

/// Runs each task once, on the calling thread and the process's pool. A thread starts on a contiguous share
/// of its own, so that consecutive kernels find their data in the same core's cache, and then helps the
/// others. The caller never waits for a thread that has not started, and works alone while another caller has
/// the pool. Tasks must not throw.
void run_parallel(const ParallelLoop& loop);

}  // namespace tfkiln::cpu
