#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "tfkiln/precision.h"
#include "tfkiln/run.h"

// What an engine needs from a device.

namespace tfkiln::plan {

/// The dense elements of one input or output, in the graph's dtype and shape.
struct Binding {
  void* data = nullptr;
  bool on_device = false;
};

struct Call {
  std::span<const Binding> inputs, outputs;
  /// A CUDA stream of the caller's. With one, and every binding on the device, the work is only enqueued
  /// there; otherwise the call returns when the outputs are complete.
  std::optional<void*> stream;
};

using tfkiln::KernelProfile;

/// A graph compiled for one device. Any number of threads may run it at once.
class Executable {
 public:
  virtual ~Executable() = default;

  virtual void run(const Call& call) const = 0;
  /// Runs repeatedly and times each kernel.
  virtual std::vector<KernelProfile> profile(const Call& call) const = 0;
  /// Device memory held for weights, activations and scratch.
  virtual std::size_t memory_bytes() const = 0;
};

/// Kernel choices and compiled code, which an engine file keeps so that loading compiles and tunes nothing.
/// Keys are self-describing: entries made for another device or release are simply never looked up.
using Records = std::map<std::string, std::string>;

struct BackendOptions {
  Precision precision = Precision::fp32;
  /// CPU threads; 0 for all that the process may use.
  int threads = 0;
  Records records;
  /// The most scratch memory that one kernel may use; 0 for no limit.
  std::size_t workspace_bytes = 0;
  /// Called during a long compile, from the compiling thread.
  std::function<void(std::string_view phase, std::size_t done, std::size_t total)> progress;
  /// The origins of the Dots, Convs and Attentions that a reduced precision leaves in FP32, with the values
  /// that they read and write.
  std::set<std::string> fp32_layers;
};

/// Samples of a range of input shapes, for which a backend makes kernels that serve the whole range.
struct Range {
  /// The first `tuned` samples are spread over the range, corners included. The rest, up to `count`, probe
  /// for odd sizes.
  std::size_t tuned = 0, count = 0;
  /// The simplified graph of the model's first stage at one sample. Callable from several threads.
  std::function<ir::Graph(std::size_t)> graph_at;
};

enum class Fit : std::uint8_t {
  /// Kernels made and tuned for these very sizes.
  exact,
  /// The kernels that cover() or earlier ranged compiles made, with no tuning. Compiles only what none fits.
  ranged,
};

/// Thread-safe. Executables may outlive it, and share the weights that they have in common.
class Backend {
 public:
  virtual ~Backend() = default;

  /// "cpu (2 threads)" or "cuda:0 (NVIDIA H100 80GB HBM3)".
  virtual std::string name() const = 0;
  /// Takes a simplified graph.
  virtual std::unique_ptr<Executable> compile(ir::Graph graph, Fit fit = Fit::exact) = 0;
  /// Tunes for the tuned samples, and makes sure that kernels exist for all. What it learns goes into
  /// records(), with which a later call only loads the kernels and weights.
  virtual void cover(const Range& /*range*/) {}
  /// False where cover() does nothing, so that no sample is lowered for it.
  virtual bool wants_cover() const { return false; }
  /// How many kernels have been compiled from source, as opposed to found in the records.
  virtual std::size_t kernels_compiled() const { return 0; }
  /// Device memory that the executables share, and do not count as their own.
  virtual std::size_t memory_bytes() const { return 0; }
  /// Whether this Dot or Conv would be faster here with 8-bit operands.
  virtual bool gains_from_8_bits(const ir::Graph& /*graph*/, ir::NodeId /*product*/) const { return true; }
  /// The records that the graphs compiled so far have used.
  virtual Records records() const { return {}; }

  /// The CUDA ordinal, for a backend with memory of its own.
  virtual std::optional<int> gpu() const { return std::nullopt; }
  /// Memory for bindings that are `on_device`. It is allocated and, when the last owner lets go, freed in the
  /// order of `stream`. Only for a backend with a gpu().
  virtual std::shared_ptr<void> allocate(std::size_t bytes, void* stream);
  /// Copies between host and device memory, either way, after the work on `stream`, and waits.
  virtual void copy(Binding to, Binding from, std::size_t bytes, void* stream);
  /// Waits for the work on `stream`, and throws what enqueued runs have failed with.
  virtual void synchronize(void* /*stream*/) {}
};

}  // namespace tfkiln::plan
