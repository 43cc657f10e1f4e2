#pragma once

#include <string>

#include "cpu/planner.h"
#include "cpu/strided.h"

namespace tfkiln::cpu {

/// A program's `gather` instruction.
class Gatherer {
 public:
  /// The domain has `width` columns.
  Gatherer(Planner& planner, const passes::Instruction& instruction, DType index_dtype, Index width);

  /// The values lie in the table, or densely in `spare`.
  Span read(const Frame& frame, const Block& block, const Span& index, void* spare) const;

 private:
  template <class T, class Position>
  Span read_as(const Frame& frame, const Block& block, const Span& index, T* spare) const;

  Slot table_;
  Strided layout_;
  std::size_t element_bytes_;
  bool has_long_indices_;
  Index rows_, stride_;
  std::string range_error_;
};

}  // namespace tfkiln::cpu
