#include "cpu/threads.h"

#include <hwy/cache_control.h>
#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <memory>
#include <mutex>
#include <thread>

#include "base/control_group.h"

namespace tfkiln::cpu {
namespace {

/// Lowers `cores` to a quota and period in microseconds. A quota of "max" or -1 is no limit.
void apply_quota(std::istream& quota_file, std::istream& period_file, int& cores) {
  double quota = 0;
  double period = 0;
  if (quota_file >> quota && period_file >> period && quota > 0 && period > 0) {
    cores = std::min(cores, static_cast<int>(std::ceil(quota / period)));
  }
}

/// Waits a moment, at first on the core and after that by offering it to others.
void relax(int attempt) {
  constexpr int busy_attempts = 1000;
  if (attempt < busy_attempts) {
    hwy::Pause();
  } else {
    std::this_thread::yield();
  }
}

class Pool {
 public:
  /// It is never destroyed, since its threads never end. A forked child, which has none of them, starts
  /// afresh.
  static Pool& instance() {
    static Pool* const pool = [] {
      pthread_atfork(nullptr, nullptr, [] { std::construct_at(&instance()); });
      return new Pool;
    }();
    return *pool;
  }

  /// False if another caller has the pool.
  bool try_run(const ParallelLoop& loop) {
    const std::unique_lock lock(caller_, std::try_to_lock);
    if (!lock) return false;
    for (; threads_ < loop.threads; ++threads_) std::thread(&Pool::serve, this, threads_).detach();
    const int count = share_count(loop);
    for (int share = 0; share < count; ++share) {
      shares_[share].next.store(loop.tasks * share / count, std::memory_order_relaxed);
      shares_[share].end = loop.tasks * (share + 1) / count;
    }
    loop_ = &loop;
    ++generation_;
    generation_.notify_all();
    work(loop, 0);
    loop_ = nullptr;
    for (int attempt = 0; helpers_ > 0; ++attempt) relax(attempt);
    return true;
  }

 private:
  static constexpr int max_shares = 64;

  struct alignas(64) Share {
    std::atomic<std::int64_t> next;
    std::int64_t end = 0;
  };

  static int share_count(const ParallelLoop& loop) { return std::min(loop.threads, max_shares); }

  void work(const ParallelLoop& loop, int thread) {
    Worker worker{loop.scratch + thread * loop.scratch_bytes};
    const int count = share_count(loop);
    for (int visited = 0; visited < count; ++visited) {
      Share& share = shares_[(thread + visited) % count];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const std::int64_t task = share.next.fetch_add(1, std::memory_order_relaxed);
        if (task >= share.end) break;
        loop.run(loop.body, task, worker);
        worker.previous_task = task;
      }
    }
  }

  [[noreturn]] void serve(int thread) {
    constexpr int attempts_before_sleep = 2000;
    for (;;) {
      const std::uint32_t seen = generation_;
      // Counted before it looks, so the caller cannot leave while this thread holds its loop.
      ++helpers_;
      if (const ParallelLoop* loop = loop_; loop != nullptr && thread < loop->threads) work(*loop, thread);
      --helpers_;
      for (int attempt = 0; attempt < attempts_before_sleep && generation_ == seen; ++attempt) relax(attempt);
      generation_.wait(seen);
    }
  }

  std::mutex caller_;
  /// With the caller's.
  int threads_ = 1;
  std::array<Share, max_shares> shares_;
  std::atomic<const ParallelLoop*> loop_;
  std::atomic<std::uint32_t> generation_;
  alignas(64) std::atomic<int> helpers_;
};

}  // namespace

int available_threads() {
  // OpenMP reads the affinity mask into one buffer for the whole process.
  static std::mutex one_at_a_time;
  const std::scoped_lock lock(one_at_a_time);
  int cores = omp_get_num_procs();
  for (const std::filesystem::path& group : control_groups()) {
    std::ifstream limit(group / "cpu.max");
    apply_quota(limit, limit, cores);
  }
  const std::filesystem::path root = control_group_root;
  std::ifstream version1_quota(root / "cpu/cpu.cfs_quota_us");
  std::ifstream version1_period(root / "cpu/cpu.cfs_period_us");
  apply_quota(version1_quota, version1_period, cores);
  return cores;
}

void run_parallel(const ParallelLoop& loop) {
  if (Pool::instance().try_run(loop)) return;
  for (std::int64_t task = 0; task < loop.tasks; ++task) loop.run(loop.body, task, {loop.scratch, task - 1});
}

}  // namespace tfkiln::cpu
