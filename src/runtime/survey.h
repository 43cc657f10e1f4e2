#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "tf/graph.h"

// What would become of each node of a model, found with no device and no data.

namespace tfkiln::runtime {

struct Verdict {
  /// In rising order: a node that is lowered several times keeps the highest.
  enum class Kind : std::uint8_t {
    folded,       ///< Costs nothing at run time: a constant, shape arithmetic, control flow.
    device,       ///< Compiled for the backend.
    host,         ///< Runs as host code between stages.
    unsupported,  ///< See `reason`.
  };

  std::string node, op;
  Kind kind = Kind::folded;
  std::string reason;
};

/// One verdict for each node that can run, in order; branches that are never taken have none. `inputs`
/// defaults to example_inputs().
std::vector<Verdict> survey(const tf::FrozenGraph& graph, std::span<const ir::Type> inputs = {});

/// The feeds' declared types, with example extents where they are unknown.
std::vector<ir::Type> example_inputs(const tf::FrozenGraph& graph);

}  // namespace tfkiln::runtime
