#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>

#include "tf/graph.h"

// The passes that make a frozen graph's functions out of those in a file. Each throws ModelError for a
// malformed graph.

namespace tfkiln::tf {

/// The most nodes that a model may have once its calls are inlined.
inline constexpr std::size_t max_nodes = 2'000'000;
/// How deep functions, and TF1 loops, may nest.
inline constexpr int max_nesting = 64;

/// Whether the node only calls the function in its attribute "f".
bool is_call(const Node& node);

/// An attribute that keeps a call from being inlined.
inline constexpr std::string_view kept_call_attribute = "_kept_call";

/// Whether the node is a call that is marked for a TPU or for XLA, or has that attribute.
bool stays_a_call(const Node& node);

/// Replaces each call by the nodes of its function, which has been through all these passes already. What
/// depends on the call then depends on the function's effects too. See also stays_a_call().
void inline_calls(Function& caller, const Functions& functions);

/// Leaves each Assert only the data that can make up a constant message, and frees it from the TF1 condition
/// that TensorFlow puts around it, so that checking costs no more than the condition.
void simplify_assertions(Function& function, const Functions& functions);

/// Replaces each TF1 loop by a node of `frame_op`, and adds its body to `functions`.
void extract_frames(Function& function, Functions& functions);

/// What becomes of the edges from NextIteration nodes, which close the cycles of TF1 loops.
enum class Loops : std::uint8_t { refused, kept };

/// Drops the nodes that no result or effect needs, and puts each after its inputs. Nodes that are in such an
/// order already keep it. If loops are kept, their edges alone lead backwards.
void prune(Function& function, Loops loops = Loops::refused);

/// Whether the op changes the variable that is its first input.
bool writes_variable(std::string_view op);

/// Whether a node may change the variable that is its input at a position.
using WritesInput = std::function<bool(const Node& node, std::size_t position)>;

/// The variables that `main`, or a function that it runs, may write; by default, as writes_variable() says.
std::set<std::string, std::less<>> find_written_variables(const Function& main, const Functions& functions,
                                                          const WritesInput& writes = {});

/// Drops from the initializers all that concerns variables and tables which `main` can never see, such as an
/// optimiser's.
void trim_initializers(FrozenGraph& graph);

/// Drops the functions that neither `main` nor an initializer can run.
void trim_functions(FrozenGraph& graph);

Node make_argument(std::string name, std::int64_t index);

}  // namespace tfkiln::tf
