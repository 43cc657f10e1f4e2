// Every candidate of every kernel family against the reference evaluator. With no GPU, they are only
// compiled.

#include <gmock/gmock.h>

#include <set>

#include "cuda/cases.h"
#include "cuda/codegen/nvrtc.h"
#include "cuda/executable.h"
#include "cuda/gpu.h"
#include "cuda/parallel.h"
#include "cuda/repertoire.h"
#include "cuda/tasks/tasks.h"
#include "passes/simplify.h"
#include "support/tensors.h"

namespace tfkiln::testing {
namespace {

using cuda::Pick;
using cuda::Task;

struct Mode {
  const char* name;
  Precision precision;
  int capability;
  double tolerance;
  cuda::Search::Aim aim = cuda::Search::Aim::exact;
};

constexpr std::array modes{Mode{"fp16", Precision::fp16, 90, 5e-3},
                           Mode{"bf16", Precision::bf16, 90, 3e-2},
                           Mode{"tf32", Precision::tf32, 80, 5e-3},
                           Mode{"fp32", Precision::fp32, 90, 2e-5},
                           Mode{"fp16_sm80", Precision::fp16, 80, 5e-3},
                           Mode{"fp16_sm75", Precision::fp16, 75, 5e-3},
                           Mode{"fp16_ranged", Precision::fp16, 90, 5e-3, cuda::Search::Aim::secure},
                           Mode{"fp32_ranged", Precision::fp32, 90, 2e-5, cuda::Search::Aim::secure}};

cuda::Target target_for(const KernelCase& test, const Mode& mode) {
  const int shared_kib = mode.capability >= 90 ? 227 : mode.capability >= 80 ? 99 : 64;
  return {.capability = mode.capability,
          .multiprocessors = test.multiprocessors,
          .shared_bytes = shared_kib * 1024,
          .precision =
              test.operands.empty() || mode.precision != Precision::fp16 ? mode.precision : Precision::int8};
}

/// Graphs are quantised after they have been simplified.
ir::Graph prepared(const KernelCase& test) {
  return test.operands.empty() ? passes::simplify(test.make()) : test.make();
}

std::vector<Task> tasks_for(cuda::Layout& layout, const Mode& mode) {
  const cuda::Repertoire nothing(layout.target(), "");
  layout.set_search({mode.aim, &nothing});
  return cuda::make_tasks(layout);
}

/// The first candidate of each task and the libraries' or, if `all`, every candidate.
std::vector<Pick> entrants(const std::vector<Task>& tasks, bool all) {
  std::vector<Pick> picks;
  for (const Task& task : tasks) {
    for (const cuda::Candidate& candidate : task.candidates) {
      if (all || &candidate == task.candidates.data() || candidate.uses_library())
        picks.push_back({&task, &candidate});
    }
  }
  return picks;
}

/// First candidates, with `forced` in the place of whatever does its groups.
std::vector<Pick> picks_with(const std::vector<Task>& tasks, const Pick& forced) {
  std::vector<Pick> picks;
  for (const Task& task : tasks) {
    if (&task == forced.task) {
      picks.push_back(forced);
    } else if (!task.optional && std::ranges::count(forced.task->groups, task.groups.back()) == 0) {
      picks.push_back({&task, task.candidates.data()});
    }
  }
  return picks;
}

/// The name up to its first number, and the features that follow.
std::string family(std::string name) {
  std::erase_if(name, [](char letter) { return letter >= '0' && letter <= '9'; });
  return name;
}

class Compiles : public ::testing::TestWithParam<Mode> {};

TEST_P(Compiles, OneKernelOfEachFamily) {
  std::set<std::string> families;
  std::vector<std::pair<std::string, cuda::Target>> sources;
  for (const KernelCase& test : kernel_cases()) {
    const cuda::Target target = target_for(test, GetParam());
    if (target.capability < test.least_capability) continue;
    const std::vector<Task> tasks = tasks_for(*lay_out(prepared(test), target), GetParam());
    std::vector<std::string> names;
    for (const Pick& pick : entrants(tasks, true)) {
      names.push_back(pick.candidate->name);
      if (!families.insert(family(names.back()) + (GetParam().name == modes[0].name ? test.operands : ""))
               .second)
        continue;
      for (const cuda::Launch& launch : pick.candidate->launches) {
        if (!launch.open_library) sources.emplace_back(launch.source, target);
      }
    }
    if (GetParam().name == modes[0].name) {
      EXPECT_THAT(names, ::testing::Contains(::testing::HasSubstr(test.kernel))) << test.name;
    }
  }
  cuda::parallel_for(sources.size(), [&](std::size_t i) {
    EXPECT_THAT(cuda::compile_kernel(sources[i].first, sources[i].second), ::testing::StartsWith("\177ELF"));
  });
}

INSTANTIATE_TEST_SUITE_P(, Compiles, ::testing::ValuesIn(modes),
                         [](const auto& info) { return info.param.name; });

class Kernels : public GpuTest, public ::testing::WithParamInterface<std::size_t> {
 protected:
  void check(const KernelCase& test, const Mode& mode) {
    const int real_capability = device->target(mode.precision).capability;
    if (mode.capability > real_capability || (mode.capability == 90 && real_capability != 90)) return;
    if (mode.capability < test.least_capability ||
        (!test.operands.empty() && mode.precision != Precision::fp16))
      return;
    cuda::Target target = target_for(test, mode);
    target.emulated = mode.capability != real_capability;
    const auto layout = lay_out(prepared(test), target);
    const std::vector<Task> tasks = tasks_for(*layout, mode);
    const std::vector<Pick> forced =
        entrants(tasks, mode.name == modes[0].name || mode.aim != cuda::Search::Aim::exact);
    cuda::CodeLibrary code(*device, target, records_, {});
    code.compile(forced);
    const auto commons = std::make_shared<cuda::Commons>(*device);
    for (const Pick& pick : forced) {
      SCOPED_TRACE(text("{}, group {}: {}", mode.name, pick.task->groups.back(), pick.candidate->name));
      const auto executable = make_executable(commons, {*layout, picks_with(tasks, pick), code});
      EXPECT_TRUE(
          are_close(run(*executable, graph, inputs), expected, std::max(mode.tolerance, test.rounding)));
    }
  }

  ir::Graph graph;
  std::vector<Tensor> inputs, expected;

 private:
  cuda::RecordStore records_{{}};
};

TEST_P(Kernels, MatchTheEvaluator) {
  const KernelCase& test = kernel_cases()[GetParam()];
  graph = test.make();
  inputs = random_inputs(graph);
  expected = ir::evaluate(graph, inputs);
  for (const Mode& mode : modes) check(test, mode);
}

INSTANTIATE_TEST_SUITE_P(, Kernels, ::testing::Range<std::size_t>(0, kernel_cases().size()),
                         [](const auto& info) { return kernel_cases()[info.param].name; });

}  // namespace
}  // namespace tfkiln::testing
