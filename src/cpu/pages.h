#pragma once

#include <cstddef>
#include <memory>

namespace tfkiln::cpu {

inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

/// Uninitialised memory, aligned to a cache line. A large block asks for huge pages, without which kernels
/// that stream through it would wait on address translation.
std::shared_ptr<std::byte> allocate_pages(std::size_t bytes);

}  // namespace tfkiln::cpu
