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
};

}  // namespace tfkiln::engine
