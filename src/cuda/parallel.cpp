#include "cuda/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "cpu/threads.h"

namespace tfkiln::cuda {

void parallel_for(std::size_t count, const std::function<void(std::size_t)>& work,
                  const std::function<void(std::size_t)>& progress) {
  static const int cores = cpu::available_threads();
  std::atomic<std::size_t> next = 0, done = 0;
  const auto drain = [&](bool reports) {
    try {
      for (std::size_t i = next++; i < count; i = next++) {
        work(i);
        ++done;
        if (reports && progress) progress(done);
      }
    } catch (...) {
      next = count;
      throw;
    }
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min<std::size_t>(count, cores)) {
    helpers.push_back(std::async(std::launch::async, drain, false));
  }
  drain(true);
  for (auto& helper : helpers) helper.get();
  if (progress && count > 0) progress(count);
}

}  // namespace tfkiln::cuda
