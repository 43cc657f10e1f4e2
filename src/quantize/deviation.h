#pragma once

#include <cstdint>

#include "tfkiln/tensor.h"

namespace tfkiln::quantize {

/// How far the values of one output lie from the right ones, over any number of samples.
class Deviation {
 public:
  void add(const Tensor& found, const Tensor& wanted);

  /// Infinite if the shapes differ, or a value that is not finite does.
  double relative_l2() const;
  /// That, or a tenth of the worst element's error as a share of the largest value if it is more. For
  /// integers, booleans and strings, the share of the elements that differ.
  double error() const;

 private:
  void add_numbers(const Tensor& found, const Tensor& wanted);
  void add_symbols(const Tensor& found, const Tensor& wanted);

  double error_squares_ = 0, value_squares_ = 0, largest_error_ = 0, largest_value_ = 0;
  std::int64_t symbols_ = 0, wrong_symbols_ = 0;
  bool is_broken_ = false;
};

}  // namespace tfkiln::quantize
