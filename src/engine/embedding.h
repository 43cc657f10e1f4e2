#pragma once

#include "engine/engine_file.h"
#include "tf/graph.h"
#include "tfkiln/engine.h"

namespace tfkiln::engine {

/// Engines over a graph that does not come from a file of its own.
struct Embedding {
  /// The options that choose a signature or tensors are not read.
  static Engine build(tf::FrozenGraph graph, const BuildOptions& options);
  /// Nor is the file's archive.
  static Engine load(tf::FrozenGraph graph, EngineFile file, const LoadOptions& options);
  /// All that Engine::save writes but the archive.
  static EngineFile describe(const Engine& engine);

  using State = Engine::State;
  static const State& state_of(const Engine& engine) { return *engine.state_; }

 private:
  using Graph = std::shared_ptr<const tf::FrozenGraph>;
  using Plan = std::function<void(const Engine&)>;

  /// Calibrates, and makes and plans engines until the guard accepts one. Of the options it reads the device,
  /// the threads, the progress and all that concerns precision.
  static Engine settle(const Graph& graph, EngineFile file, const BuildOptions& options, const Plan& plan);
};

}  // namespace tfkiln::engine
