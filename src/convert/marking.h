#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "convert/flat_graph.h"

// Which nodes an engine may take, each judged by itself.

namespace tfkiln::lower {
struct Verdict;
}

namespace tfkiln::convert {

enum class Role : std::uint8_t {
  tensorflow,
  engine,
  /// Computed from weights alone. Each segment that reads it has a copy, and so has TensorFlow.
  constant,
};

struct Mark {
  Role role = Role::engine;
  /// Why the node stays in TensorFlow.
  std::string reason;
  /// Whether tfkiln could not even run it in a standalone engine.
  bool is_unsupported = false;
};

struct Rules {
  std::set<std::string, std::less<>> denied_ops;
  /// The nodes whose values TensorFlow's loader may replace.
  std::set<std::string, std::less<>> asset_nodes;
  /// Whether callers may feed a PlaceholderWithDefault that is not among the feeds.
  bool defaults_may_be_fed = false;
};

/// One mark for each node of `graph.main`. `verdicts` are a survey's, of the same model.
std::vector<Mark> mark_nodes(const FlatGraph& graph, const Rules& rules,
                             const std::vector<lower::Verdict>& verdicts);

}  // namespace tfkiln::convert
