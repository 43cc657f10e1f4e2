#include "base/pages.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <new>

#include "base/control_group.h"

namespace tfkiln {
namespace {

/// The machine's memory or else a container's share of it, and the swap space.
std::size_t memory_limit() {
  struct sysinfo machine{};
  sysinfo(&machine);
  std::size_t limit = machine.totalram * machine.mem_unit;
  const auto apply = [&](const std::filesystem::path& file) {
    if (std::size_t bytes = 0; std::ifstream(file) >> bytes) limit = std::min(limit, bytes);
  };
  for (const std::filesystem::path& group : control_groups()) apply(group / "memory.max");
  apply(std::filesystem::path(control_group_root) / "memory/memory.limit_in_bytes");
  return limit + machine.totalswap * machine.mem_unit;
}

/// What the process has in memory, but for the pages of files, which the system can drop.
std::size_t memory_in_use() {
  std::size_t mapped = 0, resident = 0, of_files = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident >> of_files;
  return (resident - std::min(resident, of_files)) * getpagesize();
}

}  // namespace

void check_fits_in_memory(std::size_t bytes) {
  // Asking takes a hundredth of the time that touching this much does.
  constexpr std::size_t least_checked = std::size_t{64} << 20;
  if (bytes < least_checked) return;
  const std::size_t limit = memory_limit();
  if (bytes > limit - std::min(limit, memory_in_use())) throw std::bad_alloc();
}

void prefer_huge_pages(void* memory, std::size_t bytes) {
  if (std::align(huge_page_bytes, huge_page_bytes, memory, bytes) != nullptr)
    madvise(memory, bytes, MADV_HUGEPAGE);
}

std::shared_ptr<std::byte> allocate_pages(std::size_t bytes) {
  check_fits_in_memory(bytes);
  const bool is_large = bytes >= huge_page_bytes;
  const std::align_val_t alignment{is_large ? huge_page_bytes : 64};
  std::shared_ptr<std::byte> memory(static_cast<std::byte*>(::operator new(bytes, alignment)),
                                    [alignment](std::byte* data) { ::operator delete(data, alignment); });
  prefer_huge_pages(memory.get(), bytes);
  return memory;
}

}  // namespace tfkiln
