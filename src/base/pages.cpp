#include "base/pages.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>

#include <new>

namespace tfkiln {

void check_fits_in_memory(std::size_t bytes) {
  static const std::size_t total = [] {
    struct sysinfo machine{};
    sysinfo(&machine);
    return (machine.totalram + machine.totalswap) * machine.mem_unit;
  }();
  if (bytes > total) throw std::bad_alloc();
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
