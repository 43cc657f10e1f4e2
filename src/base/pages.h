#pragma once

#include <cstddef>
#include <memory>

namespace tfkiln {

inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

/// Throws std::bad_alloc for more than the machine, or the container, has besides what the process holds. A
/// kernel that overcommits would grant that much, and end the process when it is used.
void check_fits_in_memory(std::size_t bytes);

/// Asks for huge pages wherever a whole one fits in memory that has not been touched yet.
void prefer_huge_pages(void* memory, std::size_t bytes);

/// Uninitialised memory, aligned to a cache line. A large block asks for huge pages, without which kernels
/// that stream through it would wait on address translation, and filling it on page faults.
std::shared_ptr<std::byte> allocate_pages(std::size_t bytes);

}  // namespace tfkiln
