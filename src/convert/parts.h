#pragma once

#include <string>
#include <vector>

#include "convert/node_format.h"
#include "convert/segmenter.h"
#include "convert/source.h"

namespace tfkiln::convert {

/// One engine node. Its edges and nodes are those of the flat graph.
struct Part {
  std::vector<tf::Edge> inputs, outputs;
  /// Frozen variables and large constants, which stay where TensorFlow stores them.
  std::vector<int> weights;
  /// The nodes outside that it must wait for.
  std::vector<int> controls;
  /// Its own nodes that something outside waits for.
  std::vector<int> effects;
  NodeSpec spec;
  /// See Segment::note.
  std::string note;
};

/// One for each region. Each spec is `settings` with a name and types.
std::vector<Part> find_parts(const FlatGraph& graph, const Segmentation& segmentation,
                             const NodeSpec& settings);

/// What NodeSpec::graph holds. The nodes that it adds have the names that they must keep.
tf::Function make_subgraph(const Source& source, const Region& region, const Part& part);

std::vector<Tensor> weights_of(const FlatGraph& graph, const Part& part);

/// The position among the signature's inputs of the tensor, if it is one of them.
std::optional<std::size_t> input_position(const Source& source, tf::Edge edge);
/// "node:0", as the original model has it once its calls are inlined.
std::string tensor_name(const Source& source, tf::Edge edge);

}  // namespace tfkiln::convert
