#pragma once

#include <vector>

#include "tf/graph.h"

namespace tfkiln::convert {

/// Which nodes lie inside a TF1 condition or loop, where a run may skip them or run them many times.
class Liveness {
 public:
  /// The function is ordered as a FlatGraph's.
  explicit Liveness(const tf::Function& function);

  /// As a control input. The Merge or Exit that ends a construct lies outside it, as does its Switch.
  bool may_be_dead(int node) const { return is_inside_[node]; }
  bool may_be_dead(tf::Edge edge) const { return is_inside_[edge.node] || is_switch_[edge.node]; }

 private:
  std::vector<bool> is_inside_, is_switch_;
};

}  // namespace tfkiln::convert
