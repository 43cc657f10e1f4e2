#pragma once

#include "convert/flat_graph.h"
#include "tf/import.h"

// What the signatures of ops say about the nodes of a graph that was imported for rewriting.

namespace tfkiln::convert {

/// Null for a custom op that the model does not declare.
const proto::Op* signature_of(const tf::Node& node, const tf::Importer& importer);
Traits traits_of(const tf::Node& node, const tf::Importer& importer);
/// The types of the tensors in one group of the node's inputs or outputs.
Types types_in(const proto::Op::Argument& group, const tf::Node& node, const proto::Op& signature);

/// The shape that the exporter noted for an output of the node.
tf::PartialShape noted_shape(const tf::Node& node, int output, const tf::Importer& importer);

/// Fills in `graph.types`, and gives each argument and added Identity the attribute "T" if its type is known.
void infer_types(FlatGraph& graph, const tf::Importer& importer);

/// Whether the node may change a variable through one of its inputs, whether or not tfkiln has its op.
bool may_write(const tf::Node& node, std::size_t position, const tf::Importer& importer);

}  // namespace tfkiln::convert
