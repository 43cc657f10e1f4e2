#include "runtime/spare_memory.h"

#include <algorithm>

#include "base/pages.h"

namespace tfkiln::runtime {

Tensor SpareMemory::allocate(const ir::Type& type) {
  constexpr std::size_t large_bytes = std::size_t{32} << 20, most_blocks = 4;
  const std::size_t bytes = type.size() * size_of(type.dtype);
  if (bytes < large_bytes || type.dtype == DType::string) return {type.dtype, type.shape};

  Tensor block;
  {
    const std::scoped_lock lock(shelf_->mutex);
    const auto found = std::ranges::find(shelf_->blocks, bytes, &Tensor::byte_size);
    if (found != shelf_->blocks.end()) {
      block = *found;
      shelf_->blocks.erase(found);
    }
  }
  if (block.size() == 0) {
    block = Tensor(type.dtype, type.shape);
    prefer_huge_pages(block.data(), bytes);
  }
  const auto put_back = [block, weak_shelf = std::weak_ptr(shelf_)](void*) {
    const auto shelf = weak_shelf.lock();
    if (!shelf) return;
    const std::scoped_lock lock(shelf->mutex);
    if (shelf->blocks.size() == most_blocks) shelf->blocks.erase(shelf->blocks.begin());
    shelf->blocks.push_back(block);
  };
  return {type.dtype, type.shape, {block.data(), put_back}};
}

}  // namespace tfkiln::runtime
