#include "tf/load.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/rethrow.h"
#include "base/text.h"
#include "tf/import.h"
#include "tf/initializers.h"
#include "tf/meta_graph.h"
#include "tf/model_file.h"
#include "tf/rewrite.h"

namespace tfkiln::tf {
namespace {

using Tags = std::set<std::string>;

Tags tags_of(const proto::MetaGraph& model) {
  return {model.meta_info_def().tags().begin(), model.meta_info_def().tags().end()};
}

/// A sparse or ragged tensor gives one port for each of its parts.
void add_ports(const std::string& key, const proto::TensorInfo& info, std::vector<Port>& ports) {
  const std::optional<DType> dtype = to_dtype(decode(info.dtype()));
  if (info.has_coo_sparse()) {
    const auto& parts = info.coo_sparse();
    ports.push_back({key + "/indices", parts.indices_tensor_name(), DType::int64, Shape{-1, -1}});
    ports.push_back({key + "/values", parts.values_tensor_name(), dtype, Shape{-1}});
    ports.push_back({key + "/dense_shape", parts.dense_shape_tensor_name(), DType::int64, Shape{-1}});
  } else if (info.has_composite_tensor()) {
    for (int position = 0; const proto::TensorInfo& part : info.composite_tensor().components()) {
      add_ports(text("{}/{}", key, position++), part, ports);
    }
  } else {
    const PartialShape shape = info.has_tensor_shape() ? decode(info.tensor_shape()) : std::nullopt;
    ports.push_back({key, TensorName(info.name()).str(), dtype, shape});
  }
}

template <class Entries>
std::vector<Port> sorted_ports(const Entries& entries) {
  std::vector<Port> ports;
  for (const proto::Signature::Entry& entry : entries) add_ports(entry.key(), entry.value(), ports);
  std::ranges::sort(ports, {}, &Port::key);
  return ports;
}

Signature choose_signature(const std::vector<Signature>& signatures, const std::string& key) {
  if (key.empty() && signatures.size() == 1) return signatures[0];
  const std::string wanted = key.empty() ? "serving_default" : key;
  std::vector<std::string> keys;
  for (const Signature& signature : signatures) {
    if (signature.key == wanted) return signature;
    keys.push_back(signature.key);
  }
  fail<ModelError>("there is no signature \"{}\"; {}", wanted,
                   keys.empty() ? "the model has none" : "the signatures are " + join(keys));
}

bool is_placeholder(std::string_view op) { return op == "Placeholder" || op == "PlaceholderV2"; }

/// The tensors that nothing reads, but for those that only serve training or saving.
std::vector<std::string> default_fetches(const proto::Graph& graph) {
  absl::flat_hash_set<std::string_view> read;
  for (const proto::Node& node : graph.node()) {
    for (const std::string_view input : node.input()) {
      read.insert(TensorName(input.substr(input.starts_with('^') ? 1 : 0)).node);
    }
  }
  static const std::set<std::string_view> unwanted{"NoOp",        "Const",       "Assert",
                                                   "Placeholder", "PrintV2",     "Switch",
                                                   "SaveV2",      "VarHandleOp", "VarIsInitializedOp"};
  std::vector<std::string> fetches;
  for (const proto::Node& node : graph.node()) {
    // Every TF1 condition leaves markers of its branches, whether or not they are used.
    const bool is_marker = node.name().ends_with("/switch_t") || node.name().ends_with("/switch_f");
    if (read.contains(node.name()) || unwanted.contains(node.op()) || is_marker) continue;
    if (!writes_variable(node.op()) && !node.op().ends_with("Summary")) fetches.push_back(node.name() + ":0");
  }
  if (fetches.empty()) fail<ModelError>("the graph has no evident outputs; name the tensors to fetch");
  return fetches;
}

class Loader {
 public:
  explicit Loader(const proto::MetaGraph& model) : model_(&model), importer_(model, graph_.functions) {}

  FrozenGraph load(const LoadOptions& options, const std::optional<std::filesystem::path>& folder) && {
    const std::vector<Signature> signatures = signatures_of(*model_);
    if (signatures.empty() && options.signature.empty()) {
      use_tensor_names(options);
    } else {
      use_signature(choose_signature(signatures, options.signature), options.fetches);
    }
    graph_.tags = tags_of(*model_);
    import_main();
    if (folder) add_initializers(graph_, *model_, importer_, *folder);
    trim_functions(graph_);
    graph_.written_variables = find_written_variables(graph_.main, graph_.functions);
    return std::move(graph_);
  }

 private:
  /// Adds to a port what its node declares.
  Port describe(Port port) const {
    const proto::Node* node = importer_.find(TensorName(port.tensor).node);
    if (node == nullptr) fail<ModelError>("the graph has no tensor \"{}\"", port.tensor);
    const bool is_fed = node->op().starts_with("Placeholder");
    if (!is_fed && node->op() != "Const") return port;
    // Until version 22, a placeholder of any shape was written as a scalar.
    const bool hides_shape = node->op() == "Placeholder" && model_->graph_def().versions().producer() < 22;
    for (const proto::NamedAttribute& attribute : node->attr()) {
      if (attribute.key() == "dtype") port.dtype = to_dtype(decode(attribute.value().type()));
      if (attribute.key() != "shape" || !is_fed) continue;
      const PartialShape shape = decode(attribute.value().shape());
      port.shape = hides_shape && shape == Shape{} ? std::nullopt : shape;
    }
    return port;
  }

  Port port_named(const std::string& name) const { return describe({name, TensorName(name).str()}); }

  void use_tensor_names(const LoadOptions& options) {
    for (const std::string& feed : options.feeds) graph_.feeds.push_back(port_named(feed));
    for (const std::string& fetch :
         options.fetches.empty() ? default_fetches(model_->graph_def()) : options.fetches) {
      graph_.fetches.push_back(port_named(fetch));
    }
  }

  void use_signature(const Signature& signature, const std::vector<std::string>& fetches) {
    graph_.signature = signature.key;
    for (const Port& input : signature.inputs) graph_.feeds.push_back(describe(input));
    if (fetches.empty()) graph_.fetches = signature.outputs;
    for (const std::string& fetch : fetches) {
      const auto output = std::ranges::find(signature.outputs, fetch, &Port::key);
      graph_.fetches.push_back(output == signature.outputs.end() ? port_named(fetch) : *output);
    }
  }

  void import_main() {
    Subgraph part{.constants = asset_paths(*model_)};
    for (const Port& feed : graph_.feeds) {
      part.feeds.push_back(feed.tensor);
      part.constants.erase(feed.tensor);
    }
    for (const Port& fetch : graph_.fetches) part.fetches.push_back(fetch.tensor);
    graph_.main = importer_.import(part);

    std::map<std::string, Node*> unfed;
    for (Node& node : graph_.main.nodes) {
      if (is_placeholder(node.op) && importer_.find(node.name) != nullptr) unfed[node.name] = &node;
    }
    // What a signature leaves unfed can only be meant for a branch that is never taken.
    if (!graph_.signature.empty()) return;
    for (const auto& [name, node] : unfed) {
      const std::vector<int> controls = std::move(node->controls);
      *node = make_argument(name, std::ssize(graph_.feeds));
      node->controls = controls;
      graph_.feeds.push_back(port_named(name + ":0"));
    }
  }

  const proto::MetaGraph* model_;
  FrozenGraph graph_;
  Importer importer_;
};

}  // namespace

const proto::MetaGraph& choose_meta_graph(const ModelFile& file, const std::vector<std::string>& tags) {
  const proto::SavedModel& saved = file.contents();
  if (!file.folder() || (tags.empty() && saved.meta_graphs_size() == 1)) return saved.meta_graphs(0);
  const Tags wanted = tags.empty() ? Tags{"serve"} : Tags(tags.begin(), tags.end());
  std::vector<std::string> offered;
  for (const proto::MetaGraph& model : saved.meta_graphs()) {
    if (tags_of(model) == wanted) return model;
    offered.push_back("{" + join(tags_of(model), ",") + "}");
  }
  fail<ModelError>("no meta graph has the tags {{{}}}; the tag sets are {}", join(wanted, ","),
                   join(offered));
}

std::vector<Signature> signatures_of(const proto::MetaGraph& model) {
  const Tags tags = tags_of(model);
  std::vector<Signature> signatures;
  for (const auto& entry : model.signature_def()) {
    if (entry.key().starts_with("__saved_model_")) continue;
    signatures.push_back({.tags = {tags.begin(), tags.end()},
                          .key = entry.key(),
                          .inputs = sorted_ports(entry.value().inputs()),
                          .outputs = sorted_ports(entry.value().outputs())});
  }
  std::ranges::sort(signatures, {}, &Signature::key);
  return signatures;
}

FrozenGraph load(const proto::MetaGraph& model, const LoadOptions& options,
                 const std::optional<std::filesystem::path>& folder) {
  if (!folder && !(options.tags.empty() && options.signature.empty())) {
    fail<ModelError>("a GraphDef has neither tags nor signatures; name the tensors to fetch");
  }
  return Loader(model).load(options, folder);
}

FrozenGraph load(const std::string& path, const LoadOptions& options) {
  const ModelFile file(path);
  try {
    return load(choose_meta_graph(file, options.tags), options, file.folder());
  } catch (const ModelError&) {
    rethrow_about(path);
  } catch (const std::bad_alloc&) {
    rethrow_about(path);
  }
}

std::vector<Signature> list_signatures(const std::string& path) {
  const ModelFile file(path);
  std::vector<Signature> signatures;
  for (const proto::MetaGraph& model : file.contents().meta_graphs()) {
    std::ranges::move(signatures_of(model), std::back_inserter(signatures));
  }
  return signatures;
}

}  // namespace tfkiln::tf
