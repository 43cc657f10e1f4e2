#pragma once

#include <functional>
#include <vector>

#include "cuda/driver/device.h"
#include "cuda/launch.h"

namespace tfkiln::cuda {

/// The address of the memory that a pointer names, before its offset.
using Locator = std::function<void*(const Pointer&)>;

/// A launch whose code is loaded. It still takes any addresses.
struct Step {
  Launch launch;
  /// One of these two is set.
  Handle<CUfunction> function;
  LibraryCall library;
  /// Whether it may start before the step ahead of it has finished.
  bool overlaps = false;
  /// For the field of the same name in the kernel's Params.
  bool backwards = false;

  void enqueue(const Locator& locate, CUstream stream) const;
  /// Gives new addresses to the node that enqueue() left in a graph. Only for a kernel.
  void update(const Locator& locate, CUgraphExec graph, CUgraphNode node) const;
};

/// Sets `overlaps` and `backwards` for steps that run in this order.
void chain(std::span<Step> steps, const Target& target);

/// Calls `visitor` with each pointer of the launch, those of its tensor maps included.
template <class MaybeConstLaunch, class Visitor>
void for_each_pointer(MaybeConstLaunch& launch, const Visitor& visitor) {
  for (auto& pointer : launch.pointers) visitor(pointer);
  for (auto& map : launch.maps) visitor(map.base);
}

}  // namespace tfkiln::cuda
