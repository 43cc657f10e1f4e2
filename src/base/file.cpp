#include "base/file.h"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <system_error>

#include "base/pages.h"
#include "base/text.h"
#include "tfkiln/cancel.h"

namespace tfkiln {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view lfs_pointer = "version https://git-lfs";

/// Returns a system call's result, or throws its error.
template <class Result>
Result checked(Result result, std::string_view action, const std::string& path) {
  if (result < 0) fail<FileError>("cannot {} {}: {}", action, path, std::generic_category().message(errno));
  return result;
}

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { ::close(number_); }

  int get() const { return number_; }

 private:
  int number_;
};

int open_to_read(const std::string& path) {
  return checked(::open(path.c_str(), O_RDONLY | O_CLOEXEC), "read", path);
}

/// Zero for a pipe or a device.
std::uint64_t regular_size(const Descriptor& file, const std::string& path) {
  struct stat status{};
  checked(::fstat(file.get(), &status), "read", path);
  return S_ISREG(status.st_mode) ? status.st_size : 0;
}

Tensor read_at(const Descriptor& file, std::uint64_t offset, std::size_t count, const std::string& path) {
  constexpr std::size_t most_at_once = std::size_t{1} << 26;
  std::shared_ptr<std::byte> memory;
  try {
    memory = allocate_pages(count);
  } catch (const std::bad_alloc&) {
    fail<FileError>("cannot read {}: {} bytes do not fit in memory", path, count);
  }
  std::size_t done = 0;
  while (done < count) {
    check_cancelled();
    const std::size_t wanted = std::min(count - done, most_at_once);
    const ssize_t more = TEMP_FAILURE_RETRY(::pread(file.get(), memory.get() + done, wanted, offset + done));
    if (checked(more, "read", path) == 0) break;
    done += more;
  }
  return {DType::uint8, {static_cast<std::int64_t>(done)}, std::move(memory)};
}

Tensor read_to_end(const Descriptor& file, const std::string& path) try {
  std::string contents;
  std::string chunk(std::size_t{1} << 16, '\0');
  while (const ssize_t count = TEMP_FAILURE_RETRY(::read(file.get(), chunk.data(), chunk.size()))) {
    check_cancelled();
    if (contents.size() + chunk.size() > contents.capacity()) check_fits_in_memory(4 * contents.capacity());
    contents.append(chunk, 0, checked(count, "read", path));
  }
  return Tensor::copy_of(DType::uint8, {std::ssize(contents)}, contents.data());
} catch (const std::bad_alloc&) {
  fail<FileError>("cannot read {}: it does not fit in memory", path);
}

void refuse_pointer(std::string_view start, const std::string& path) {
  if (start.starts_with(lfs_pointer)) {
    fail<FileError>("{} is a Git LFS pointer, not the file itself; run `git lfs pull`", path);
  }
}

void write_all(const Descriptor& file, std::span<const std::string_view> pieces, const std::string& path) {
  for (std::string_view rest : pieces) {
    while (!rest.empty()) {
      const ssize_t count = TEMP_FAILURE_RETRY(::write(file.get(), rest.data(), rest.size()));
      rest.remove_prefix(checked(count, "write", path));
    }
  }
}

/// Where a path leads once links are followed, whether or not anything is there.
fs::path resolve(fs::path path) {
  constexpr int most_links = 40;
  std::error_code absent;
  for (int i = 0; i < most_links && fs::is_symlink(path, absent); ++i) {
    path = path.parent_path() / fs::read_symlink(path, absent);
  }
  return path;
}

/// A file that is to replace another. Where the file system allows, it has no name until it is complete, so
/// that a kill leaves nothing behind.
class Draft {
 public:
  Draft(const std::string& path, mode_t mode)
      : path_(path),
        target_(resolve(path)),
        folder_(target_.has_parent_path() ? target_.parent_path() : "."),
        name_(folder_ / random_name()),
        file_(create(mode)) {}
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    if (has_name_) ::unlink(name_.c_str());
  }

  const Descriptor& file() const { return file_; }

  void commit() {
    checked(::fsync(file_.get()), "write", path_);
    if (!has_name_) {
      const std::string self = text("{}/{}", descriptors, file_.get());
      checked(::linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name_.c_str(), AT_SYMLINK_FOLLOW), "write", path_);
      has_name_ = true;
    }
    checked(::rename(name_.c_str(), target_.c_str()), "write", path_);
    has_name_ = false;
  }

 private:
  static constexpr const char* descriptors = "/proc/self/fd";

  std::string random_name() const {
    std::uint64_t number = 0;
    checked(::getrandom(&number, sizeof(number), 0), "write", path_);
    return text(".tfkiln-{:016x}.tmp", number);
  }

  int create(mode_t mode) {
    constexpr int flags = O_WRONLY | O_CLOEXEC;
    if (::access(descriptors, F_OK) == 0) {
      if (const int number = ::open(folder_.c_str(), flags | O_TMPFILE, mode); number >= 0) return number;
    }
    has_name_ = true;
    return checked(::open(name_.c_str(), flags | O_CREAT | O_EXCL, mode), "write", path_);
  }

  std::string path_;
  fs::path target_, folder_, name_;
  bool has_name_ = false;
  Descriptor file_;
};

}  // namespace

Tensor read_file(const std::string& path) {
  const Descriptor file(open_to_read(path));
  const std::uint64_t size = regular_size(file, path);
  return size == 0 ? read_to_end(file, path) : read_at(file, 0, size, path);
}

Tensor read_data_file(const std::string& path) {
  Tensor file = read_file(path);
  refuse_pointer(bytes_of(file), path);
  return file;
}

void check_data_file(const std::string& path) {
  refuse_pointer(bytes_of(read_file_part(path, 0, lfs_pointer.size())), path);
}

Tensor read_file_part(const std::string& path, std::uint64_t offset, std::uint64_t count) {
  const Descriptor file(open_to_read(path));
  const std::uint64_t size = regular_size(file, path);
  return read_at(file, offset, std::min(count, size - std::min(offset, size)), path);
}

std::string_view bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), tensor.byte_size()};
}

void write_file(const std::string& path, std::span<const std::string_view> pieces) {
  struct stat previous{};
  const bool exists = ::stat(path.c_str(), &previous) == 0;
  if (exists && !S_ISREG(previous.st_mode)) {
    write_all(Descriptor(checked(::open(path.c_str(), O_WRONLY | O_CLOEXEC), "write", path)), pieces, path);
    return;
  }
  Draft draft(path, exists ? 0600 : 0666);
  write_all(draft.file(), pieces, path);
  if (exists) checked(::fchmod(draft.file().get(), previous.st_mode & ACCESSPERMS), "write", path);
  check_cancelled();
  draft.commit();
}

}  // namespace tfkiln
