#include "quantize/stage_rewriter.h"

#include <set>

#include "quantize/rewrite.h"

namespace tfkiln::quantize {

ir::Graph StageRewriter::operator()(ir::Graph stage) const {
  const Placement placement(stage, recipe_, gains_);
  remember(placement.layers);
  return placement.inputs.empty() ? std::move(stage) : with_eight_bits(stage, placement);
}

void StageRewriter::remember(const std::vector<LayerPrecision>& layers) const {
  const std::scoped_lock lock(mutex_);
  std::set<std::string_view> seen;
  for (const LayerPrecision& layer : layers) {
    const auto [position, is_new] = positions_.emplace(layer.name, layers_.size());
    if (is_new) layers_.emplace_back();
    LayerPrecision& entry = layers_[position->second];
    if (seen.insert(layer.name).second) {
      entry = layer;
    } else {
      entry.multiply_adds += layer.multiply_adds;
    }
  }
}

std::vector<LayerPrecision> StageRewriter::layers() const {
  const std::scoped_lock lock(mutex_);
  return layers_;
}

}  // namespace tfkiln::quantize
