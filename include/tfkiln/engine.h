#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tfkiln/calibration.h"
#include "tfkiln/error.h"
#include "tfkiln/precision.h"
#include "tfkiln/run.h"
#include "tfkiln/tensor.h"

namespace tfkiln {

/// "0.1.0".
TFKILN_API std::string_view version();
/// "fp16".
TFKILN_API std::string_view to_string(Precision precision);
/// Throws an InputError that lists the choices.
TFKILN_API Precision parse_precision(std::string_view name);

using Arrays = Named<Array>;

/// The sizes that one axis of an input takes: `8`, or `{1, 64}` with both ends included.
struct Extent {
  std::int64_t low, high;

  Extent(std::int64_t exact) : Extent(exact, exact) {}
  Extent(std::int64_t low, std::int64_t high) : low(low), high(high) {}
};
using Shapes = Named<std::vector<Extent>>;

/// How samples become *profiles*: the sets of input shapes that an engine is built for.
enum class ProfileStrategy : std::uint8_t {
  optimal,                         ///< Each sample's own shapes.
  range,                           ///< From the least to the greatest sample, in each axis.
  range_and_optimal,               ///< Both of those.
  implicit_batch_mode_compatible,  ///< Each sample's shapes, with any batch from 1 up to its own.
};

/// "Optimal", "Range", "Range+Optimal" or "ImplicitBatchModeCompatible".
TFKILN_API std::string_view to_string(ProfileStrategy strategy);
/// Takes those names in any case. Throws an InputError that lists the choices.
TFKILN_API ProfileStrategy parse_profile_strategy(std::string_view name);

/// What an engine has done since it was built or loaded.
struct Counters {
  /// One for each set of input shapes that had no plan, ahead of time or on a call.
  std::size_t plans_built = 0;
  /// GPU kernels compiled from source.
  std::size_t kernels_compiled = 0;
  /// Profiles that calls have added.
  std::size_t profiles_added = 0;
};

/// An input or output, as far as it is known.
struct TensorSpec {
  std::string key;
  std::optional<DType> dtype;
  /// Nothing if even the rank is unknown; an unknown extent is -1.
  std::optional<Shape> shape;

  /// Whether the dtype and every extent are known.
  TFKILN_API bool is_exact() const;
};

/// The spec that `key` names, spelt as the keys of Named may be; null if there is none.
TFKILN_API const TensorSpec* find_spec(std::span<const TensorSpec> specs, std::string_view key);

/// Called from the thread that compiles, during a build and whenever a new shape is planned.
using Progress = std::function<void(std::string_view phase, std::size_t done, std::size_t total)>;

struct BuildOptions {
  /// "cpu", "cuda", "cuda:N", "auto" (the first GPU where it works, else the CPU), or "reference": slow,
  /// plain loops to check the others against.
  std::string device = "auto";
  Precision precision = Precision::fp32;
  /// By default "serving_default", or else the only signature.
  std::string signature;
  /// By default those of the only meta graph, or else {"serve"}.
  std::vector<std::string> tags;
  /// By default the signature's outputs, or the tensors of a GraphDef that nothing reads.
  std::vector<std::string> fetch;
  /// Tensors of a GraphDef to feed, besides its placeholders and those named in `inputs` and `shape`.
  std::vector<std::string> feed;
  /// CPU threads; 0 for all that the process may use.
  int threads = 0;
  /// Samples and shapes to make profiles of and plan for now, as by Engine::add_profiles and Engine::prepare.
  /// Given neither, the first call's shapes make the profile.
  std::vector<Tensors> inputs;
  Shapes shape;
  /// Given neither, whether to call Engine::prepare() now.
  bool plan_ahead = true;
  Progress progress;
  /// For Precision::int8 and Precision::fp8.
  CalibrationOptions calibration;
  /// It runs at every precision but FP32, if there are `inputs` or calibration batches.
  GuardOptions guard;

  ProfileStrategy profile_strategy = ProfileStrategy::optimal;
  /// Whatever the strategy, a sample serves each batch from 1 up to its own, and so does a call that lies
  /// outside every profile: it adds one.
  bool implicit_batch = false;
  /// Whether a call outside every profile is planned for. If not, it is an InputError.
  bool build_at_runtime = true;
  /// How many sets of input shapes keep their plans, and how many of the profiles that calls add are kept.
  /// The least recently used goes first.
  std::size_t cached_plans = 32, cached_profiles = 32;
  /// The most scratch memory that one GPU kernel may use; 0 for no limit.
  std::size_t workspace_bytes = 0;
};

struct LoadOptions {
  /// As in BuildOptions. On another kind of device than it was saved from, an engine is planned anew.
  std::string device = "auto";
  /// By default the one it was built with.
  std::optional<Precision> precision;
  /// An engine's are fixed. If these are given, one that was built for others is an InputError.
  std::string signature;
  std::vector<std::string> tags, fetch;
  int threads = 0;
  /// Whether the saved shapes are made ready now or on first use.
  bool plan_ahead = true;
  Progress progress;

  /// As in BuildOptions; by default what the engine was built with.
  std::optional<bool> build_at_runtime;
  std::optional<std::size_t> cached_plans, cached_profiles, workspace_bytes;

  /// As in BuildOptions, and read only if `precision` is not the one that the engine was built with.
  std::vector<Tensors> inputs;
  CalibrationOptions calibration;
  GuardOptions guard;
};

namespace engine {
struct Embedding;
}

/// A compiled model, which needs none of the files that it came from. Any number of threads may use it at
/// once, and copies are handles to the same engine.
class TFKILN_API Engine {
 public:
  /// `model` is a SavedModel folder or a GraphDef file, binary or text.
  static Engine build(const std::string& model, const BuildOptions& options = {});
  static Engine load(const std::string& path, const LoadOptions& options = {});
  /// Whether `path` is a file that starts as an engine file does.
  static bool is_saved_at(const std::string& path);

  /// Replaces `path` atomically. Variables that serving writes are saved with their initial values.
  void save(const std::string& path) const;
  /// What `save` writes, as a uint8 vector, and the engine that such bytes hold. The bytes are copied.
  Tensor to_bytes() const;
  static Engine from_bytes(std::string_view bytes, const LoadOptions& options = {});
  /// The `device` and `threads` that it was asked for, to open it with in another process.
  LoadOptions load_options() const;

  /// Host inputs of another float type are converted, as are integers that fit the model's integer type.
  Tensors run(const Tensors& inputs) const;
  /// Gives every output. Those in `outputs` are written in place, and must have the result's dtype and shape.
  Arrays run(const Arrays& inputs, const RunOptions& options, const Arrays& outputs = {}) const;

  /// Adds the profiles that the engine's strategy makes of the samples, and compiles all that they need. The
  /// model's state does not change.
  void add_profiles(std::span<const Tensors> samples) const;
  /// The same for one sample.
  void prepare(const Tensors& sample) const;
  /// Adds the profile, compiles for all of it up to the first size or branch that depends on data, and checks
  /// that the rest can run. Inputs whose shapes the model fixes may be left out.
  void prepare(const Shapes& shapes) const;
  /// Compiles for the model's own shapes if it fixes them all, and otherwise only checks that it can run.
  void prepare() const;
  /// Times each kernel. The model's state does not change.
  std::vector<KernelProfile> profile(const Tensors& inputs) const;

  /// "cpu (2 threads)" or "cuda:0 (NVIDIA H100 80GB HBM3)".
  std::string device() const;
  /// The CUDA ordinal; nothing on the CPU.
  std::optional<int> gpu() const;
  Precision precision() const;
  /// Each layer's precision, for the shapes that were planned last.
  PrecisionReport precision_report() const;
  /// Runs `inputs` at the engine's precision and in FP32, and compares them after each layer.
  std::vector<LayerError> layer_errors(const Tensors& inputs) const;
  /// Writes an 8-bit engine's ranges, for CalibrationOptions::file.
  void save_calibration(const std::string& path, CalibrationFormat format = CalibrationFormat::tfkiln) const;
  /// Empty for a GraphDef.
  const std::string& signature() const;
  const std::vector<TensorSpec>& inputs() const;
  const std::vector<TensorSpec>& outputs() const;
  /// The sets of inputs that were planned or saved, latest first.
  std::vector<std::vector<TensorSpec>> planned_inputs() const;
  /// The profiles, each with every input.
  std::vector<Shapes> profiles() const;
  /// Whether the shapes of these inputs lie inside a profile. Their elements are not read.
  bool in_profile(const Arrays& inputs) const;
  Counters counters() const;
  /// Whether there is a proof that each row of each output depends on that row of the inputs alone, at every
  /// batch size, so that calls can be merged. Only the sample's dtypes and its extents after the first count.
  bool has_independent_rows(const Tensors& sample) const;
  /// Device memory held for weights, activations and scratch.
  std::size_t memory_bytes() const;

  /// Copies to the engine's GPU after the work on `stream`, and waits.
  Array to_device(const Tensor& tensor, void* stream = nullptr) const;
  /// Synchronizes `stream`, and copies.
  Tensor to_host(const Array& array, void* stream = nullptr) const;
  /// Waits for the work on `stream`, and throws what enqueued runs have failed with.
  void synchronize(void* stream = nullptr) const;

 private:
  friend struct engine::Embedding;
  struct State;
  explicit Engine(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace tfkiln
