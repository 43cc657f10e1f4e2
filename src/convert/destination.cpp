#include "convert/destination.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <random>

#include "base/file.h"
#include "base/text.h"
#include "tfkiln/cancel.h"

namespace tfkiln::convert {
namespace {

namespace fs = std::filesystem;

/// What a conversion takes over from the original.
constexpr auto carried_parts =
    std::to_array<std::string_view>({"variables", "assets", "assets.extra", "keras_metadata.pb", "debug"});
/// What it writes anew, or would make untrue.
constexpr auto graph_parts =
    std::to_array<std::string_view>({"saved_model.pb", "saved_model.pbtxt", "fingerprint.pb"});

bool is_model_part(const fs::path& name) {
  return std::ranges::count(carried_parts, name.native()) + std::ranges::count(graph_parts, name.native()) >
         0;
}

bool holds_model(const fs::path& folder) {
  return fs::exists(folder / "saved_model.pb") || fs::exists(folder / "saved_model.pbtxt");
}

/// With links followed, and no slash at its end.
fs::path resolved(const fs::path& path) {
  const fs::path full = fs::weakly_canonical(fs::absolute(path));
  return full.has_filename() ? full : full.parent_path();
}

/// Both are resolved. A folder contains itself.
bool contains(const fs::path& folder, const fs::path& path) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

[[noreturn]] void fail_system(const fs::path& path) {
  throw fs::filesystem_error("", path, std::error_code(errno, std::generic_category()));
}

void flush(const fs::path& path) {
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) fail_system(path);
  const int error = ::fsync(file) == 0 ? 0 : errno;
  ::close(file);
  errno = error;
  if (error != 0 && error != EINVAL) fail_system(path);
}

/// Copies what links lead to. If there is a `boundary`, they must stay inside it.
void copy_part(const fs::path& from, const fs::path& to, const fs::path& boundary) {
  check_cancelled();
  if (!boundary.empty() && !contains(boundary, fs::canonical(from))) {
    fail<FileError>("{} leads out of the model's folder; put a copy in its place", from.string());
  }
  if (fs::is_directory(from)) {
    fs::create_directory(to);
    for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
      if (entry.is_symlink() && entry.is_directory()) {
        fail<FileError>("{} is a link to a folder; put a copy in its place", entry.path().string());
      }
      copy_part(entry.path(), to / entry.path().filename(), boundary);
    }
  } else {
    fs::copy_file(from, to);
    fs::permissions(to, fs::perms::owner_write, fs::perm_options::add);
  }
  flush(to);
}

/// A hidden folder that is removed with all that is left in it.
class DraftFolder {
 public:
  explicit DraftFolder(const fs::path& parent)
      : path_(parent / text(".tfkiln-{:08x}.tmp", std::random_device()())) {
    if (!fs::create_directory(path_))
      throw fs::filesystem_error("", path_, std::make_error_code(std::errc::file_exists));
  }
  DraftFolder(const DraftFolder&) = delete;
  DraftFolder& operator=(const DraftFolder&) = delete;
  ~DraftFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

void fill(const fs::path& draft, std::string_view saved_model, const fs::path& original) {
  for (const std::string_view part : carried_parts) {
    // Caches keep a checkpoint's shards as links to elsewhere, and these have been read and checked.
    const fs::path boundary = part == "variables" ? "" : original;
    if (fs::exists(original / part)) copy_part(original / part, draft / part, boundary);
  }
  write_file(draft / "saved_model.pb", {&saved_model, 1});
}

void swap_folders(const fs::path& draft, const fs::path& target) {
  for (const fs::directory_entry& entry : fs::directory_iterator(target)) {
    if (is_model_part(entry.path().filename())) continue;
    fs::copy(entry.path(), draft / entry.path().filename(),
             fs::copy_options::recursive | fs::copy_options::copy_symlinks);
  }
  fs::permissions(draft, fs::status(target).permissions());
  flush(draft);
  if (::renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, target.c_str(), RENAME_EXCHANGE) == 0) return;
  if (errno != EINVAL && errno != ENOSYS) fail_system(target);
  // This file system cannot exchange. A kill between the renames leaves the earlier model beside the path.
  const fs::path earlier = draft.native() + ".earlier";
  fs::rename(target, earlier);
  if (::rename(draft.c_str(), target.c_str()) != 0) {
    const int error = errno;
    fs::rename(earlier, target);
    errno = error;
    fail_system(target);
  }
  fs::rename(earlier, draft);
}

/// The folder may be a mount point, or someone's working directory, so it stays. The graph comes last.
void move_into(const fs::path& draft, const fs::path& target) {
  for (const std::string_view part : carried_parts) {
    if (fs::exists(draft / part)) fs::rename(draft / part, target / part);
  }
  fs::rename(draft / "saved_model.pb", target / "saved_model.pb");
}

[[noreturn]] void fail_to_write(const fs::path& path, const fs::filesystem_error& error) {
  fail<FileError>("cannot write {}: {} ({})", path.string(), error.code().message(), error.path1().string());
}

}  // namespace

void check_file_destination(const fs::path& path, const fs::path& original) {
  std::error_code absent;
  if (fs::is_directory(path, absent))
    fail<FileError>("cannot write {}: it is a folder, and a GraphDef becomes a file", path.string());
  if (path.has_parent_path() && !fs::is_directory(path.parent_path(), absent)) {
    fail<FileError>("cannot write {}: there is no folder {}", path.string(), path.parent_path().string());
  }
  if (fs::equivalent(path, original, absent)) {
    fail<FileError>("will not write {}: it is the model that is converted; choose another name",
                    path.string());
  }
}

void check_folder_destination(const fs::path& path, const fs::path& original) try {
  const fs::path target = resolved(path);
  const fs::path source = resolved(original);
  const bool is_among_parts = target != source && contains(source, target) &&
                              is_model_part(*target.lexically_relative(source).begin());
  if (is_among_parts || (holds_model(target) && contains(target, source))) {
    fail<FileError>("will not write {}: that would change the model that is converted; choose another folder",
                    path.string());
  }
  if (!fs::exists(target) || holds_model(target)) return;
  if (!fs::is_directory(target))
    fail<FileError>("cannot write {}: it is a file, and a SavedModel becomes a folder", path.string());
  for (const fs::directory_entry& entry : fs::directory_iterator(target)) {
    if (is_model_part(entry.path().filename())) {
      fail<FileError>("will not write {}: it is no SavedModel, and its \"{}\" would be lost", path.string(),
                      entry.path().filename().string());
    }
  }
} catch (const fs::filesystem_error& error) {
  fail_to_write(path, error);
}

void write_saved_model(const fs::path& path, std::string_view saved_model, const fs::path& original) try {
  if (!holds_model(original))
    fail<FileError>("{} is gone, and the converted model needs its variables", original.string());
  const fs::path target = resolved(path);
  const bool is_new = !fs::exists(target);
  const bool replaces = holds_model(target);
  fs::create_directories(target.parent_path());
  const DraftFolder draft(is_new || replaces ? target.parent_path() : target);
  fill(draft.path(), saved_model, resolved(original));
  if (replaces) {
    swap_folders(draft.path(), target);
  } else if (is_new) {
    fs::rename(draft.path(), target);
  } else {
    move_into(draft.path(), target);
  }
} catch (const fs::filesystem_error& error) {
  fail_to_write(path, error);
}

}  // namespace tfkiln::convert
