#include "cuda/tuner.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>
#include <map>
#include <mutex>
#include <sstream>

#include "base/text.h"
#include "cuda/codegen/nvrtc.h"
#include "cuda/picks.h"
#include "cuda/test_bench.h"

namespace tfkiln::cuda {
namespace {

/// The time of a candidate that cannot run here, as records keep it.
constexpr double never = 1e30;

/// Tasks with the same kernels, which are timed once and decided together.
struct Contest {
  std::string key;
  std::vector<std::size_t> tasks;
  /// By candidate, alone.
  std::vector<double> microseconds;

  double best() const { return std::ranges::min(microseconds); }
};

/// For each contest, the candidate to take; `declined` leaves optional tasks out.
using Choices = std::vector<int>;
constexpr int declined = TaskList::declined;

template <class Number>
std::vector<Number> numbers_in(const std::optional<std::string>& record) {
  std::istringstream words(record.value_or(""));
  return {std::istream_iterator<Number>(words), {}};
}

/// Two builds at once would disturb each other's timings.
std::mutex one_at_a_time;

class Tuner {
 public:
  Tuner(const Layout& layout, std::span<const Task> tasks, const Device& device, CodeLibrary& code,
        RecordStore& records, const Progress& progress)
      : layout_(layout),
        tasks_(tasks),
        device_(device),
        code_(code),
        records_(records),
        progress_(progress),
        list_(tasks),
        contest_of_(tasks.size(), -1) {}

  std::vector<std::vector<double>> time_all() {
    for (std::size_t i = 0; i < tasks_.size(); ++i) {
      if (!is_trivial(tasks_[i])) enter(i);
    }
    compile_all();
    const std::scoped_lock lock(one_at_a_time);
    TestBench bench(device_, layout_, code_);
    time_alone(bench);
    std::vector<std::vector<double>> times(tasks_.size());
    for (const Contest& contest : contests_) {
      for (const std::size_t task : contest.tasks) times[task] = contest.microseconds;
    }
    return times;
  }

  std::vector<Pick> pick() {
    for (std::size_t i = 0; i < tasks_.size(); ++i) {
      if (is_trivial(tasks_[i])) continue;
      if (tasks_[i].optional || tasks_[i].candidates.size() > 1) enter(i);
      for (const std::size_t part : list_.parts(i)) enter(part);
    }
    if (contests_.empty()) return picks({});
    std::string identity;
    for (const int contest : contest_of_) identity += contest < 0 ? "," : contests_[contest].key;
    const std::string key = "plan-" + ir::fingerprint(identity);
    Choices choices = numbers_in<int>(records_.find(key));
    if (!is_usable(choices)) {
      compile_all();

      const std::scoped_lock lock(one_at_a_time);
      TestBench bench(device_, layout_, code_);
      time_alone(bench);
      choices = settle(bench, best_alone());
      records_.add(key, join(choices, " "));
    }
    records_.keep(key, join(choices, " "));
    return picks(choices);
  }

 private:
  const Task& task_of(const Contest& contest) const { return tasks_[contest.tasks.front()]; }

  void enter(std::size_t task) {
    if (contest_of_[task] >= 0) return;
    std::string identity = text("{} {}", layout_.target().name, tasks_[task].optional);
    for (const Candidate& candidate : tasks_[task].candidates) {
      for (const Launch& launch : candidate.launches)
        identity +=
            text("{} {} {}", kernel_key(launch.source, layout_.target()), launch.blocks, launch.extents);
    }
    const auto [entry, is_new] = by_key_.try_emplace("times-" + ir::fingerprint(identity), contests_.size());
    if (is_new) contests_.push_back({.key = entry->first});
    contests_[entry->second].tasks.push_back(task);
    contest_of_[task] = entry->second;
  }

  /// A record may name a library that this machine lacks.
  bool is_usable(const Choices& choices) const {
    return std::ranges::equal(choices, contests_, [&](int choice, const Contest& contest) {
      const Task& task = task_of(contest);
      return choice == declined ? task.optional
                                : choice >= 0 && choice < std::ssize(task.candidates) &&
                                      code_.can_open(task.candidates[choice]);
    });
  }

  std::vector<Pick> picks(const Choices& choices) const {
    return list_.picks(
        [&](std::size_t task) { return contest_of_[task] < 0 ? 0 : choices[contest_of_[task]]; });
  }

  void compile_all() {
    std::vector<Pick> entrants;
    for (const Task& task : tasks_) entrants.push_back({&task, task.candidates.data()});
    for (const Contest& contest : contests_) {
      for (const Candidate& candidate : task_of(contest).candidates)
        entrants.push_back({&task_of(contest), &candidate});
    }
    code_.compile(entrants);
  }

  void time_alone(TestBench& bench) {
    std::vector<Contest*> unknown;
    for (Contest& contest : contests_) {
      const Task& task = task_of(contest);
      contest.microseconds = numbers_in<double>(records_.find(contest.key));
      const auto still_holds = [&](double time, const Candidate& candidate) {
        return (time != never) == code_.can_open(candidate);
      };
      if (!std::ranges::equal(contest.microseconds, task.candidates, still_holds))
        unknown.push_back(&contest);
    }

    for (std::size_t done = 0; done < unknown.size(); ++done) {
      Contest& contest = *unknown[done];
      const Task& task = task_of(contest);
      contest.microseconds.clear();
      for (const Candidate& candidate : task.candidates) {
        contest.microseconds.push_back(std::min(never, bench.microseconds({&task, &candidate})));
        log("alone", contest.microseconds.back(), task, candidate.name);
      }
      records_.add(contest.key, join(contest.microseconds, " "));
      if (progress_) progress_("timing kernels", done + 1, unknown.size());
    }
  }

  /// A contest's options, with what each costs alone, cheapest first.
  std::vector<std::pair<double, int>> ranking(const Contest& contest) const {
    std::vector<std::pair<double, int>> options;
    for (const double time : contest.microseconds) options.emplace_back(time, options.size());
    if (task_of(contest).optional) {
      double apart = 0;
      for (const std::size_t part : list_.parts(contest.tasks.front()))
        apart += contests_[contest_of_[part]].best();
      options.emplace_back(apart, declined);
    }
    std::ranges::sort(options);
    return options;
  }

  Choices best_alone() const {
    Choices choices;
    for (const Contest& contest : contests_) choices.push_back(ranking(contest).front().second);
    return choices;
  }

  /// Tries each close runner-up in the whole graph, and keeps those that make it faster.
  Choices settle(TestBench& bench, Choices choices) const {
    constexpr double longest_microseconds = 30'000;
    constexpr std::size_t most_steps = 400, most_options = 6;
    const std::vector<Pick> first = picks(choices);
    double roughly = 0;
    for (const Pick& pick : first) {
      const int contest = contest_of_[pick.task - tasks_.data()];
      roughly += contest < 0 ? 1 : contests_[contest].best();
    }
    if (roughly > longest_microseconds || first.size() > most_steps || first.size() == 1) return choices;
    const bool is_long = roughly > Stopwatch::long_microseconds;
    const auto time = [&](const Choices& tried) { return bench.microseconds(picks(tried), roughly); };
    time(choices);  // Brings the GPU's clock to where it will stay.
    double best = time(choices);
    for (std::size_t i = 0; i < contests_.size(); ++i) {
      if (progress_) progress_("timing the model", i, contests_.size());
      const Contest& contest = contests_[i];
      if (is_long && contest.best() * static_cast<double>(contest.tasks.size()) < 0.08 * roughly) continue;
      const auto options = ranking(contest);
      const double close = (is_long ? 1.1 : 1.4) * options[0].first;
      for (std::size_t rank = 1; rank < std::min(options.size(), most_options) && options[rank].first < close;
           ++rank) {
        Choices trial = choices;
        trial[i] = options[rank].second;
        if (picks(trial) == picks(choices)) continue;
        const double tried = time(trial);
        if (is_long) best = time(choices);  // The clock drifts with the heat.
        log("whole", tried, task_of(contest),
            trial[i] == declined ? "apart" : task_of(contest).candidates[trial[i]].name);
        // A gain within the noise would only move the bar.
        if (tried < best - std::max(0.1, (is_long ? 2e-3 : 5e-4) * best)) best = tried, choices = trial;
      }
    }
    if (progress_) progress_("timing the model", contests_.size(), contests_.size());
    return choices;
  }

  void log(std::string_view scope, double microseconds, const Task& task, const std::string& name) const {
    if (logs_)
      fmt::print(stderr, "tfkiln: {} {:9.2f} us  {:8.4f} GFLOP  {}  {}\n", scope, microseconds,
                 task.flops / 1e9, task.origin, name);
  }

  const Layout& layout_;
  std::span<const Task> tasks_;
  const Device& device_;
  CodeLibrary& code_;
  RecordStore& records_;
  const Progress& progress_;
  const bool logs_ = std::getenv("TFKILN_LOG_TUNING") != nullptr;
  const TaskList list_;
  /// By task; negative for one that takes its first candidate untimed.
  std::vector<int> contest_of_;
  std::vector<Contest> contests_;
  std::map<std::string, int> by_key_;
};

}  // namespace

std::vector<Pick> tune(const Layout& layout, std::span<const Task> tasks, const Device& device,
                       CodeLibrary& code, RecordStore& records, const Progress& progress) {
  return Tuner(layout, tasks, device, code, records, progress).pick();
}

std::vector<std::vector<double>> time_candidates(const Layout& layout, std::span<const Task> tasks,
                                                 const Device& device, CodeLibrary& code,
                                                 RecordStore& records, const Progress& progress) {
  return Tuner(layout, tasks, device, code, records, progress).time_all();
}

}  // namespace tfkiln::cuda
