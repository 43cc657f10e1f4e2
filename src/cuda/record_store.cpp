#include "cuda/record_store.h"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "base/file.h"

namespace tfkiln::cuda {
namespace {

std::filesystem::path cache_folder() {
  for (const auto& [variable, below] : {std::pair{"TFKILN_CACHE_DIR", "cuda"},
                                        {"XDG_CACHE_HOME", "tfkiln/cuda"},
                                        {"HOME", ".cache/tfkiln/cuda"}}) {
    const char* value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return std::filesystem::path(value) / below;
  }
  return {};
}

/// Records are code, so those of another user are never run. Root's are, as in a container image.
bool is_trusted(const std::filesystem::path& path) {
  struct stat status{};
  return ::lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
         (status.st_uid == ::geteuid() || status.st_uid == 0) && (status.st_mode & S_IWOTH) == 0;
}

/// Makes the folder, and closes it to other users. False if it is theirs, or cannot be made.
bool make_private(const std::filesystem::path& folder) {
  std::error_code ignored;
  std::filesystem::create_directories(folder.parent_path(), ignored);
  ::mkdir(folder.c_str(), S_IRWXU);
  struct stat status{};
  return ::stat(folder.c_str(), &status) == 0 && status.st_uid == ::geteuid() &&
         ((status.st_mode & (S_IRWXG | S_IRWXO)) == 0 || ::chmod(folder.c_str(), S_IRWXU) == 0);
}

}  // namespace

RecordStore::RecordStore(plan::Records given) : given_(std::move(given)), folder_(cache_folder()) {}

// On disk, a record is the fingerprint of its value, then the value.
std::optional<std::string> RecordStore::find(const std::string& key) const {
  if (const auto found = given_.find(key); found != given_.end()) return found->second;
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = kept_.find(key); found != kept_.end()) return found->second;
  }
  if (folder_.empty() || !is_trusted(folder_ / key)) return std::nullopt;
  try {
    const Tensor file = read_file(folder_ / key);
    const std::string_view content = bytes_of(file);
    const std::string_view value = content.substr(std::min(content.size(), ir::fingerprint("").size()));
    if (content.starts_with(ir::fingerprint(value))) return std::string(value);
    return std::nullopt;
  } catch (const FileError&) {
    return std::nullopt;
  }
}

void RecordStore::add(const std::string& key, const std::string& value) const {
  if (folder_.empty() || !make_private(folder_)) return;
  const std::string seal = ir::fingerprint(value);
  try {
    write_file(folder_ / key, std::to_array<std::string_view>({seal, value}));
    ::chmod((folder_ / key).c_str(), S_IRUSR | S_IWUSR);
  } catch (const FileError&) {
    return;
  }
}

void RecordStore::keep(const std::string& key, std::string value) {
  const std::scoped_lock lock(mutex_);
  kept_[key] = std::move(value);
}

plan::Records RecordStore::kept() const {
  const std::scoped_lock lock(mutex_);
  return kept_;
}

}  // namespace tfkiln::cuda
