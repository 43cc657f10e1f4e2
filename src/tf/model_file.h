#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "tf/proto/tensorflow.pb.h"

namespace tfkiln::tf {

/// The protobuf file of a model.
class ModelFile {
 public:
  /// Takes any path that load() does. Throws a FileError that says what the path holds instead.
  explicit ModelFile(const std::string& path);
  /// From the bytes of a file, which messages call `name`. It has no folder.
  ModelFile(std::string_view bytes, const std::string& name);

  /// A GraphDef is given as one meta graph with nothing else in it.
  const proto::SavedModel& contents() const { return *contents_; }
  /// The folder of a SavedModel; nothing for a GraphDef.
  const std::optional<std::filesystem::path>& folder() const { return folder_; }

 private:
  /// Returns whether the bytes are a SavedModel.
  bool read(std::string_view bytes, const std::filesystem::path& file);

  google::protobuf::Arena arena_;
  proto::SavedModel* contents_;
  std::optional<std::filesystem::path> folder_;
};

}  // namespace tfkiln::tf
