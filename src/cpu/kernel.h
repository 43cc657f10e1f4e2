#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "cpu/block.h"
#include "cpu/threads.h"

namespace tfkiln::cpu {

/// Names a buffer of a run: a node of the fused graph, or a kernel's temporary.
using Slot = std::int32_t;

/// The memory of one run.
struct Frame {
  void* const* buffers = nullptr;
  std::byte* scratch = nullptr;
  /// For each thread.
  std::size_t scratch_bytes = 0;
  /// Set to the message of a Gather whose index is out of range.
  std::atomic<const std::string*>* error = nullptr;

  template <class T = std::byte>
  T* get(Slot slot) const {
    return static_cast<T*>(buffers[slot]);
  }

  /// The frame for a loop on one thread inside a task, whose own scratch starts at `memory`.
  Frame within(std::byte* memory) const { return {buffers, memory, 0, error}; }

  /// Calls `body(task, worker)` for each task.
  template <class Body>
  void parallel(int threads, Index tasks, const Body& body) const {
    if (threads == 1 || tasks == 1) {
      for (Index task = 0; task < tasks; ++task) body(task, Worker{scratch, task - 1});
      return;
    }
    const auto run = [](const void* erased, Index task, const Worker& worker) {
      (*static_cast<const Body*>(erased))(task, worker);
    };
    run_parallel({threads, tasks, scratch, scratch_bytes, run, &body});
  }
};

/// A compiled group. It is immutable, and allocates no buffers as it runs.
struct Kernel {
  std::string name;
  std::function<void(const Frame&)> run;
  /// Where present: computes `count` elements of the output from `first`, on the calling thread. They are
  /// whole rows of an image.
  std::function<void(const Frame&, Index first, Index count)> run_part;
};

/// A kernel whose work comes in `units` equal runs of the output, from `compute(frame, threads, first,
/// count)`.
template <class Compute>
Kernel divisible_kernel(std::string name, int threads, Index units, Index unit_size, Compute compute) {
  const auto shared = std::make_shared<const Compute>(std::move(compute));
  return {std::move(name), [=](const Frame& frame) { (*shared)(frame, threads, 0, units); },
          [=](const Frame& frame, Index first, Index count) {
            (*shared)(frame, 1, first / unit_size, count / unit_size);
          }};
}

}  // namespace tfkiln::cpu
