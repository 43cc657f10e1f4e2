#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "lower/tracer.h"
#include "tf/graph.h"

namespace tfkiln::lower {

/// A TensorList or TensorArray. It exists only while a model is lowered: its elements are separate values of
/// the IR. Copying a list, and reading or writing an element, take constant time. What TensorFlow rejects
/// throws InputError.
class List : public Object {
 public:
  /// `dtype` is nothing for a list of lists.
  List(std::optional<DType> dtype, tf::PartialShape element_shape, std::int64_t size);

  std::int64_t size() const { return size_; }
  const tf::PartialShape& element_shape() const { return element_shape_; }
  /// Adds to what is known of the elements' shape.
  void refine(const tf::PartialShape& shape);
  void resize(std::int64_t size);
  /// Makes the rows of `tensor` the first elements.
  void set_rows(const Context& c, const Term& tensor);
  void set(const Context& c, std::int64_t index, const Term& element);

  /// An element that was never set reads as zeros.
  Term get(const Context& c, std::int64_t index) const;
  /// An index that depends on data does not split the plan if the list is the rows of one tensor.
  Term get(const Context& c, const Term& index) const;
  /// The elements as the rows of one tensor.
  Term gather(const Context& c, std::span<const std::int64_t> indices) const;
  Term stack(const Context& c) const;
  /// The elements joined along their first axis, and the length of each.
  std::pair<Term, Term> concatenate(const Context& c) const;

  /// Sets the elements at `indices` to the rows of `tensor`.
  void scatter(const Context& c, std::span<const std::int64_t> indices, const Term& tensor);
  /// Sets the first elements to consecutive parts of `tensor`.
  void split(const Context& c, const Term& tensor, std::span<const std::int64_t> lengths);

 private:
  struct Branch;

  Item find(std::int64_t index) const;
  void put(std::int64_t index, Item item);
  void require_index(std::int64_t index) const;
  void require_element(DType dtype, const Shape& shape) const;
  Term zeros(const Context& c, Shape leading) const;

  std::optional<DType> dtype_;
  tf::PartialShape element_shape_;
  std::int64_t size_ = 0;
  /// The first `row_count_` elements are rows of this tensor, unless they have been set since.
  Item rows_;
  std::int64_t row_count_ = 0;
  /// The elements that were set, as a tree whose branches lists share.
  Item tree_;
  /// The shape of the element that was set last.
  tf::PartialShape last_shape_;
};

/// A vector of variants, as opposed to a list of them, which is a scalar.
struct Variants : List {
  explicit Variants(List elements) : List(std::move(elements)) {}
};

}  // namespace tfkiln::lower
