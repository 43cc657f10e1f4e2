#include "runtime/first_stage.h"

#include <utility>

namespace tfkiln::runtime {

std::optional<Stage> first_stage(lower::Model& model, const lower::Walk& walk) {
  struct Enough {};
  struct Catcher final : lower::Executor {
    lower::Outcome perform(lower::Step step, ir::Graph graph) override {
      if (!graph.outputs.empty()) caught = {std::move(step), std::move(graph)};
      throw Enough{};
    }
    void on_long_loop() override { throw Enough{}; }

    std::optional<Stage> caught;
  };
  Catcher catcher;
  try {
    lower::walk(model, walk, catcher);
  } catch (const Enough&) {
    return std::move(catcher.caught);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a call with these inputs will report it.
  }
  return std::nullopt;
}

}  // namespace tfkiln::runtime
