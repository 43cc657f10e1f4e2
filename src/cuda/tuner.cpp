#include "cuda/tuner.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <map>
#include <random>
#include <sstream>

#include "base/text.h"
#include "cuda/codegen/nvrtc.h"
#include "cuda/fingerprint.h"
#include "cuda/stopwatch.h"

namespace tfkiln::cuda {
namespace {

constexpr double never = std::numeric_limits<double>::infinity();

struct Verdict {
  std::size_t candidate = 0;
  double microseconds = never;
};

/// Stands in for all of a candidate's memory, weights too, so that nothing is packed just to be timed.
class Sandbox {
 public:
  explicit Sandbox(const Candidate& candidate) : bytes_(candidate.scratch_bytes) {
    for (const Launch& launch : candidate.launches) {
      for_each_pointer(launch, [&](const Pointer& pointer) {
        if (pointer.kind != Pointer::Kind::scratch &&
            offsets_.try_emplace(identity(pointer), bytes_).second) {
          bytes_ += round_up(std::max<std::int64_t>(pointer.bytes, 1), memory_alignment);
        }
      });
    }
  }

  std::int64_t bytes() const { return bytes_; }
  std::int64_t offset(const Pointer& pointer) const {
    return pointer.kind == Pointer::Kind::scratch ? 0 : offsets_.at(identity(pointer));
  }

 private:
  using Identity = std::tuple<Pointer::Kind, ir::NodeId, const Weight*>;
  static Identity identity(const Pointer& pointer) {
    return {pointer.kind, pointer.node, pointer.weight.get()};
  }

  std::int64_t bytes_;
  std::map<Identity, std::int64_t> offsets_;
};

/// Small values of both signs, whether read as halves or as floats. Zeros would run faster than real data.
Memory noise(const Device& device, std::int64_t bytes, CUstream stream) {
  std::vector<std::uint16_t> pattern(std::min<std::int64_t>(bytes / 2, 1 << 16));
  std::minstd_rand random;
  for (std::uint16_t& half : pattern) half = 0x2800 | (random() & 0x87ff);
  Memory memory = device.allocate(bytes);
  std::int64_t filled = 2 * std::ssize(pattern);
  copy_async(memory.get(), pattern.data(), filled, stream);
  for (; filled < bytes; filled *= 2)
    copy_async(offset_by(memory.get(), filled), memory.get(), std::min(filled, bytes - filled), stream);
  return memory;
}

class Tuner {
 public:
  Tuner(std::span<const Task> tasks, const Device& device, const Target& target, CodeLibrary& code,
        RecordStore& records)
      : tasks_(tasks),
        device_(device),
        target_(target),
        code_(code),
        records_(records),
        keys_(tasks.size()),
        parts_(tasks.size()) {
    std::map<int, std::size_t> doer;
    for (std::size_t i = 0; i < tasks.size(); ++i) {
      if (!tasks[i].optional) doer[tasks[i].groups.back()] = i;
    }
    for (std::size_t i = 0; i < tasks.size(); ++i) {
      for (const int group : tasks[i].groups) {
        if (tasks[i].optional && doer.contains(group)) parts_[i].push_back(doer[group]);
      }
      // Below this, compiling the alternatives costs more than any of them could ever save.
      if (tasks[i].flops < 1e5 && Sandbox(tasks[i].candidates[0]).bytes() < 100'000) continue;
      if (tasks[i].optional || tasks[i].candidates.size() > 1) enter(i);
      for (const std::size_t part : parts_[i]) enter(part);
    }
  }

  std::vector<Pick> pick(const Progress& progress) {
    measure_unknown(progress);
    std::vector<bool> chosen(tasks_.size());
    for (std::size_t i = 0; i < tasks_.size(); ++i) chosen[i] = !tasks_[i].optional;
    for (std::size_t i = 0; i < tasks_.size(); ++i) {
      if (!tasks_[i].optional ||
          !std::ranges::all_of(parts_[i], [&](std::size_t part) { return chosen[part]; }))
        continue;
      double apart = 0;
      for (const std::size_t part : parts_[i]) apart += verdict(part).microseconds;
      chosen[i] = keys_[i].empty() || verdict(i).microseconds < apart;
      for (const std::size_t part : parts_[i]) chosen[part] = !chosen[i];
    }
    std::vector<Pick> picks;
    for (std::size_t i = 0; i < tasks_.size(); ++i) {
      if (chosen[i]) picks.push_back({&tasks_[i], &tasks_[i].candidates[verdict(i).candidate]});
    }
    return picks;
  }

 private:
  /// Makes a task one that needs a verdict. Tasks with the same kernels share one.
  void enter(std::size_t task) {
    std::string identity = target_.name;
    for (const Candidate& candidate : tasks_[task].candidates) {
      for (const Launch& launch : candidate.launches) identity += kernel_key(launch.source, target_);
    }
    keys_[task] = "choice-" + fingerprint(identity);
    if (verdicts_.contains(keys_[task])) return;
    const std::optional<Verdict> known = recall(task);
    verdicts_[keys_[task]] = known.value_or(Verdict{});
    if (!known) unknown_.push_back(task);
  }

  Verdict verdict(std::size_t task) const {
    return keys_[task].empty() ? Verdict{} : verdicts_.at(keys_[task]);
  }

  std::optional<Verdict> recall(std::size_t task) {
    const auto record = records_.find(keys_[task]);
    std::istringstream fields(record.value_or(""));
    Verdict known;
    if (!(fields >> known.candidate >> known.microseconds) ||
        known.candidate >= tasks_[task].candidates.size())
      return std::nullopt;
    try {
      for (const Launch& launch : tasks_[task].candidates[known.candidate].launches) {
        if (launch.open_library) launch.open_library();
      }
    } catch (const DeviceError&) {
      return std::nullopt;  // The library that won is not on this machine.
    }
    records_.keep(keys_[task], *record);
    return known;
  }

  void measure_unknown(const Progress& progress) {
    if (unknown_.empty()) return;
    std::vector<Pick> entrants;
    std::int64_t bytes = 0;
    for (const std::size_t task : unknown_) {
      for (const Candidate& candidate : tasks_[task].candidates) {
        entrants.push_back({&tasks_[task], &candidate});
        bytes = std::max(bytes, Sandbox(candidate).bytes());
      }
    }
    code_.compile(entrants);
    const Stopwatch stopwatch(device_, target_);
    memory_ = noise(device_, bytes, stopwatch.stream());
    for (std::size_t done = 0; done < unknown_.size(); ++done) {
      const std::string& key = keys_[unknown_[done]];
      const Verdict best = verdicts_[key] = race(tasks_[unknown_[done]], stopwatch);
      const std::string record = text("{} {}", best.candidate, best.microseconds);
      records_.add(key, record);
      records_.keep(key, record);
      if (progress) progress("timing kernels", done + 1, unknown_.size());
    }
  }

  Verdict race(const Task& task, const Stopwatch& stopwatch) {
    Verdict best;
    for (std::size_t i = 0; i < task.candidates.size(); ++i) {
      const Candidate& candidate = task.candidates[i];
      const Sandbox sandbox(candidate);
      double microseconds = never;
      try {
        microseconds = stopwatch.microseconds(code_.load(candidate), [&](const Pointer& pointer) {
          return offset_by(memory_.get(), sandbox.offset(pointer));
        });
      } catch (const DeviceError& error) {
        // A library may be missing, or may decline; tfkiln's own kernels may not fail.
        if (std::ranges::none_of(candidate.launches,
                                 [](const Launch& launch) { return bool(launch.open_library); })) {
          fail<DeviceError>("the kernel '{}' for {} failed: {}", candidate.name, task.origin, error.what());
        }
      }
      if (logs_)
        fmt::print(stderr, "tfkiln: {:9.2f} us  {:8.4f} GFLOP  {}  {}\n", microseconds, task.flops / 1e9,
                   task.origin, candidate.name);
      if (microseconds < best.microseconds) best = {i, microseconds};
    }
    return best;
  }

  std::span<const Task> tasks_;
  const Device& device_;
  const Target& target_;
  CodeLibrary& code_;
  RecordStore& records_;
  const bool logs_ = std::getenv("TFKILN_LOG_TUNING") != nullptr;
  /// Empty for a task that takes its first candidate untimed.
  std::vector<std::string> keys_;
  /// The tasks that each optional one would replace.
  std::vector<std::vector<std::size_t>> parts_;
  std::map<std::string, Verdict> verdicts_;
  std::vector<std::size_t> unknown_;
  Memory memory_;
};

}  // namespace

std::vector<Pick> tune(std::span<const Task> tasks, const Device& device, const Target& target,
                       CodeLibrary& code, RecordStore& records, const Progress& progress) {
  return Tuner(tasks, device, target, code, records).pick(progress);
}

}  // namespace tfkiln::cuda
