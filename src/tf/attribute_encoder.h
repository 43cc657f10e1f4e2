#pragma once

#include <functional>

#include "tf/graph.h"
#include "tf/proto/tensorflow.pb.h"

// Attributes into their protobuf messages.

namespace tfkiln::tf {

proto::DataType encode(DataType type);
void encode(const PartialShape& shape, proto::Shape& message);

/// May store the elements of a numeric tensor elsewhere, and returns whether it did.
using ElementStore = std::function<bool(const Tensor& tensor, proto::Tensor& message)>;

void encode(const Attribute& attribute, proto::Attribute& message, const ElementStore& store = {});

}  // namespace tfkiln::tf
