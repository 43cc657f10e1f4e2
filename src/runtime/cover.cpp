#include "runtime/cover.h"

#include "runtime/first_stage.h"
#include "runtime/samples.h"

namespace tfkiln::runtime {

void cover(const Profile& range, lower::Model& model, const lower::Walk& walk,
           const Executables& executables) {
  if (range.is_point() || range.from_call || !executables.backend().wants_cover()) return;
  const auto stage_at = [&](const InputTypes& inputs) {
    lower::Walk whole = walk;
    whole.inputs.insert(whole.inputs.begin(), inputs.begin(), inputs.end());
    return first_stage(model, whole);
  };
  const Samples samples =
      sample_range(range, [&](const InputTypes& types) { return stage_at(types).has_value(); });
  if (samples.tuned == 0) return;
  const auto graph_at = [&](std::size_t sample) {
    std::optional<Stage> stage = stage_at(samples.types.at(sample));
    if (!stage) stage = stage_at(samples.types.front());
    return executables.finished(stage.value().graph);
  };
  executables.backend().cover({samples.tuned, samples.types.size(), graph_at});
}

}  // namespace tfkiln::runtime
