#include "cpu/pages.h"

#include <sys/mman.h>

#include <new>

namespace tfkiln::cpu {

std::shared_ptr<std::byte> allocate_pages(std::size_t bytes) {
  const bool is_large = bytes >= huge_page_bytes;
  const std::align_val_t alignment{is_large ? huge_page_bytes : 64};
  std::shared_ptr<std::byte> memory(static_cast<std::byte*>(::operator new(bytes, alignment)),
                                    [alignment](std::byte* data) { ::operator delete(data, alignment); });
  if (is_large) madvise(memory.get(), bytes, MADV_HUGEPAGE);
  return memory;
}

}  // namespace tfkiln::cpu
