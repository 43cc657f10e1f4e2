// tfkiln_fuzz TARGET FIRST COUNT SECONDS WORK_FOLDER SEED_FOLDER...
//
// Runs the trials numbered FIRST, FIRST + 1 and so on, until COUNT are done or SECONDS of CPU time are spent.
// A trial follows from its number and the seeds alone. The files of each finding stay in WORK_FOLDER/NUMBER.

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <map>
#include <new>

#include "base/text.h"
#include "fuzz/trial.h"
#include "tfkiln/cancel.h"

namespace tfkiln::fuzz {
namespace {

namespace fs = std::filesystem;

/// A larger block is refused, as if the machine were that small, so that trials stay quick.
constexpr std::size_t largest_block = std::size_t{16} << 20;
/// In CPU time. A trial is cancelled after the first, and is a finding if it has not stopped by the second.
constexpr suseconds_t patience_microseconds = 500'000;
constexpr time_t hang_seconds = 5;

const std::map<std::string_view, void (*)(Trial&)> targets{
    {"model", fuzz_model},        {"inputs", fuzz_inputs},           {"checkpoint", fuzz_checkpoint},
    {"engine", fuzz_engine_file}, {"calibration", fuzz_calibration}, {"arrays", fuzz_array_file}};

/// Shared with the child that runs the trials, so that it outlives a crash.
struct Tally {
  std::uint64_t number = 0, accepted = 0, refused = 0, cancelled = 0, findings = 0;
};

volatile std::sig_atomic_t is_overdue = 0;

double cpu_seconds(int who) {
  rusage usage{};
  getrusage(who, &usage);
  const auto seconds = [](timeval time) { return time.tv_sec + 1e-6 * time.tv_usec; };
  return seconds(usage.ru_utime) + seconds(usage.ru_stime);
}

struct Campaign {
  void (*target)(Trial&);
  std::uint64_t end;
  double seconds;
  fs::path work;
  std::vector<fs::path> seeds;

  const fs::path& seed_of(std::uint64_t number) const { return Mutator(~number).one_of(seeds); }

  void try_one(Tally& tally) const {
    const fs::path scratch = work / "scratch";
    fs::remove_all(scratch);
    fs::create_directories(scratch);
    Trial trial{Seed(seed_of(tally.number)), Mutator(tally.number), scratch};
    trial.seed.options.device = trial.mutator.one_in(2) ? "cpu" : "reference";
    const itimerval patience{.it_value = {.tv_usec = patience_microseconds}};
    const itimerval hang{.it_value = {.tv_sec = hang_seconds}};
    setitimer(ITIMER_PROF, &patience, nullptr);
    setitimer(ITIMER_VIRTUAL, &hang, nullptr);
    is_overdue = 0;
    try {
      const CancelScope scope([] { return is_overdue != 0; });
      target(trial);
      ++tally.accepted;
    } catch (const Error&) {
      ++tally.refused;
    } catch (const Cancelled&) {
      ++tally.cancelled;
    }
  }

  /// False if a trial has ended the child: by a signal, a sanitizer, or an exception of the wrong kind.
  bool try_in_child(Tally& tally) const {
    const double left = seconds - cpu_seconds(RUSAGE_CHILDREN);
    if (const pid_t child = fork(); child != 0) {
      int status = 0;
      waitpid(child, &status, 0);
      if (status == 0) return true;
      const bool hangs = WIFSIGNALED(status) && WTERMSIG(status) == SIGVTALRM;
      std::fputs(text("finding {} from {}: {}\n", tally.number, seed_of(tally.number).string(),
                      hangs ? "it hangs" : "see above")
                     .c_str(),
                 stderr);
      return false;
    }
    std::signal(SIGPROF, [](int) { is_overdue = 1; });
    for (; tally.number < end && cpu_seconds(RUSAGE_SELF) < left; ++tally.number) try_one(tally);
    _exit(0);
  }
};

int run(std::span<char*> words) {
  constexpr std::size_t fixed_words = 5;
  if (words.size() <= fixed_words || !targets.contains(words[0])) {
    std::fputs("usage: tfkiln_fuzz TARGET FIRST COUNT SECONDS WORK_FOLDER SEED_FOLDER...\n", stderr);
    return 2;
  }
  void* shared = mmap(nullptr, sizeof(Tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  Tally& tally = *new (shared) Tally{.number = std::stoull(words[1])};
  const Campaign campaign{targets.at(words[0]),
                          tally.number + std::stoull(words[2]),
                          std::stod(words[3]),
                          words[4],
                          {words.begin() + fixed_words, words.end()}};
  while (!campaign.try_in_child(tally)) {
    const fs::path kept = campaign.work / std::to_string(tally.number++);
    fs::remove_all(kept);
    fs::rename(campaign.work / "scratch", kept);
    ++tally.findings;
  }
  std::puts(
      text(R"({{"accepted": {}, "refused": {}, "cancelled": {}, "findings": {}, "cpu_seconds": {:.0f}}})",
           tally.accepted, tally.refused, tally.cancelled, tally.findings, cpu_seconds(RUSAGE_CHILDREN))
          .c_str());
  return tally.findings == 0 ? 0 : 1;
}

}  // namespace
}  // namespace tfkiln::fuzz

void* operator new(std::size_t bytes, std::align_val_t alignment) {
  void* memory = nullptr;
  if (bytes > tfkiln::fuzz::largest_block ||
      posix_memalign(&memory, std::max(static_cast<std::size_t>(alignment), sizeof(void*)), bytes) != 0) {
    throw std::bad_alloc();
  }
  return memory;
}
void* operator new(std::size_t bytes) {
  return operator new(bytes, std::align_val_t{alignof(std::max_align_t)});
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept {
  std::free(memory);
}

/// Blocks that libraries allocate cross the operators above, and protobuf's library marks no containers.
extern "C" __attribute__((visibility("default"))) const char* __asan_default_options() {
  return "alloc_dealloc_mismatch=0:detect_container_overflow=0:allocator_may_return_null=1:detect_leaks=0:"
         "quarantine_size_mb=32:malloc_context_size=4:handle_abort=1";
}

int main(int argc, char** argv) { return tfkiln::fuzz::run({argv + 1, argv + argc}); }
