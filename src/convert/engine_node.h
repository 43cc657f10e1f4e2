#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "convert/node_format.h"
#include "tfkiln/engine.h"

// What TfkilnEngineOp does, apart from talking to TensorFlow.

namespace tfkiln::engine {
struct EngineFile;
}

namespace tfkiln::convert {

/// Thrown in place of leaving a call to TensorFlow, where that is switched off.
struct TFKILN_API FallbackRefused : Error {
  using Error::Error;
};

/// One instance of an engine node. Any number of threads may run it, and they wait for each other only while
/// an engine is built.
class TFKILN_API EngineNode {
 public:
  using Log = std::function<void(const std::string& message)>;
  using Weights = std::function<std::vector<Tensor>()>;

  /// From a serialized NodeDef. `log` gets the first fallback of each kind, with its reason.
  EngineNode(std::string_view node_def, Log log);
  EngineNode(const EngineNode&) = delete;
  EngineNode& operator=(const EngineNode&) = delete;
  ~EngineNode();

  const NodeSpec& spec() const;
  /// Of the inputs and then the weights.
  std::span<const DType> dtypes() const;

  /// Nothing if TensorFlow must run the subgraph. `weights` is called once, by the first run.
  std::optional<std::vector<Tensor>> run(std::span<const Tensor> inputs, const Weights& weights) const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

/// While it lives, the engine nodes of this process that have the spec's subgraph hand it their inputs, and
/// leave every call to TensorFlow without counting it.
class Observer {
 public:
  explicit Observer(const NodeSpec& spec);
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  ~Observer();

  /// Those of the latest call, if there was one.
  std::optional<std::vector<Tensor>> inputs() const;

 private:
  friend class EngineNode;
  /// Returns whether the subgraph is observed.
  static bool report(std::size_t graph_hash, std::span<const Tensor> inputs);

  std::size_t graph_hash_;
  std::optional<std::vector<Tensor>> inputs_;
};

/// NodeSpec::engine or NodeSpec::calibration.
engine::EngineFile parse_stored(const std::string& bytes, const NodeSpec& spec);

/// The engine of a node, with whatever the node stores.
Engine open_engine(const NodeSpec& spec, std::span<const Tensor> weights, const Progress& progress = {});

}  // namespace tfkiln::convert
