#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph.h"

// An ONNX model as plain data. Nodes come after those that they read.

namespace tfkiln::onnx {

using Attribute = std::variant<std::int64_t, ir::Axes, std::string>;
using Attributes = std::map<std::string, Attribute>;

struct Node {
  std::string op;
  std::vector<std::string> inputs, outputs;
  Attributes attributes;

  bool operator==(const Node&) const = default;
};

struct Initializer {
  Tensor value;
  /// Whether it is an int64 shape, count or position. No extent stands in an attribute or anywhere else, so
  /// these alone change with the batch size.
  bool holds_extents = false;
};

struct Port {
  std::string name;
  DType dtype = DType::float32;
  /// An extent of -n is n times the batch size.
  Shape shape;
};

struct Model {
  std::vector<Port> inputs, outputs;
  std::map<std::string, Initializer> initializers;
  std::vector<Node> nodes;
};

/// ONNX's number for an element type.
std::int64_t type_number(DType dtype);

/// Drops the nodes and initializers that no output needs.
void prune(Model& model);

}  // namespace tfkiln::onnx
