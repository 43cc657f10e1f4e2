#pragma once

#include <optional>
#include <span>
#include <vector>

#include "cpu/gather.h"

namespace tfkiln::cpu {

/// The part of `program` that instruction `result` needs. The instructions at the positions `given` are not
/// computed: the n-th becomes an `anchor` whose `node` is n.
passes::Program extract(const passes::Program& program, int result, std::span<const int> given = {});

/// A rough count of the cycles that the program takes for each element.
double cycles_per_element(const passes::Program& program);

/// Elements in a block of a domain of this size. A program of one op leaves nothing in the cache, so it takes
/// longer blocks.
Index block_size_for(const passes::Program& program, Index size);

/// Runs a scalar program over a block, one instruction at a time. Loads are read in place where they can be,
/// and what is the same along a row or down a column is computed once.
class Interpreter {
 public:
  /// Elements in a block: enough to hide the cost of an instruction, and few enough to stay in the L1 cache.
  static constexpr Index block_size = 2048;

  /// The domain has `width` columns, and no block has more than `capacity` elements. A `reduce` instruction
  /// needs blocks of whole rows.
  Interpreter(Planner& planner, const passes::Program& program, Index width, Index capacity = block_size);

  std::size_t scratch_bytes() const { return scratch_bytes_; }

  /// The values lie in `scratch`, in a buffer or in `given`, which holds those of the `anchor` instructions.
  Span evaluate(const Frame& frame, std::byte* scratch, const Block& block,
                const Span* given = nullptr) const;
  /// Evaluates into `buffer`, through `layout`.
  void store(const Frame& frame, std::byte* scratch, const Block& block, const Strided& layout, void* buffer,
             const Span* given = nullptr) const;

 private:
  struct Step {
    passes::Instruction::Kind kind = passes::Instruction::Kind::map;
    /// Earlier steps.
    std::vector<int> arguments;
    MapLoop map = nullptr;
    ReduceLoop reduce = nullptr;
    /// A buffer, or an anchor's position among the given values.
    Slot slot = 0;
    Strided layout;
    Tensor constant;
    std::size_t element_bytes = 0;
    std::optional<Gatherer> gatherer;
    /// While the step is a single op that may be combined with another.
    std::optional<ir::ScalarOp> op;
    /// Where in the scratch memory the step may write its values.
    std::size_t spare = 0;
  };

  int translate(Planner& planner, const passes::Program& program, const passes::Instruction& instruction,
                const std::vector<int>& steps);
  int add(Step step, DType dtype);
  int add_cast(int step, DType from, DType to);
  void combine_steps();
  /// Makes `step` also do `inner`, its argument on this side, if there is a loop for both.
  static bool absorb(Step& step, const Step& inner, std::size_t side);
  void assign_memory(Index capacity);
  /// Runs the first `count` steps, and returns where their Spans are.
  Span* run(std::size_t count, const Frame& frame, std::byte* scratch, const Block& block,
            const Span* given) const;
  static Span compute(const Step& step, const Frame& frame, const Block& block, const Span* values,
                      const Span* given, void* spare);

  Index width_;
  std::vector<Step> steps_;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace tfkiln::cpu
