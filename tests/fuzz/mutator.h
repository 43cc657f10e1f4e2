#pragma once

#include <cstdint>
#include <random>
#include <string>

#include "tfkiln/tensor.h"

namespace google::protobuf {
class Message;
}

namespace tfkiln::fuzz {

/// Random changes, which follow from the seed alone.
class Mutator {
 public:
  explicit Mutator(std::uint64_t seed) : random_(seed) {}

  /// `count` is positive.
  std::size_t below(std::size_t count) { return random_() % count; }
  bool one_in(std::size_t count) { return below(count) == 0; }
  template <class Items>
  auto& one_of(Items& items) {
    return *std::next(std::begin(items), below(std::size(items)));
  }

  /// A neighbour of `value`, a small number, or the edge of some type's range.
  std::int64_t integer(std::int64_t value);
  double real(double value);

  /// Flips, overwrites, repeats or drops some bytes, or cuts off the end.
  void change_bytes(std::string& bytes);
  /// Changes, drops or repeats a few fields at any depth, so that the message still parses.
  void change_fields(google::protobuf::Message& message);
  /// A copy with another element, extent, rank or dtype.
  Tensor changed(const Tensor& tensor);

 private:
  Shape changed(Shape shape);
  void change_element(const Tensor& tensor);

  std::mt19937_64 random_;
};

}  // namespace tfkiln::fuzz
