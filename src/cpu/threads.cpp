#include "cpu/threads.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <string>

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

/// The process's group in the unified hierarchy, relative to its root.
std::filesystem::path control_group() {
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (line.starts_with("0::")) return std::filesystem::path(line.substr(3)).relative_path();
  }
  return {};
}

struct alignas(64) Share {
  std::int64_t next, end;
};

}  // namespace

int available_threads() {
  int cores = omp_get_num_procs();
  const std::filesystem::path root = "/sys/fs/cgroup";
  for (std::filesystem::path group = control_group();; group = group.parent_path()) {
    std::ifstream limit(root / group / "cpu.max");
    apply_quota(limit, limit, cores);
    if (group.empty()) break;
  }
  std::ifstream version1_quota(root / "cpu/cpu.cfs_quota_us");
  std::ifstream version1_period(root / "cpu/cpu.cfs_period_us");
  apply_quota(version1_quota, version1_period, cores);
  return cores;
}

void stop_threads_on_fork() {
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);
}

void run_parallel(const ParallelLoop& loop) {
  std::array<Share, 64> shares;
  const int share_count = std::min(loop.threads, static_cast<int>(shares.size()));
  for (int share = 0; share < share_count; ++share) {
    shares[share] = {loop.tasks * share / share_count, loop.tasks * (share + 1) / share_count};
  }
#pragma omp parallel num_threads(loop.threads)
  {
    const int thread = omp_get_thread_num();
    Worker worker{loop.scratch + thread * loop.scratch_bytes};
    for (int visited = 0; visited < share_count; ++visited) {
      Share& share = shares[(thread + visited) % share_count];
      const std::atomic_ref next(share.next);
      while (next.load(std::memory_order_relaxed) < share.end) {
        const std::int64_t task = next.fetch_add(1, std::memory_order_relaxed);
        if (task >= share.end) break;
        loop.run(loop.body, task, worker);
        worker.previous_task = task;
      }
    }
  }
}

ThreadLimit::ThreadLimit(int threads) : previous_(omp_get_max_threads()) { omp_set_num_threads(threads); }

ThreadLimit::~ThreadLimit() { omp_set_num_threads(previous_); }

}  // namespace tfkiln::cpu
