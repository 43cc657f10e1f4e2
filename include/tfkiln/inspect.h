#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tfkiln/engine.h"

// What a model or an engine file holds and what would become of it, found with no device.

namespace tfkiln {

struct InspectOptions {
  /// As in BuildOptions, or for an engine file as in LoadOptions.
  std::string signature;
  std::vector<std::string> tags;
  std::vector<std::string> fetch;
  std::vector<std::string> feed;
  /// The input shapes to judge nodes by. By default the model's, with examples for unknown extents.
  Shapes shape;
  /// Whether to fill in Report::stages.
  bool ir = false;
};

struct SignatureReport {
  std::vector<std::string> tags;
  /// Empty for a GraphDef.
  std::string key;
  std::vector<TensorSpec> inputs, outputs;
};

enum class Placement : std::uint8_t {
  folded,       ///< Costs nothing at run time: a constant, shape arithmetic, control flow.
  device,       ///< Compiled. A GPU engine runs a small stage before host code on the CPU.
  host,         ///< Runs as host code between compiled stages.
  unsupported,  ///< See the reason.
};

TFKILN_API std::string_view to_string(Placement placement);

struct NodeReport {
  std::string name, op;
  Placement placement = Placement::folded;
  std::string reason;
};

/// A graph as a device receives it, in text.
struct StageReport {
  std::string ir, groups;
};

struct EngineFileReport {
  std::uint32_t format_version = 0;
  Precision precision = Precision::fp32;
  /// The device that it was saved from.
  std::string device;
  std::vector<std::vector<TensorSpec>> planned_inputs;
  std::size_t weight_bytes = 0, kernel_records = 0;
  std::vector<Shapes> profiles;
  bool build_at_runtime = true;
};

struct Report {
  /// Only for an engine file.
  std::optional<EngineFileReport> engine;
  /// Those of every meta graph of a SavedModel.
  std::vector<SignatureReport> signatures;
  /// What the rest is about. Nothing if none of several signatures is the default and none was chosen.
  std::optional<SignatureReport> selected;
  /// In the order in which they run.
  std::vector<NodeReport> nodes;
  /// Up to the first size or branch that depends on data; none if a node is unsupported.
  std::vector<StageReport> stages;
};

TFKILN_API Report inspect(const std::string& path, const InspectOptions& options = {});

}  // namespace tfkiln
