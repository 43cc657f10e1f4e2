#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tf/attribute_codec.h"
#include "tf/graph.h"

namespace tfkiln::tf {

/// "node:1", or "node" for output 0.
struct TensorName {
  explicit TensorName(std::string_view name);
  std::string str() const;

  std::string_view node;
  int output = 0;
};

/// A part of a graph, by tensor and node names.
struct Subgraph {
  /// The arguments.
  std::vector<std::string> feeds;
  /// Tensors to replace.
  std::map<std::string, Tensor> constants;
  std::vector<std::string> fetches, targets;
};

enum class Purpose : std::uint8_t {
  /// For an engine to run.
  run,
  /// To be written out for TensorFlow again. Calls are inlined and nothing else changes, so TF1 loops keep
  /// their cycles. An argument has its type as the attribute "T". Constants may share the memory of the
  /// model.
  rewrite,
};

/// Turns parts of a protobuf graph into functions that have been through all the passes of rewrite.h. Only
/// the nodes that a part needs are decoded, so the rest may be anything. Throws ModelError.
class Importer {
 public:
  /// `model` must outlive the importer. What the imported parts call is added to `functions`.
  Importer(const proto::MetaGraph& model, Functions& functions, Purpose purpose = Purpose::run);

  Function import(const Subgraph& part);
  /// Null if the graph has no such node.
  const proto::Node* find(std::string_view name) const;
  /// That of a function or an op. Null for a custom op that the model does not declare.
  const proto::Op* signature_of(std::string_view op) const;

  // With Purpose::rewrite:
  /// The message that a node was read from. Null for the nodes that inlining adds.
  const proto::Node* source_of(const Node& node) const;
  /// That message, with the values that its function's attributes have in this call.
  proto::Node instance_of(const Node& node) const;

 private:
  class Body;
  using Bindings = std::map<std::string_view, const proto::Attribute*>;
  using NodeIndex = absl::flat_hash_map<std::string_view, const proto::Node*>;

  /// Imports a function of the library, once for each choice of its attributes.
  FunctionName instantiate(const std::string& name, const Bindings& attributes);
  Function import(const proto::Function& function, const Bindings& bindings);
  Function finish(Function function);
  bool has_undeclared_op(const FunctionName& name) const;

  struct Source {
    const proto::Node* message;
    std::shared_ptr<const Bindings> bindings;
  };

  Functions* functions_;
  Purpose purpose_;
  std::vector<Source> sources_;
  NodeIndex nodes_;
  std::unordered_map<std::string_view, const proto::Function*> library_;
  /// The ops and functions that the model defines.
  std::unordered_map<std::string_view, const proto::Op*> ops_;
  AttributeDecoder decoder_;
  /// The functions that are being imported.
  std::set<std::string> open_;
  std::size_t node_count_ = 0;
};

}  // namespace tfkiln::tf
