#pragma once

#include <memory>
#include <vector>

#include "engine/engine_file.h"
#include "engine/ports.h"
#include "quantize/stage_rewriter.h"
#include "runtime/runner.h"
#include "tfkiln/engine.h"

namespace tfkiln {

struct Engine::State {
  State(std::shared_ptr<const tf::FrozenGraph> frozen, std::shared_ptr<plan::Backend> device,
        engine::EngineFile file);

  /// For a runner of the same stages on the same device.
  runtime::RunnerOptions runner_options(const runtime::ShapePolicy& shapes) const;
  /// Every input in order, converted where Engine::run promises it.
  std::vector<Array> bind(const Tensors& tensors) const;
  /// The inputs that were planned or saved, latest first.
  std::vector<engine::InputTypes> plans() const;

  std::shared_ptr<const tf::FrozenGraph> graph;
  std::shared_ptr<plan::Backend> backend;
  engine::Ports inputs, outputs;
  /// The options in use, and the plans and records that came from a file and go into the next.
  engine::EngineFile saved;
  quantize::StageRewriter rewriter;
  runtime::Runner runner;
  /// Only `device` and `threads` are set.
  LoadOptions asked_for;
};

}  // namespace tfkiln
