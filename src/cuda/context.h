#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cuda/faults.h"
#include "cuda/schedule.h"
#include "cuda/weight_store.h"

namespace tfkiln::cuda {

/// What one run at a time needs of its own: an arena, and a CUDA graph whose kernels point into it.
///
/// Kernels use the caller's device buffers in place. When those move, only the graph's nodes that touch them
/// are updated. Host buffers, and device buffers too oddly aligned for vector accesses, are copied.
class Context {
 public:
  Context(const Device& device, const Schedule& schedule, const WeightStore::Weights& weights,
          StreamFaults& stream_faults);
  /// Waits for the last run.
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  void run(const plan::Call& call);
  std::vector<KernelProfile> profile(const plan::Call& call);

  /// Whether work on `stream` could start without waiting for another stream.
  bool is_ready_for(std::optional<void*> stream) const;

 private:
  /// The node of a step that touches a port.
  struct Movable {
    const Step* step;
    CUgraphNode node;
  };

  void* address(const plan::Binding& binding, std::size_t port);
  Locator locator() const;
  void capture();
  /// Waits for the enqueued run, if there is one, and leaves its faults with its stream.
  void settle();
  void enqueue(const plan::Call& call, CUstream stream);

  const Device& device_;
  const Schedule& schedule_;
  const WeightStore::Weights& weights_;
  Memory arena_;
  StreamFaults& stream_faults_;
  std::optional<Faults> faults_;
  Handle<CUstream> own_stream_;
  /// Recorded after a run that was only enqueued, on `pending_stream_`.
  Handle<CUevent> finished_;
  std::optional<CUstream> pending_stream_;
  /// By port: where the graph points, and memory for copies, made when first needed.
  std::vector<void*> addresses_;
  std::vector<Memory> copies_;
  Device::Graph graph_;
  std::vector<Movable> movables_;
};

}  // namespace tfkiln::cuda
