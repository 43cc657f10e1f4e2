#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "convert/flat_graph.h"

namespace tfkiln {
struct ConvertOptions;
struct GraphInMemory;
}  // namespace tfkiln

namespace tfkiln::proto {
class MetaGraph;
class Node;
}  // namespace tfkiln::proto

namespace tfkiln::tf {
class Importer;
class ModelFile;
}  // namespace tfkiln::tf

namespace tfkiln::convert {

/// The model that is converted, with its calls inlined.
struct Source {
  Source(const std::string& path, const ConvertOptions& options);
  Source(const GraphInMemory& graph, const ConvertOptions& options);
  Source(const Source&) = delete;
  Source& operator=(const Source&) = delete;
  ~Source();

  /// A SavedModel's.
  const std::optional<std::filesystem::path>& folder() const;
  /// What the file notes about a tensor of `flat`.
  tf::PartialShape shape_of(tf::Edge edge) const;

  /// Empty for a model in memory.
  std::string path;
  std::unique_ptr<tf::ModelFile> file;
  const proto::MetaGraph* model = nullptr;
  /// The signature as a standalone engine has it. Its nodes have the names that those of `flat` have.
  tf::FrozenGraph whole;

  /// In a TensorFlow 2 model, the node that calls the signature's function. `flat` is then that call: its
  /// results are the call's outputs, and its outer nodes are the call's inputs. Otherwise null.
  const proto::Node* call = nullptr;
  /// The tensors that the arguments and results of `flat` stand for. With each output of a node, `fetches`
  /// has those before it.
  std::vector<std::string> feeds, fetches;
  /// The nodes whose values TensorFlow's loader replaces by the paths of assets.
  std::vector<std::string> assets;
  FlatGraph flat;
  /// It knows the message that each node of `flat` came from.
  std::unique_ptr<tf::Importer> importer;

 private:
  void read(const ConvertOptions& options, const Tensors& variables);
};

}  // namespace tfkiln::convert
