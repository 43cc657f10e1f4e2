#pragma once

#include <absl/container/inlined_vector.h>

#include <functional>
#include <string_view>
#include <vector>

#include "tf/graph.h"

namespace tfkiln::convert {

using Types = absl::InlinedVector<tf::DataType, 16>;

/// What the model's file says about a node.
struct Traits {
  /// Whether the model or TensorFlow declares its op's operands. The next three are false if not.
  bool is_declared = true;
  bool is_stateful = false, is_deprecated = false, takes_reference = false;
  /// Whether it is a node of the model's own graph, rather than of a function or made by tfkiln.
  bool is_outer = false;
  /// Whether inlining made it.
  bool is_added = false;
  /// Whether it is a constant with so many stored numbers that it must not be copied.
  bool is_large = false;
};

/// A signature with its calls inlined. TF1 loops keep their cycles; otherwise nodes come after their inputs.
struct FlatGraph {
  tf::Function main;
  tf::Functions functions;
  /// The type of each output of each node of `main`, as far as it is known.
  std::vector<Types> types;
  /// The values of the variables that no signature writes, by tf::resource_name().
  Tensors frozen;
  /// For a node of `main` or of a function.
  std::function<Traits(const tf::Node&)> traits_of;

  tf::DataType type_of(tf::Edge edge) const;
  /// Null unless the node is a frozen variable.
  const Tensor* frozen_value(const tf::Node& node) const;
  /// Whether the node's outputs never change if its inputs never do, and running it has no effect.
  bool is_foldable(const tf::Node& node) const;
};

bool is_variable(const tf::Node& node);
/// Whether the op only reads the resource variable that is its first input.
bool reads_variable(std::string_view op);
/// Whether the node's op is `op`, or its variant for references.
bool is_flow_op(const tf::Node& node, std::string_view op);
bool is_switch(const tf::Node& node);
/// Whether the node does work of its own, unlike an Identity, a NoOp or a feed.
bool counts_as_op(const tf::Node& node);

/// Moves the control inputs of constants, and of what is computed from constants alone, to the nodes that
/// read them, and skips the Identities that inlining has added. A weight then depends on nothing, so each
/// segment can have it as a constant. Leaves `types` empty.
void loosen(FlatGraph& graph);

}  // namespace tfkiln::convert
