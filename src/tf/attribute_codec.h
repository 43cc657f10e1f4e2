#pragma once

#include <functional>
#include <span>

#include "tf/graph.h"
#include "tf/proto/tensorflow.pb.h"

// Attributes out of their protobuf messages. Malformed ones throw ModelError.

namespace tfkiln::tf {

DataType decode(proto::DataType type);
PartialShape decode(const proto::Shape& shape);
/// The shape of stored elements, which has no unknown extent.
Shape decode_exact(const proto::Shape& shape);
/// Makes each element of a bool tensor, which it owns, 0 or 1: a file may hold any byte.
void normalize_booleans(const Tensor& tensor);

class AttributeDecoder {
 public:
  using Resolver = std::function<FunctionName(const proto::FunctionCall&)>;

  /// `blobs` are an archive's.
  explicit AttributeDecoder(std::span<const Tensor> blobs = {}) : blobs_(blobs) {}

  /// From now on, tensors may share the memory of their messages, which must outlive them.
  void borrow_elements() { borrows_ = true; }

  /// A tensor of a type that is no DType decodes as that DataType, so that only running its node fails.
  Attribute decode(const proto::Attribute& attribute, const Resolver& resolve);

 private:
  Tensor decode(const proto::Tensor& message);
  Attribute decode(const proto::Attribute::List& list, const Resolver& resolve);
  Tensor expand(const proto::Tensor& message, DType dtype, const Shape& shape);

  std::span<const Tensor> blobs_;
  bool borrows_ = false;
  /// What is left of the memory that a model's constants may take beyond the values that they list.
  std::int64_t spare_bytes_ = std::int64_t{1} << 31;
};

}  // namespace tfkiln::tf
