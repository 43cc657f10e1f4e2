#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tf/graph.h"
#include "tfkiln/precision.h"

// What a TfkilnEngineOp node holds, as docs/converted-models.md describes it. Users store these nodes, so
// every later release reads what an earlier one wrote.

namespace tfkiln {
enum class ProfileStrategy : std::uint8_t;
struct BuildOptions;
}  // namespace tfkiln

namespace tfkiln::convert {

inline constexpr std::string_view engine_op = "TfkilnEngineOp";

struct NodeSpec {
  static constexpr std::int64_t current_version = 1;

  std::string name;
  /// The node takes its inputs and then its weights, which are the same on every call.
  std::vector<tf::DataType> input_types, weight_types, output_types;
  /// The original subgraph without its weights: a GraphDef, whose ends have the names below.
  std::string graph;
  /// Engine files without a graph, or empty: the built engine, or else only its ranges and precisions.
  std::string engine, calibration;

  bool is_static = false;
  std::string device = "auto";
  int threads = 0;
  Precision precision = Precision::fp32;
  std::size_t workspace_bytes = 0, cached_engines = 1;
  bool implicit_batch = false;
  ProfileStrategy profile_strategy{};
  bool build_at_runtime = true, fallback = true;
};

/// Placeholders.
inline std::string input_name(std::size_t position) { return "tfkiln/input_" + std::to_string(position); }
inline std::string weight_name(std::size_t position) { return "tfkiln/weight_" + std::to_string(position); }
/// If there is such a node, the subgraph reads that weight from it, and `initializer_name` assigns it.
inline std::string variable_name(std::size_t position) {
  return "tfkiln/variable_" + std::to_string(position);
}
inline std::string output_name(std::size_t position) { return "tfkiln/output_" + std::to_string(position); }
/// Nodes to run: once before all else, and on every call.
inline constexpr const char* initializer_name = "tfkiln/initializer";
inline constexpr const char* effects_name = "tfkiln/effects";

std::map<std::string, tf::Attribute, std::less<>> attributes_of(const NodeSpec& spec);
/// From a serialized NodeDef. Throws ModelError.
NodeSpec parse_node(std::string_view node_def);

/// The subgraph with these weights. Its inputs and outputs have their nodes' names as keys.
tf::FrozenGraph freeze(const NodeSpec& spec, std::span<const Tensor> weights);
/// For an engine with no profile yet. The node itself decides which calls may build.
BuildOptions build_options(const NodeSpec& spec);

/// The ConfigProto of a session for the subgraph, from that of the node's caller, which may be empty. It has
/// the same devices, and threads of its own, since the caller's are waiting.
TFKILN_API std::string fallback_config(std::string_view caller_config);

}  // namespace tfkiln::convert
