#pragma once

#include <filesystem>

#include "tf/import.h"

// What TensorFlow's loader does to a SavedModel after reading its graph.

namespace tfkiln::tf {

/// The tensors that stand for the paths of asset files, with their paths inside the model's folder.
std::map<std::string, Tensor> asset_paths(const proto::MetaGraph& model);

/// The node that is run after the checkpoint is restored. Empty if the model has none.
std::string init_op(const proto::MetaGraph& model);

/// Fills in the initializers, the checkpoint's values and the assets that `graph.main` needs.
void add_initializers(FrozenGraph& graph, const proto::MetaGraph& model, Importer& importer,
                      const std::filesystem::path& folder);

}  // namespace tfkiln::tf
