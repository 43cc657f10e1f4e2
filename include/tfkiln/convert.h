#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tfkiln/engine.h"

// Turning a TensorFlow model into one whose heavy parts are engine nodes, with the rest left to TensorFlow.
//
//   tfkiln::convert_and_build("saved_model", {.inputs = {{{"images", images}}}}).save("converted");

namespace tfkiln {

class ConvertedModel;

struct ConvertOptions {
  /// As in BuildOptions. The engine nodes use these too, wherever the model is served.
  std::string device = "auto";
  Precision precision = Precision::fp32;
  /// What to convert, as in BuildOptions. Only a GraphDef, or a SavedModel with no signature, takes `fetch`
  /// and `feed`.
  std::string signature;
  std::vector<std::string> tags, fetch, feed;
  int threads = 0;
  /// Samples and shapes to build the engines for. Given neither, each node's first call makes its profile.
  std::vector<Tensors> inputs;
  Shapes shape;
  Progress progress;

  /// The most scratch memory that one GPU kernel may use; 0 for no limit.
  std::size_t workspace_bytes = 0;
  /// The fewest ops that an engine node may replace. With -1 there is none, and calls are only inlined.
  int minimum_segment_size = 3;
  /// Ops that stay in TensorFlow, besides those in the environment's TF_TRT_OP_DENYLIST.
  std::vector<std::string> deny;
  /// With implicit batch, how many of the engines that calls have built a node keeps. The least recently used
  /// goes first.
  std::size_t cached_engines = 1;
  /// Whether a node serves the shapes of its profiles and leaves others to TensorFlow. If not, the batch is
  /// implicit: an engine serves each batch up to its own, and a call that none serves builds another.
  bool dynamic_shape = true;
  ProfileStrategy profile_strategy = ProfileStrategy::range;
  /// Whether a call may build an engine.
  bool build_at_runtime = true;
  /// Whether the engines are built now and stored with the model.
  bool static_engine = true;
  /// Whether a call that no engine serves runs in TensorFlow. If not, it fails.
  bool fallback = true;

  /// In 8 bits, whether data may give ranges. If not, only the model's own quantisation nodes,
  /// CalibrationOptions::file and CalibrationOptions::ranges do.
  bool use_calibration = true;
  /// A file is that of the first engine node; each further node's has ".1", ".2" and so on after its name.
  CalibrationOptions calibration;
  /// Gives the calibration batches anew for each engine node. CalibrationOptions::batches can be read only
  /// once, so where there are several nodes, all of them would be held in memory.
  std::function<BatchStream()> open_batches;
  GuardOptions guard;

  /// Where the model will be saved, if that is known. A path that ConvertedModel::save would refuse is then
  /// refused before any engine is built.
  std::string destination;

  /// Runs `sample` through `model` in a TensorFlow that has loaded the engine op into this process. It shows
  /// what reaches the engine nodes behind an op that tfkiln lacks, which otherwise get no samples.
  std::function<void(const ConvertedModel& model, const Tensors& sample)> run_in_tensorflow;
};

/// A node that stays in TensorFlow.
struct Cut {
  std::string name, op, reason;
};

/// An engine node, or what TensorFlow runs before, between or after engine nodes.
struct Segment {
  std::string name;
  bool is_engine = false;
  /// How many nodes of each op it has, without those that only pass values on.
  std::map<std::string, std::size_t> ops;
  std::size_t op_count = 0;
  /// The names of the first and the last of those nodes.
  std::string first, last;
  /// The positions of the earlier segments that it waits for.
  std::vector<std::size_t> sources;

  /// For an engine node: the tensors that it takes and gives, by their names in the original.
  std::vector<TensorSpec> inputs, outputs;
  /// Of the stored engine.
  std::vector<Shapes> profiles;
  /// Why it was not built as the options ask; empty if it was.
  std::string note;

  /// For TensorFlow's segments.
  std::vector<Cut> cuts;
};

struct ConversionReport {
  /// In an order in which they can run.
  std::vector<Segment> segments;
  /// A constant that several segments read counts once.
  std::size_t converted_ops = 0, total_ops = 0;

  double share() const {
    return total_ops == 0 ? 0 : static_cast<double>(converted_ops) / static_cast<double>(total_ops);
  }
};

/// A GraphDef in memory, binary or text, and the values of its variables by their nodes' names. The converted
/// graph holds them as constants.
struct GraphInMemory {
  std::string graph_def;
  Tensors variables;
};

/// A SavedModel's files must stay in place until it is saved. Copies are handles to the same model.
class TFKILN_API ConvertedModel {
 public:
  /// Builds the engines for these samples instead, and stores them. Calibrated ranges stay as they are.
  void build(std::span<const Tensors> samples);
  /// Another model, whose engines are left to be built by their first calls. Ranges and the guard's choices
  /// stay.
  ConvertedModel without_engines() const;

  /// Writes a SavedModel's folder, or a GraphDef's file, as text if its name ends in ".pbtxt". A failure or a
  /// kill leaves what was there whole. It will not replace the original.
  void save(const std::string& path) const;
  /// The converted GraphDef, in binary. A SavedModel's needs its checkpoint and its init op.
  std::string graph_def() const;
  bool is_saved_model() const;
  ConversionReport report() const;

  struct State;
  explicit ConvertedModel(std::shared_ptr<State> state) : state_(std::move(state)) {}

 private:
  std::shared_ptr<State> state_;
};

/// `model` is a SavedModel folder or a GraphDef file. Feeds and fetches keep their names, and a SavedModel
/// its other signatures, its variables, its tables and its assets.
TFKILN_API ConvertedModel convert_and_build(const std::string& model, const ConvertOptions& options = {});
TFKILN_API ConvertedModel convert_and_build(const GraphInMemory& model, const ConvertOptions& options = {});

/// The segments that convert_and_build would make, found with no device.
TFKILN_API ConversionReport plan_conversion(const std::string& model, const ConvertOptions& options = {});

/// What the engine nodes of one name have done in this process.
struct EngineNodeCounters {
  std::uint64_t engine_calls = 0;
  /// Calls that ran in TensorFlow, or failed because that is switched off.
  std::uint64_t fallback_calls = 0;
  /// Engines that calls have built.
  std::uint64_t engines_built = 0;
};

/// By node name; only nodes that have been called since the last reset.
TFKILN_API std::map<std::string, EngineNodeCounters> engine_node_counters();
TFKILN_API void reset_engine_node_counters();

/// The path of the library that registers TfkilnEngineOp, for TF_LoadLibrary or tf.load_op_library.
TFKILN_API std::string tensorflow_op_library();

}  // namespace tfkiln
