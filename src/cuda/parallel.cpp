#include "cuda/parallel.h"

#include <atomic>
#include <future>

#include "cpu/threads.h"

namespace tfkiln::cuda {

void parallel_for(std::size_t count, const std::function<void(std::size_t)>& work,
                  const std::function<void(std::size_t)>& progress) {
  static const int cores = cpu::available_threads();
  std::atomic<std::size_t> next = 0, done = 0;
  // Each thread starts the next, so that short work ends before it has paid for many.
  const std::function<void(int)> drain = [&](int thread) {
    std::future<void> helper;
    try {
      if (thread + 1 < cores && next + 1 < count) helper = std::async(std::launch::async, drain, thread + 1);
      for (std::size_t i = next++; i < count; i = next++) {
        work(i);
        ++done;
        if (thread == 0 && progress) progress(done);
      }
    } catch (...) {
      next = count;
      throw;
    }
    if (helper.valid()) helper.get();
  };
  drain(0);
  if (progress && count > 0) progress(count);
}

}  // namespace tfkiln::cuda
