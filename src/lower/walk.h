#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "lower/model.h"
#include "lower/step.h"

// Lowering a whole function of a model.

namespace tfkiln::lower {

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
  /// Whether it needs a value that depends on data: a branch's condition, a loop's bound, an axis.
  bool waits_for_data = false;
};

/// Sees each node that runs, with its operands, before it is lowered.
using Observer = std::function<void(const tf::Node& node, std::span<const std::shared_ptr<Object>> operands)>;

struct Walk {
  /// The model's `main`, or one of its initializers.
  const tf::Function* function = nullptr;
  /// The run's inputs: the function's arguments, and then the values of `variables`.
  std::vector<ir::Type> inputs;
  /// The variables that are inputs. All others have their initial values as constants.
  std::vector<std::string> variables;
  /// If set, the walk is a survey with made-up data, which adds a verdict for each node. It takes every
  /// branch that is not ruled out by constants, and goes on past the nodes that fail.
  std::vector<Verdict>* verdicts = nullptr;
  Observer observer;
};

/// Lowers the function, handing each step to the executor. An error names the node at fault.
void walk(Model& model, const Walk& request, Executor& executor);

/// Whether the node's op is one that tfkiln has, whatever its operands.
bool is_known_op(const tf::Node& node);

}  // namespace tfkiln::lower
