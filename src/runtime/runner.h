#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lower/model.h"
#include "plan/backend.h"
#include "runtime/profiles.h"
#include "tf/graph.h"

namespace tfkiln::runtime {

using tfkiln::Array;
using tfkiln::RunOptions;

struct RunnerOptions {
  ShapePolicy shapes;
  /// For a runner on a GPU, a CPU backend. It gets the small stages that go from host memory to host code,
  /// such as the index arithmetic between two sparse ops, which would cost a round trip each.
  std::shared_ptr<plan::Backend> host_backend;
  /// Applied to each simplified stage before the backend gets it. Called from several threads.
  std::function<ir::Graph(ir::Graph)> rewrite;
};

/// What is cached for one set of input types.
struct PlanSummary {
  std::vector<ir::Type> inputs;
  /// Of the latest path that was planned to its end; empty if there is none.
  std::vector<ir::Type> outputs;
  /// Compiled graphs and calls of host code along that path.
  std::size_t stages = 0, host_calls = 0;
};

/// Runs a frozen graph on one backend, planning for each new set of input shapes. Thread-safe; calls wait for
/// each other only while planning, or if the model writes state.
///
/// Inputs are in the order of FrozenGraph::feeds, and outputs in that of its fetches. An input has its feed's
/// dtype, or is float16 for float32; anything else, or a shape that the feed rules out, is an InputError.
class Runner {
 public:
  /// Runs the initializers. Throws an UnsupportedError that lists every node that cannot run.
  Runner(std::shared_ptr<const tf::FrozenGraph> graph, std::shared_ptr<plan::Backend> backend,
         const RunnerOptions& options = {});
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner();

  /// An output that holds an array is written in place, and must have the result's dtype and shape. The
  /// others are allocated. A run that fails leaves the variables as they were.
  void run(std::span<const Array> inputs, std::span<std::optional<Array>> outputs,
           const RunOptions& options = {}) const;
  std::vector<Tensor> run(std::span<const Tensor> inputs) const;
  /// As run(), but the model's state does not change.
  std::vector<Tensor> rehearse(std::span<const Tensor> inputs) const;

  /// A call that needs neither this runner nor its graph, to be made once. Each weight that nothing else
  /// holds is then freed as soon as the device has its own copy. Null unless the plan is one stage, with no
  /// state.
  std::function<std::vector<Tensor>()> detached(std::vector<Array> inputs) const;

  /// Throws an UnsupportedError that lists every node that cannot run. With no types, it takes examples.
  void check(std::span<const ir::Type> inputs) const;
  /// Compiles what can be known without data: all of the plan, or up to the first value that it depends on.
  /// Returns whether the plan is known to its end.
  bool prepare(std::span<const ir::Type> inputs) const;
  /// Compiles all that these inputs need. The model's state does not change.
  void prepare(std::span<const Array> inputs) const;

  // If these three fail, they add nothing.
  /// Adds the profiles that the samples make, and compiles for all of those and for the samples.
  void add_profiles(std::span<const std::vector<Array>> samples) const;
  /// Adds the range, compiles for it, and checks that the model can run at both ends.
  void add_profile(const InputTypes& low, const InputTypes& high) const;
  /// Adds profiles as another runner had them, and compiles for their ranges if asked to.
  void restore(std::span<const Profile> profiles, bool covers) const;
  const Profiles& profiles() const;

  /// The initialised model, for walks that change nothing.
  lower::Model& model() const;
  std::size_t plans_built() const;
  /// Most recently used first.
  std::vector<PlanSummary> plans() const;
  /// The kernels of every stage, and a row for each host call, in order. The model's state does not change.
  std::vector<plan::KernelProfile> profile(std::span<const Array> inputs) const;
  /// The sum of Executable::memory_bytes over all that is cached.
  std::size_t memory_bytes() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tfkiln::runtime
