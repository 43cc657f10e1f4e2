#pragma once

#include <string>

#include "onnx/model.h"

namespace tfkiln::onnx {

struct FileOptions {
  std::string producer_version;
  /// Whether the weights go in a second file even if they would fit in the first.
  bool external_data = false;
};

/// Replaces `path` atomically. Weights that do not fit in a protobuf go in a file beside it that is named
/// after its contents, so that the previous model stays whole until the new one is. Returns that file's path,
/// or an empty string.
std::string write_model(const std::string& path, const Model& model, const FileOptions& options);

}  // namespace tfkiln::onnx
