#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "passes/view.h"

// What fusion makes of a graph, for both devices. A *buffer* is a node whose value lies in memory, densely:
// an Input, a Constant, or the output of a group.

namespace tfkiln::passes {

/// One step of a scalar program, which is evaluated for each flat index `i` of its domain.
struct Instruction {
  enum class Kind : std::uint8_t {
    load,      ///< buffer[view(i)]
    gather,    ///< buffer[view(i) + arguments[0] * stride], with the range and error of Gather `node`
    constant,  ///< `value`, a tensor of one element
    index,     ///< view(i) as a number
    anchor,    ///< element i of the group's anchor
    map,       ///< `op` of the arguments
    reduce,    ///< `op` over arguments[0] at all the indices in i's row, i / Group::columns
  };

  Kind kind = Kind::load;
  DType dtype = DType::float32;
  ir::ScalarOp op = ir::ScalarOp::add;
  /// Positions of earlier instructions.
  std::vector<int> arguments;
  ir::NodeId buffer = -1;
  /// Merged.
  View view;
  Tensor value;
  ir::NodeId node = -1;
  std::int64_t stride = 0;
};

/// The last instruction is the result. Every other one is used.
using Program = std::vector<Instruction>;

/// An anchor's operand, read in place: the view has the operand's own shape as its extents.
struct Operand {
  ir::NodeId buffer = -1;
  View view;
};

/// One kernel's worth of work, which writes the buffer `output`. It is never empty.
struct Group {
  enum class Kind : std::uint8_t {
    /// `program` over the output's elements.
    loop,
    /// `program` over rows * columns indices, with `reduce` instructions. If the output has `rows` elements
    /// the result is the same along a row, and is stored once for each. Reduced axes always come last in
    /// the domain, so a reduction over other axes shows as loads that are strided along a row.
    rows,
    /// A Dot, Conv, Pool or Attention over `operands`, then `program` over its elements as the epilogue.
    /// Only a Dot's and an Attention's operands may be other than dense; an Attention has no epilogue
    /// (its program is the lone `anchor` instruction), and its q, k and v are contiguous along the last axis.
    compute,
    /// A Concat or Pad of `sources`, one program over each operand's elements. No `program`.
    assemble,
    /// A Scatter, ArgReduce, Scan or TopK over dense `operands`. No `program`.
    single,
  };

  Kind kind = Kind::loop;
  /// The node named above; -1 for `loop` and `rows`.
  ir::NodeId anchor = -1;
  std::vector<Operand> operands;
  std::vector<Program> sources;
  Program program;
  std::int64_t rows = 0, columns = 0;
  /// Has the size and dtype of the result, but may be a Reshape of it.
  ir::NodeId output = -1;

  /// Every buffer that the group reads, once each, in order of first use.
  std::vector<ir::NodeId> reads() const;
  /// The arithmetic of a `compute` group's anchor; zero for the other kinds.
  double flops(const ir::Graph& graph) const;
  /// By buffer, the elements of the output and of what is read.
  std::map<ir::NodeId, std::int64_t> elements_moved(const ir::Graph& graph) const;
  /// The least memory traffic.
  double bytes(const ir::Graph& graph) const;
};

/// Each non-empty graph output is the `output` of a group, and no node is listed twice among the outputs.
struct FusedGraph {
  ir::Graph graph;
  /// Producers come before their readers.
  std::vector<Group> groups;
};

FusedGraph fuse(ir::Graph graph);

/// One line for each group, for tests and debugging.
std::string to_text(const FusedGraph& fused);

}  // namespace tfkiln::passes
