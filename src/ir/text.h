#pragma once

#include <string>
#include <string_view>

#include "ir/graph.h"

// The IR as text, one node a line:
//
//   %0 = input float32[1,8,8,3]
//   %1 = constant float32[1,1,3,1] {0.5,1,2}
//   %2 = conv(%0, %1) float32[1,8,8,1] size=1,1 stride=1,1 dilation=1,1 low=0,0 high=0,0 groups=1
//   %3 = tanh(%2) float32[1,8,8,1]
//   %4 = reduce(%3) float32[1,1,1,1] combine=add axes=1,2
//   return %4
//
// A Map goes by the name of its scalar op, and other nodes by their kind in snake_case, with the fields of
// their struct. Inputs take their positions in order. Origins are left out.

namespace tfkiln::ir {

/// "conv", "arg_reduce", or a Map's scalar op.
std::string_view kind_name(const Operation& operation);
/// "float32[1,8]".
std::string to_string(const Type& type);

/// A constant of more than 16 elements prints as {...}.
std::string print(const Graph& graph);

/// Reads and verifies a graph exactly as written. Names may be any %word, and fields may be left at their
/// defaults (in a window: strides and dilations of 1, no padding). A constant that lists fewer values than
/// it holds repeats them, and {...} is filled with pseudo-random values that depend on its position.
Graph parse(std::string_view source);

}  // namespace tfkiln::ir
