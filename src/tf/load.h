#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tf/graph.h"

// Reading TensorFlow's files. A path names a SavedModel (its folder, its saved_model.pb or .pbtxt, or a
// folder of numbered versions) or a GraphDef (binary or text, with any extension).

namespace tfkiln::tf {

struct LoadOptions {
  /// The exact tag set of a SavedModel's meta graph. By default the only meta graph, or else {serve}.
  std::vector<std::string> tags;
  /// By default "serving_default", or else the only signature.
  std::string signature;
  /// Tensor names, with or without ":0", or a signature's output keys. By default the signature's outputs,
  /// or the tensors of a GraphDef that nothing reads.
  std::vector<std::string> fetches;
  /// Any tensors of a GraphDef, to be fed in place of being computed. The placeholders that the fetches
  /// still need follow them in FrozenGraph::feeds, as "name:0". A signature's inputs, sorted by key, are
  /// always its feeds, and this is then ignored.
  std::vector<std::string> feeds;
};

/// Reads, inlines, prunes and freezes. The result needs none of the files. Throws FileError or
/// ModelError; ops that tfkiln cannot run are no error here.
FrozenGraph load(const std::string& path, const LoadOptions& options = {});

struct Signature {
  std::vector<std::string> tags;
  std::string key;
  std::vector<Port> inputs, outputs;
};

/// The signatures of every meta graph; none for a GraphDef.
std::vector<Signature> list_signatures(const std::string& path);

/// A frozen graph as an engine file keeps it. Every later release reads what an earlier one wrote.
struct Archive {
  /// A protobuf message, which refers to blobs by position.
  std::string graph;
  /// The elements of the large tensors, each once, as uint8 vectors that share the tensors' memory.
  std::vector<Tensor> blobs;
};

Archive serialize(const FrozenGraph& graph);
/// The graph's tensors share the memory of the blobs, which should be aligned to 64 bytes. Throws FileError
/// if the archive is damaged.
FrozenGraph parse(const Archive& archive);

}  // namespace tfkiln::tf
