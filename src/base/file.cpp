#include "base/file.h"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/pages.h"
#include "base/text.h"

namespace tfkiln {
namespace {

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
  std::shared_ptr<std::byte> memory;
  try {
    memory = allocate_pages(count);
  } catch (const std::bad_alloc&) {
    fail<FileError>("cannot read {}: {} bytes do not fit in memory", path, count);
  }
  std::size_t done = 0;
  while (done < count) {
    const ssize_t more =
        TEMP_FAILURE_RETRY(::pread(file.get(), memory.get() + done, count - done, offset + done));
    if (checked(more, "read", path) == 0) break;
    done += more;
  }
  return {DType::uint8, {static_cast<std::int64_t>(done)}, std::move(memory)};
}

Tensor read_to_end(const Descriptor& file, const std::string& path) {
  std::string contents;
  std::string chunk(std::size_t{1} << 16, '\0');
  while (const ssize_t count = TEMP_FAILURE_RETRY(::read(file.get(), chunk.data(), chunk.size()))) {
    contents.append(chunk, 0, checked(count, "read", path));
  }
  return Tensor::copy_of(DType::uint8, {std::ssize(contents)}, contents.data());
}

void write_all(const Descriptor& file, std::span<const std::string_view> pieces, const std::string& path) {
  for (std::string_view rest : pieces) {
    while (!rest.empty()) {
      const ssize_t count = TEMP_FAILURE_RETRY(::write(file.get(), rest.data(), rest.size()));
      rest.remove_prefix(checked(count, "write", path));
    }
  }
}

/// Where a path leads once links are followed; the path itself if nothing is there.
std::string resolve(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> real(::realpath(path.c_str(), nullptr), std::free);
  return real ? real.get() : path;
}

}  // namespace

Tensor read_file(const std::string& path) {
  const Descriptor file(open_to_read(path));
  const std::uint64_t size = regular_size(file, path);
  return size == 0 ? read_to_end(file, path) : read_at(file, 0, size, path);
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
  std::uint32_t suffix = 0;
  checked(::getrandom(&suffix, sizeof(suffix), 0), "write", path);
  const std::string target = resolve(path);
  const std::string draft = text("{}.{:08x}.tmp", target, suffix);
  const int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
  const Descriptor file(checked(::open(draft.c_str(), flags, exists ? 0600 : 0666), "write", path));
  try {
    write_all(file, pieces, path);
    if (exists) checked(::fchmod(file.get(), previous.st_mode & ACCESSPERMS), "write", path);
    checked(::fsync(file.get()), "write", path);
    checked(::rename(draft.c_str(), target.c_str()), "write", path);
  } catch (...) {
    ::unlink(draft.c_str());
    throw;
  }
}

}  // namespace tfkiln
