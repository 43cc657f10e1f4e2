#include "cuda/range_compiler.h"

#include <set>

#include "base/text.h"
#include "cuda/codegen/nvrtc.h"
#include "cuda/parallel.h"
#include "cuda/tasks/tasks.h"
#include "cuda/tuner.h"
#include "ir/text.h"

namespace tfkiln::cuda {
namespace {

std::string record_key_for(const Target& target) {
  return "repertoire-" + ir::fingerprint(text("{} {} {} {}", target.name, static_cast<int>(target.precision),
                                              target.workspace_bytes, templates_key(target)));
}

/// Those that are too large for such kernels are left out.
std::vector<std::unique_ptr<Layout>> lay_out_samples(const plan::Range& range, const Target& target,
                                                     std::size_t first, std::size_t end) {
  std::vector<std::unique_ptr<Layout>> layouts(end - first);
  parallel_for(layouts.size(),
               [&](std::size_t i) { layouts[i] = lay_out(range.graph_at(first + i), target); });
  std::erase_if(layouts, [](const auto& layout) { return layout->is_huge(); });
  return layouts;
}

}  // namespace

RangeCompiler::RangeCompiler(Commons& commons, Target target, RecordStore& records, Progress progress)
    : commons_(commons),
      target_(std::move(target)),
      records_(records),
      progress_(std::move(progress)),
      record_key_(record_key_for(target_)),
      repertoire_(target_, records.find(record_key_).value_or("")),
      planner_(repertoire_, [this](const Layout& layout, std::span<const Task> tasks) {
        is_recorded_ = false;
        CodeLibrary code = open_library();
        return time_candidates(layout, tasks, commons_.device, code, records_, progress_);
      }) {}

void RangeCompiler::cover(const plan::Range& range) {
  const std::scoped_lock lock(mutex_);
  const auto tuned = lay_out_samples(range, target_, 0, range.tuned);
  std::string graphs;
  for (const auto& layout : tuned) graphs += ir::print(layout->graph());
  if (const std::string name = ir::fingerprint(graphs); !repertoire_.ranges.contains(name)) {
    learn(range, tuned);
    repertoire_.ranges.insert(name);
    is_recorded_ = false;
  }
  catch_up();
  const CodeLibrary code = open_library();
  for (const std::string& key : repertoire_.kernels()) {
    if (functions_.contains(key)) continue;
    if (auto function = code.load_recorded(key)) functions_[key] = std::move(function);
  }
  hold_weights(tuned);
}

void RangeCompiler::learn(const plan::Range& range, std::span<const std::unique_ptr<Layout>> tuned) {
  constexpr std::size_t probes_at_once = 16;
  constexpr double worth_a_study = 0.06;
  const auto study = [&](Layout& layout) {
    planner_.study(layout);
    catch_up();
  };
  for (const auto& layout : tuned) study(*layout);
  for (const auto& layout : tuned) planner_.secure(*layout);
  // Between the tuned sizes, the known tiles may leave much of the GPU idle.
  std::size_t studies_left = range.tuned;
  for (std::size_t first = range.tuned; first < range.count; first += probes_at_once) {
    const std::size_t end = std::min(first + probes_at_once, range.count);
    for (const auto& layout : lay_out_samples(range, target_, first, end)) {
      if (studies_left > 0 && planner_.promise(*layout) > worth_a_study) {
        study(*layout);
        --studies_left;
      }
      planner_.secure(*layout);
    }
    if (progress_) progress_("probing shapes", end, range.count);
  }
}

Schedule RangeCompiler::schedule(Layout& layout) {
  const std::scoped_lock lock(mutex_);
  CodeLibrary code = open_library();
  const RangePlanner::Plan plan =
      planner_.plan(layout, [&](const Candidate& candidate) { return code.can_open(candidate); });
  catch_up();
  code.compile(plan.picks);
  for (const Pick& pick : plan.picks) code.keep(*pick.candidate);
  return {layout, plan.picks, code};
}

void RangeCompiler::catch_up() {
  const std::vector<std::string> sources = planner_.take_admitted();
  CodeLibrary code = open_library();
  code.compile(sources);
  for (const std::string& source : sources) {
    code.keep(source);
    const std::string key = kernel_key(source, target_);
    functions_[key] = code.load_recorded(key);
  }
  if (!std::exchange(is_recorded_, true) || !sources.empty())
    records_.keep(record_key_, repertoire_.to_record());
}

void RangeCompiler::hold_weights(std::span<const std::unique_ptr<Layout>> samples) {
  // A constant that only one sample has comes from its shape, and is of no use to others.
  std::map<std::string, const Layout*> first_user;
  std::vector<Pointer> common;
  for (const auto& layout : samples) {
    const auto note = [&](const Pointer& pointer) {
      if (pointer.weight &&
          first_user.try_emplace(pointer.weight->key, layout.get()).first->second != layout.get())
        common.push_back(pointer);
    };
    for (const Task& task : planner_.recall(*layout)) {
      for (const Candidate& candidate : task.candidates) {
        if (!repertoire_.has(candidate)) continue;
        for (const Launch& launch : candidate.launches) for_each_pointer(launch, note);
      }
    }
  }
  weights_.merge(commons_.weights.provide(commons_.device, common));
}

}  // namespace tfkiln::cuda
