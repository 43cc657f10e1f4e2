#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph.h"
#include "lower/op.h"

// What lowering makes of a model: a sequence of steps. Each is run before the next is made, because the next
// may depend on its outcome; given the same input types and outcomes, the steps are always the same.

namespace tfkiln::lower {

/// Names a tensor for the length of a run. The run's inputs take the first numbers.
using SlotId = std::int64_t;
inline constexpr SlotId no_slot = -1;

/// The elements of a slot, or else constant ones, seen as `type`.
struct Operand {
  ir::Type type;
  SlotId slot = no_slot;
  std::shared_ptr<void> constant;
};

/// An output of a step's graph.
struct Product {
  enum class Use : std::uint8_t {
    later,     ///< By another graph, or by nothing.
    host,      ///< By this step's action.
    result,    ///< It is the model's output number `slot`.
    variable,  ///< It outlives the run.
  };

  ir::Type type;
  Use use = Use::later;
  SlotId slot = no_slot;
};

/// The results go to the slots from `first_result` on, and their types are the outcome.
struct HostCall {
  HostFunction function;
  std::vector<Operand> arguments;
  SlotId first_result = 0;
  std::string origin, op;
  Effect effect = Effect::pure;
};

/// The operand's value is the outcome.
struct Read {
  Operand operand;
};

/// Ends the run.
struct Finish {
  std::vector<ir::Type> result_types;
  /// By position, the results that are not products of this step.
  std::map<std::size_t, Operand> results;
  /// The new value of each variable that was written.
  std::map<std::string, Operand> variables;
};

/// Frees some slots, runs a graph unless it has no outputs, and then does the action.
struct Step {
  std::vector<SlotId> released;
  std::vector<Operand> inputs;
  std::vector<Product> outputs;
  std::variant<std::monostate, HostCall, Read, Finish> action;
  /// Set by an executor that compiles the graph for the CPU, where the engine's other graphs run on a GPU.
  bool stays_on_host = false;
};

struct Outcome {
  std::vector<ir::Type> types;
  std::optional<Tensor> value;
};

class Executor {
 public:
  virtual ~Executor() = default;

  /// `graph` is the step's, and is not yet simplified.
  virtual Outcome perform(Step step, ir::Graph graph) = 0;
  /// Called between the passes of a loop once the walk has grown long. Only a run may go on for ever, so any
  /// other executor throws.
  virtual void on_long_loop() {}
};

}  // namespace tfkiln::lower
