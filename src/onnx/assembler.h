#pragma once

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "onnx/model.h"

namespace tfkiln::onnx {

/// An IR node's value in the ONNX graph. Axis `i` of the tensor is the node's axis `order[i]`, so that a run
/// of convolutions can stay in ONNX's channels-first layout, and a Transpose costs nothing until it is read.
struct Held {
  std::string name;
  ir::Axes order;
};

/// 0, 1, 2, ...
ir::Axes natural_order(int rank);
/// One value for each axis, in that order.
ir::Axes permuted(const ir::Axes& values, const ir::Axes& order);

/// Builds a model from a graph: it names the tensors, and brings each value into the order that its reader
/// wants.
class Assembler {
 public:
  /// The graph's inputs and outputs get these names. An output with an input's name gets a suffix.
  Assembler(const ir::Graph& graph, const std::vector<std::string>& inputs, std::vector<std::string> outputs);

  const ir::Graph& graph() const { return *graph_; }
  const ir::Node& operator[](ir::NodeId id) const { return (*graph_)[id]; }
  int readers(ir::NodeId id) const { return readers_[id]; }

  /// The tensors that are made from now on are named after this node's origin.
  void begin(ir::NodeId id) { current_ = id; }
  void hold(ir::NodeId id, Held value) { held_[id] = std::move(value); }
  /// The order in which a node's value is at hand.
  ir::Axes order_of(ir::NodeId id) const;
  /// The order in which these nodes, of one rank, are read together with the least moving.
  ir::Axes shared_order(const std::vector<ir::NodeId>& ids) const;
  /// A node's value in that order.
  std::string read(ir::NodeId id, const ir::Axes& order);
  std::string read(ir::NodeId id) { return read(id, natural_order((*this)[id].type.rank())); }

  /// Adds a node, and gives the last of its results.
  std::string add(std::string op, std::vector<std::string> inputs, Attributes attributes = {},
                  int results = 1);
  std::string constant(Tensor value);
  /// An int64 vector whose values may depend on the batch size.
  std::string extents(const ir::Axes& values);
  std::string extent(std::int64_t value);
  /// A node's value as a tensor of `shape`.
  std::string reshaped(ir::NodeId id, const Shape& shape);

  Model finish();

 private:
  std::string fresh_name(std::string_view role);
  std::string reordered(ir::NodeId id, const ir::Axes& order);

  const ir::Graph* graph_;
  std::vector<int> readers_;
  std::vector<Held> held_;
  std::map<std::pair<ir::NodeId, ir::Axes>, std::string> copies_;
  std::map<std::string, int> name_counts_;
  std::set<std::string> names_;
  ir::NodeId current_ = 0;
  Model model_;
};

}  // namespace tfkiln::onnx
