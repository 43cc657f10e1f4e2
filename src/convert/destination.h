#pragma once

#include <filesystem>
#include <string_view>

// Where a converted model is saved. Failures are FileErrors.

namespace tfkiln::convert {

/// Refuses a path that cannot take a GraphDef, or that is the `original` file, which may be empty.
void check_file_destination(const std::filesystem::path& path, const std::filesystem::path& original);
/// Refuses a path that cannot take a SavedModel, or whose replacement would change the `original` folder.
void check_folder_destination(const std::filesystem::path& path, const std::filesystem::path& original);

/// Writes a SavedModel with this saved_model.pb, and the variables and assets of the `original` folder. One
/// that is at `path` is replaced at a stroke, and whatever else the folder holds is kept. The path must have
/// been checked.
void write_saved_model(const std::filesystem::path& path, std::string_view saved_model,
                       const std::filesystem::path& original);

}  // namespace tfkiln::convert
