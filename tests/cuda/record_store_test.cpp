// The kernel cache on disk, which needs no GPU.

#include "cuda/record_store.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>

namespace tfkiln::cuda {
namespace {

namespace fs = std::filesystem;

class KernelCache : public ::testing::Test {
 public:
  KernelCache() { ::setenv(variable, root.c_str(), 1); }
  ~KernelCache() override {
    ::setenv(variable, previous.c_str(), 1);
    fs::remove_all(root);
  }

  static void add(const std::string& value) { RecordStore({}).add("key", value); }
  static std::optional<std::string> find() { return RecordStore({}).find("key"); }

  static constexpr const char* variable = "TFKILN_CACHE_DIR";
  const std::string previous = std::getenv(variable) != nullptr ? std::getenv(variable) : "";
  const fs::path root = fs::temp_directory_path() / ("tfkiln-cache-test-" + std::to_string(::getpid()));
  const fs::path folder = root / "cuda", entry = folder / "key";
};

TEST_F(KernelCache, IsClosedToOthersAlsoIfItWasOpen) {
  fs::create_directories(folder);
  fs::permissions(folder, fs::perms::all);
  add("code");
  EXPECT_EQ(find(), "code");
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(entry).permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(KernelCache, IgnoresWhatOthersCouldHaveWritten) {
  add("code");
  fs::permissions(entry, fs::perms::others_write, fs::perm_options::add);
  EXPECT_EQ(find(), std::nullopt);
  add("code");
  EXPECT_EQ(find(), "code");
  // Only root can give a file away.
  if (::chown(entry.c_str(), ::geteuid() + 1, -1) != 0) return;
  EXPECT_EQ(find(), std::nullopt);
}

TEST_F(KernelCache, ReplacesADamagedEntry) {
  add("code");
  for (std::uintmax_t size = fs::file_size(entry); size-- > 0;) {
    fs::resize_file(entry, size);
    EXPECT_EQ(find(), std::nullopt);
    add("code");
    std::fstream(entry).seekp(static_cast<std::streamoff>(size)) << '!';
    EXPECT_EQ(find(), std::nullopt);
    add("code");
    EXPECT_EQ(find(), "code");
  }
}

TEST_F(KernelCache, WorksWhereItCannotBeWritten) {
  std::ofstream(root) << "a file, not a folder";
  add("code");
  EXPECT_EQ(find(), std::nullopt);
}

TEST_F(KernelCache, ProcessesSeeEachOthersEntriesWhole) {
  constexpr std::size_t size = 100'000;
  std::array<pid_t, 8> children{};
  for (char letter = 'a'; pid_t& child : children) {
    ++letter;
    child = ::fork();
    if (child != 0) continue;
    for (int round = 0; round < 10; ++round) {
      add(std::string(size, letter));
      const std::string found = find().value_or("");
      if (found != std::string(size, found[0])) ::_exit(1);
    }
    ::_exit(0);
  }
  for (const pid_t child : children) {
    int status = -1;
    ::waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
}

}  // namespace
}  // namespace tfkiln::cuda
