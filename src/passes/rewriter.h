#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "ir/builder.h"
#include "passes/view.h"

namespace tfkiln::passes {

/// Copies a graph through a Builder, node by node, letting a rule put something else in a node's place.
/// Node ids are the old graph's, and Values are the new one's.
class Rewriter {
 public:
  explicit Rewriter(const ir::Graph& graph);

  /// Visits the live nodes in order. Where the rule gives a null Value, the node is copied.
  ir::Graph run(const std::function<ir::Value(ir::NodeId)>& rule);

  const ir::Graph& graph() const { return graph_; }
  const ir::Node& operator[](ir::NodeId id) const { return graph_[id]; }
  ir::Builder& builder() { return builder_; }
  /// Reads by live nodes and by the graph's outputs.
  int readers(ir::NodeId id) const { return readers_[id]; }
  /// The node that makes the one read of this one, or -1.
  ir::NodeId sole_reader(ir::NodeId id) const { return readers_[id] == 1 ? last_reader_[id] : -1; }

  /// The node's replacement. A node that has not been visited yet is copied now.
  ir::Value value(ir::NodeId id);
  std::vector<ir::Value> operands(ir::NodeId id);
  /// Settles a node that has not been visited yet.
  void replace(ir::NodeId id, ir::Value value) { values_[id] = value; }

 private:
  const ir::Graph& graph_;
  std::vector<int> readers_;
  std::vector<ir::NodeId> last_reader_;
  ir::Builder builder_;
  std::vector<ir::Value> values_;
};

bool is_map(const ir::Node& node, ir::ScalarOp op);

/// `x` read through a view that only reorders and repeats its elements, with the view's extents, except that
/// a repeated axis keeps an extent of 1. Null for any other view.
ir::Value arranged(ir::Value x, const View& view);

// The rewrites that `simplify` runs, each of which takes time linear in the graph.

/// Spells activations as one op, and keeps what is repeated small for as long as possible.
ir::Graph recognize_activations(const ir::Graph& graph);
ir::Graph recognize_attention(const ir::Graph& graph);
/// Moves Transposes down to where they cancel, and zero padding into the window that reads it.
ir::Graph simplify_layouts(const ir::Graph& graph);
/// Turns the scales and shifts after a Conv or Dot into new weights and one bias.
ir::Graph fold_affine(const ir::Graph& graph);
/// Where the steps of an unrolled loop multiply [input, state] by one matrix, gives the input a Dot of its
/// own.
ir::Graph split_cell_products(ir::Graph graph);
/// Makes one Dot of the independent ones that share their weights, as an unrolled loop's input projections
/// do.
ir::Graph batch_shared_weights(ir::Graph graph);
/// Makes one Dot of those that share their input.
ir::Graph merge_siblings(ir::Graph graph);
/// Computes only the rows that a later Slice keeps.
ir::Graph hoist_slices(ir::Graph graph);
/// Computes only the pixels that later strided 1x1 Convs read.
ir::Graph hoist_strides(ir::Graph graph);

}  // namespace tfkiln::passes
