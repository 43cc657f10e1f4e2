#pragma once

#include "tensorflow_op/c_api.h"
#include "tf/graph.h"

// Tensors into and out of a kernel. Numbers are shared rather than copied.

namespace tfkiln::tensorflow {

Owned<Value> input_of(Context* context, std::size_t position);
/// The tensor keeps TensorFlow's alive.
Tensor to_tensor(Owned<Value> value, DType dtype);

void set_output(Context* context, std::size_t position, const Value* value);
void set_output(Context* context, std::size_t position, const Tensor& tensor, tf::DataType type);

}  // namespace tfkiln::tensorflow
