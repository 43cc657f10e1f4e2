#pragma once

#include <cstdint>
#include <vector>

#include "tf/graph.h"

// The few rows of its data that the guard works on.

namespace tfkiln::quantize {

/// A value for each of FrozenGraph::feeds.
using Sample = std::vector<Tensor>;

/// Cuts samples along the first axis, where the model leaves that open.
class Rows {
 public:
  explicit Rows(const tf::FrozenGraph& graph);

  /// How many rows are worth checking: more of a small model, whose rows are cheap.
  std::int64_t wanted() const { return wanted_; }
  /// One, for a sample that cannot be cut.
  std::int64_t count(const Sample& sample) const;
  /// A copy of at most `limit` rows.
  Sample first(const Sample& sample, std::int64_t limit) const;

 private:
  /// The inputs whose first axis is open.
  std::vector<bool> is_open_;
  std::int64_t wanted_;
};

/// A copy of the first rows of a tensor.
Tensor first_rows(const Tensor& tensor, std::int64_t count);

/// Keeps a bounded number of samples, evenly spaced over all that it is offered.
class Reservoir {
 public:
  explicit Reservoir(const Rows& rows) : rows_(&rows) {}

  /// Copies what it keeps.
  void offer(const Sample& sample);
  const std::vector<Sample>& samples() const { return samples_; }

 private:
  const Rows* rows_;
  std::vector<Sample> samples_;
  std::int64_t offered_ = 0, spacing_ = 1;
};

}  // namespace tfkiln::quantize
