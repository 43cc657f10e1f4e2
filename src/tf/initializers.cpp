#include "tf/initializers.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/file.h"
#include "base/text.h"
#include "tf/checkpoint.h"
#include "tf/rewrite.h"

namespace tfkiln::tf {
namespace {

namespace fs = std::filesystem;

Tensor string_scalar(const std::string& value) { return Tensor::copy_of(DType::string, {}, &value); }

template <class Entries>
const auto* find_value(const Entries& entries, std::string_view key) {
  const auto found = std::ranges::find_if(entries, [&](const auto& entry) { return entry.key() == key; });
  return found == entries.end() ? nullptr : &found->value();
}

/// Entry `position` of the string constant that a RestoreV2 takes as an input.
std::string restore_argument(const Function& function, const Node& restore, std::size_t input, int position) {
  const Node* node = input < restore.inputs.size() ? &function.nodes[restore.inputs[input].node] : &restore;
  while (node->op == "Identity" && !node->inputs.empty()) node = &function.nodes[node->inputs[0].node];
  const Tensor strings = node->op == "Const" ? node->get<Tensor>("value") : Tensor();
  if (strings.dtype() != DType::string || position >= strings.size()) {
    fail<ModelError>("node \"{}\" does not name what it restores with constants", restore.name);
  }
  return strings.values<std::string>()[position];
}

/// Replaces each output of a RestoreV2 that is read by the checkpoint's tensor.
void restore(Function& function, const fs::path& prefix) {
  std::optional<Checkpoint> checkpoint;
  std::vector<Node> constants;
  for (Node& node : function.nodes) {
    for (Edge& input : node.inputs) {
      const Node& source = function.nodes[input.node];
      if (source.op != "RestoreV2") continue;
      if (!checkpoint) checkpoint.emplace(prefix);
      const std::string name = restore_argument(function, source, 1, input.output);
      const Tensor value = checkpoint->read(name, restore_argument(function, source, 2, input.output));
      constants.push_back({.name = name, .op = "Const", .attributes = {{"value", value}}});
      input = {static_cast<int>(function.nodes.size() + constants.size()) - 1, 0};
    }
  }
  for (Node& node : function.nodes) {
    if (node.op == "RestoreV2") node = {.name = node.name, .op = "NoOp"};
  }
  std::ranges::move(constants, std::back_inserter(function.nodes));
  prune(function);
}

std::string read_asset(const fs::path& folder, const std::string& name) {
  std::error_code error;
  const fs::path path = fs::canonical(folder / name, error);
  if (error) fail<FileError>("cannot read the asset {}: {}", (folder / name).string(), error.message());
  const fs::path root = fs::canonical(folder, error);
  if (error || std::ranges::mismatch(root, path).in1 != root.end() || !fs::is_regular_file(path, error)) {
    fail<FileError>("the asset \"{}\" is not a file inside the model's folder, {}", name, folder.string());
  }
  return std::string(bytes_of(read_data_file(path)));
}

void add_assets(FrozenGraph& graph, const std::map<std::string, Tensor>& paths, const fs::path& folder) {
  const auto add_from = [&](const Function& function) {
    for (const Node& node : function.nodes) {
      const auto found = node.op == "Const" ? paths.find(node.name + ":0") : paths.end();
      if (found == paths.end()) continue;
      const std::string& name = found->second.values<std::string>()[0];
      graph.assets[name] = read_asset(folder, name);
    }
  };
  add_from(graph.main);
  std::ranges::for_each(graph.initializers, add_from);
}

}  // namespace

std::string init_op(const proto::MetaGraph& model) {
  const auto* signature = find_value(model.signature_def(), "__saved_model_init_op");
  if (signature != nullptr && !signature->outputs().empty()) return signature->outputs(0).value().name();
  for (const char* key : {"saved_model_main_op", "legacy_init_op"}) {
    const auto* collection = find_value(model.collection_def(), key);
    if (collection != nullptr && !collection->node_list().value().empty())
      return collection->node_list().value(0);
  }
  return {};
}

std::map<std::string, Tensor> asset_paths(const proto::MetaGraph& model) {
  std::vector<proto::Asset> assets(model.asset_file_def().begin(), model.asset_file_def().end());
  if (const auto* collection = find_value(model.collection_def(), "saved_model_assets")) {
    for (const auto& packed : collection->any_list().value()) {
      if (!assets.emplace_back().ParseFromString(packed.value())) fail<ModelError>("an asset is malformed");
    }
  }
  std::map<std::string, Tensor> paths;
  for (const proto::Asset& asset : assets) {
    paths.emplace(TensorName(asset.tensor_info().name()).str(), string_scalar("assets/" + asset.filename()));
  }
  return paths;
}

void add_initializers(FrozenGraph& graph, const proto::MetaGraph& model, Importer& importer,
                      const fs::path& folder) {
  const std::map<std::string, Tensor> assets = asset_paths(model);
  if (const proto::MetaGraph::Saver& saver = model.saver_def(); !saver.restore_op_name().empty()) {
    Subgraph part{.constants = assets, .targets = {saver.restore_op_name()}};
    part.constants[TensorName(saver.filename_tensor_name()).str()] = string_scalar("");
    graph.initializers.push_back(importer.import(part));
  }
  if (const std::string name = init_op(model); !name.empty()) {
    graph.initializers.push_back(importer.import({.constants = assets, .targets = {name}}));
  }
  trim_initializers(graph);
  for (Function& initializer : graph.initializers) restore(initializer, folder / "variables" / "variables");
  add_assets(graph, assets, folder);
}

}  // namespace tfkiln::tf
