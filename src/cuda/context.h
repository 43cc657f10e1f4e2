#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cuda/faults.h"
#include "cuda/lanes.h"
#include "cuda/schedule.h"
#include "cuda/weight_store.h"

namespace tfkiln::cuda {

/// A schedule on one lane: a CUDA graph whose kernels point into the lane's arena.
///
/// Kernels use the caller's device buffers in place. When those move, only the graph's nodes that touch them
/// are updated. Host buffers, and device buffers too oddly aligned for vector accesses, are copied.
class Context {
 public:
  Context(const Device& device, Lane& lane, const Schedule& schedule, const WeightStore::Weights& weights,
          StreamFaults& stream_faults);
  /// Waits for the last run.
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  void run(const plan::Call& call);
  std::vector<KernelProfile> profile(const plan::Call& call);

 private:
  /// The node of a step that touches a port.
  struct Movable {
    const Step* step;
    CUgraphNode node;
  };

  /// Sets `addresses_`, and says whether any has changed.
  bool bind(const plan::Call& call);
  Locator locator() const;
  void capture();
  /// Waits for the enqueued run, if there is one, and leaves its faults with its stream.
  void settle();
  void enqueue(const plan::Call& call, CUstream stream);

  const Device& device_;
  Lane& lane_;
  const Schedule& schedule_;
  const WeightStore::Weights& weights_;
  StreamFaults& stream_faults_;
  std::optional<Faults> faults_;
  /// Set after a run that was only enqueued.
  std::optional<CUstream> pending_stream_;
  /// Where the graph points: the arena, and each port.
  void* arena_ = nullptr;
  std::vector<void*> addresses_;
  Device::Graph graph_;
  std::vector<Movable> movables_;
};

}  // namespace tfkiln::cuda
