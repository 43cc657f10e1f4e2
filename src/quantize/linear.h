#pragma once

#include <optional>
#include <vector>

#include "ir/builder.h"

namespace tfkiln::quantize {

/// A sum of tensors of one shape, each times a row, plus a row. A *row* is a constant scalar, or a vector
/// over the last axis. Scales, biases and quantising factors meet here, so that each term costs one
/// multiply-add.
class Linear {
 public:
  /// `factor` and `offset` may be null.
  explicit Linear(ir::Value tensor, ir::Value factor = {}, ir::Value offset = {});

  Linear times(ir::Value row) const;
  Linear plus(ir::Value row) const;
  /// Terms that have the same factor are added first.
  Linear plus(const Linear& other) const;
  /// The same form for a Reshape or Slice of the sum; nothing if that would move the rows.
  std::optional<Linear> moved(const ir::Node& movement) const;

  std::size_t size() const { return terms_.size(); }
  ir::Value value() const;

 private:
  struct Term {
    ir::Value tensor, factor;
  };

  std::vector<Term> terms_;
  ir::Value offset_;
};

}  // namespace tfkiln::quantize
