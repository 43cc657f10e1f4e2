#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "quantize/placement.h"

namespace tfkiln::quantize {

/// Applies a recipe to the stages that an engine plans, and remembers what became of each layer. Thread-safe.
class StageRewriter {
 public:
  StageRewriter(Recipe recipe, Gains gains) : recipe_(std::move(recipe)), gains_(std::move(gains)) {}

  /// Takes a simplified graph.
  ir::Graph operator()(ir::Graph stage) const;
  /// Each name once, as it was in the last stage that had it.
  std::vector<LayerPrecision> layers() const;

 private:
  void remember(const std::vector<LayerPrecision>& layers) const;

  Recipe recipe_;
  Gains gains_;
  mutable std::mutex mutex_;
  mutable std::vector<LayerPrecision> layers_;
  mutable std::map<std::string, std::size_t> positions_;
};

}  // namespace tfkiln::quantize
