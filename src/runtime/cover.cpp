#include "runtime/cover.h"

#include <optional>
#include <utility>

#include "runtime/samples.h"

namespace tfkiln::runtime {
namespace {

/// Nothing if the model rejects the inputs, or starts with host code.
std::optional<ir::Graph> first_stage(lower::Model& model, lower::Walk walk, const InputTypes& inputs) {
  struct Enough {};
  struct Catcher final : lower::Executor {
    lower::Outcome perform(lower::Step /*step*/, ir::Graph graph) override {
      if (!graph.outputs.empty()) caught = std::move(graph);
      throw Enough{};
    }
    void on_long_loop() override { throw Enough{}; }

    std::optional<ir::Graph> caught;
  };
  walk.inputs.insert(walk.inputs.begin(), inputs.begin(), inputs.end());
  Catcher catcher;
  try {
    lower::walk(model, walk, catcher);
  } catch (const Enough&) {
    return std::move(catcher.caught);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a call with these shapes will report it.
  }
  return std::nullopt;
}

}  // namespace

void cover(const Profile& range, lower::Model& model, const lower::Walk& walk,
           const Executables& executables) {
  if (range.is_point() || range.from_call || !executables.backend().wants_cover()) return;
  const Samples samples = sample_range(
      range, [&](const InputTypes& types) { return first_stage(model, walk, types).has_value(); });
  if (samples.tuned == 0) return;
  const auto graph_at = [&](std::size_t sample) {
    std::optional<ir::Graph> graph = first_stage(model, walk, samples.types.at(sample));
    if (!graph) graph = first_stage(model, walk, samples.types.front());
    return executables.finished(graph.value());
  };
  executables.backend().cover({samples.tuned, samples.types.size(), graph_at});
}

}  // namespace tfkiln::runtime
