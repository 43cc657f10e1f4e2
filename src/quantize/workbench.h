#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "quantize/samples.h"
#include "runtime/runner.h"

namespace tfkiln::quantize {

/// A stage as it is to be run, and the nodes whose values are wanted.
struct Trial {
  ir::Graph graph;
  std::vector<std::pair<ir::NodeId, std::string>> probes;
};

/// An empty function leaves stages as they are.
using Prepare = std::function<Trial(const ir::Graph& simplified)>;
/// The tensor may be kept.
using Observe = std::function<void(const std::string& label, const Tensor& value)>;

/// Runs variants of a model on the host, lowering it only once for each shape. The model's state never
/// changes. Not thread-safe.
class Workbench {
 public:
  Workbench(std::shared_ptr<const tf::FrozenGraph> graph, std::shared_ptr<plan::Backend> host,
            std::size_t cached_shapes);

  /// Applies to the runs from now on.
  void set_up(Prepare prepare, Observe observe = {});
  std::vector<Tensor> run(const Sample& sample) const;

  struct Setup;

 private:
  std::shared_ptr<Setup> setup_;
  runtime::Runner runner_;
};

}  // namespace tfkiln::quantize
