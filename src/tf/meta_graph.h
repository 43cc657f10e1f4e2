#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tf/load.h"
#include "tf/model_file.h"

// The steps of load(), for those who hold a model's messages already. Each throws ModelError.

namespace tfkiln::tf {

/// See LoadOptions::tags.
const proto::MetaGraph& choose_meta_graph(const ModelFile& file, const std::vector<std::string>& tags);

std::vector<Signature> signatures_of(const proto::MetaGraph& model);

/// `folder` is a SavedModel's.
FrozenGraph load(const proto::MetaGraph& model, const LoadOptions& options,
                 const std::optional<std::filesystem::path>& folder);

}  // namespace tfkiln::tf
