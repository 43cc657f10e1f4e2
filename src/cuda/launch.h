#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/arithmetic.h"
#include "ir/graph.h"

// Work for the GPU, described without one: memory is named rather than addressed, and kernels are source.

namespace tfkiln::cuda {

/// Every buffer, weight and piece of scratch starts at a multiple of this.
constexpr std::int64_t memory_alignment = 256;

/// A constant in the layout that a kernel wants. Those with equal keys are equal, and are uploaded once.
struct Weight {
  std::string key;
  std::function<Tensor()> make;
};

struct Pointer {
  enum class Kind : std::uint8_t {
    buffer,   ///< The value of `node`.
    weight,   ///< `weight`.
    scratch,  ///< The candidate's own temporary memory.
    fault,    ///< A byte that the Gather `node` sets when an index is out of range.
  };

  Kind kind = Kind::buffer;
  ir::NodeId node = -1;
  std::shared_ptr<const Weight> weight;
  /// The size of the buffer, the weight, or the piece of scratch.
  std::int64_t bytes = 0;
  std::int64_t offset = 0;
};

/// How Hopper's copy engine sees a tensor: in boxes of `box_bytes` along the last axis by `box_rows`.
struct TensorMap {
  Pointer base;
  /// [rows, columns], [matrices, rows, columns], or with a window [images, height, width, channels].
  Shape shape;
  /// Elements from one row or pixel to the next. The axes above that are dense.
  std::int64_t pitch = 0;
  std::int64_t box_rows = 0;
  std::int64_t element_bytes = 2, box_bytes = 128;
  /// Makes the box's rows run through a convolution's output pixels.
  std::optional<ir::Window> window;
};

/// Enqueues a call to one of NVIDIA's libraries, given the addresses of a launch's pointers.
using LibraryCall = std::function<void(std::span<void* const> addresses, void* stream)>;

struct Launch {
  /// CUDA C++ that defines `kernel`; for a library call, a description that identifies it.
  std::string source;
  std::int64_t blocks = 1;
  int threads = 0;
  int shared_bytes = 0;
  std::vector<Pointer> pointers;
  std::vector<TensorMap> maps;
  /// The values of the source's `Size`s.
  std::vector<std::uint32_t> sizes;
  /// Those of them that bear on its time, as text.
  std::string extents;
  /// Set for a library call. Throws DeviceError if the library is missing or declines.
  std::function<LibraryCall()> open_library;
};

/// Names a candidate whatever the sizes: those with equal recipes take about the same time for their
/// `cycles`.
struct Recipe {
  std::string problem;
  /// The settings of its tiling.
  Shape knobs;
};

/// One way to do a task.
struct Candidate {
  std::string name;
  std::vector<Launch> launches;
  std::int64_t scratch_bytes = 0;
  /// A rough estimate.
  double cycles = 0;
  /// These two matter only for a range of shapes. A general candidate's kernels serve every size.
  Recipe recipe;
  bool is_general = true;

  bool uses_library() const {
    return std::ranges::any_of(launches, [](const Launch& launch) { return bool(launch.open_library); });
  }

  Pointer reserve(std::int64_t bytes) {
    const Pointer piece{.kind = Pointer::Kind::scratch, .bytes = bytes, .offset = scratch_bytes};
    scratch_bytes += round_up(bytes, memory_alignment);
    return piece;
  }
};

using Candidates = std::vector<Candidate>;

/// One fused group, or a chain of them whose intermediates stay on the chip.
struct Task {
  /// Ascending positions in FusedGraph::groups. The task runs in the place of the last.
  std::vector<int> groups;
  /// The likeliest to be fastest comes first.
  Candidates candidates;
  /// The other tasks do every group exactly once; this one replaces some of them if it is faster.
  bool optional = false;
  std::string origin;
  /// The least that any candidate has to compute and to move.
  double flops = 0, bytes = 0;
};

/// A task, and how to do it.
struct Pick {
  const Task* task = nullptr;
  const Candidate* candidate = nullptr;

  bool operator==(const Pick&) const = default;
};

}  // namespace tfkiln::cuda
