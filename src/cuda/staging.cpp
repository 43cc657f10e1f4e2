#include "cuda/staging.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/arithmetic.h"
#include "cpu/threads.h"

namespace tfkiln::cuda {
namespace {

constexpr std::size_t buffer_bytes = 4 << 20;

/// Zero where the driver does as well alone: for small copies, and for memory that it knows.
std::size_t piece_bytes(const void* host, std::size_t bytes) {
  constexpr std::size_t least_bytes = 1 << 20;
  if (bytes < least_bytes) return 0;
  CUpointer_attribute asked = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
  unsigned known_type = 0;
  void* answer = &known_type;
  check(driver().cuPointerGetAttributes(1, &asked, &answer, std::bit_cast<CUdeviceptr>(host)));
  return known_type != 0 ? 0 : std::min(buffer_bytes, std::bit_floor(bytes / 2));
}

void copy_on_several_cores(void* to, const void* from, std::size_t bytes) {
  struct Copy {
    char* to;
    const char* from;
    std::size_t bytes;
  };
  constexpr std::size_t share = 64 << 10;
  static const int threads = std::min(8, cpu::available_threads());
  const Copy copy{static_cast<char*>(to), static_cast<const char*>(from), bytes};
  const auto run = [](const void* body, std::int64_t task, const cpu::Worker&) {
    const Copy& whole = *static_cast<const Copy*>(body);
    const std::size_t at = task * share;
    std::memcpy(whole.to + at, whole.from + at, std::min(+share, whole.bytes - at));
  };
  cpu::run_parallel({.threads = threads,
                     .tasks = ceil_div(static_cast<std::int64_t>(bytes), share),
                     .run = run,
                     .body = &copy});
}

}  // namespace

Staging::Buffer& Staging::settled(std::size_t piece) {
  Buffer& buffer = buffers_[piece % buffers_.size()];
  if (!buffer.memory) buffer = {device_.allocate_mapped(buffer_bytes), device_.make_event(false)};
  check(driver().cuEventSynchronize(buffer.transferred.get()));
  return buffer;
}

void Staging::upload(void* to, const void* from, std::size_t bytes, CUstream stream) {
  const std::size_t step = piece_bytes(from, bytes);
  if (step == 0) return copy_async(to, from, bytes, stream);
  for (std::size_t at = 0; at < bytes; at += step) {
    const Buffer& buffer = settled(at / step);
    const std::size_t count = std::min(step, bytes - at);
    copy_on_several_cores(buffer.memory.get(), static_cast<const char*>(from) + at, count);
    copy_async(offset_by(to, at), buffer.memory.get(), count, stream);
    check(driver().cuEventRecord(buffer.transferred.get(), stream));
  }
}

void Staging::download(void* to, const void* from, std::size_t bytes, CUstream stream) {
  const std::size_t step = piece_bytes(to, bytes);
  if (step == 0) return copy_async(to, from, bytes, stream);
  const auto fetch = [&](std::size_t at) {
    const Buffer& buffer = settled(at / step);
    copy_async(buffer.memory.get(), static_cast<const char*>(from) + at, std::min(step, bytes - at), stream);
    check(driver().cuEventRecord(buffer.transferred.get(), stream));
  };
  fetch(0);
  for (std::size_t at = 0; at < bytes; at += step) {
    if (at + step < bytes) fetch(at + step);
    copy_on_several_cores(offset_by(to, at), settled(at / step).memory.get(), std::min(step, bytes - at));
  }
}

}  // namespace tfkiln::cuda
