#include "tensorflow_op/tensors.h"

#include <utility>

namespace tfkiln::tensorflow {

Owned<Value> input_of(Context* context, std::size_t position) {
  const Checked status;
  Value* value = nullptr;
  api().GetInput(context, static_cast<int>(position), &value, status.get());
  status.check();
  return {value, api().DeleteTensor};
}

Tensor to_tensor(Owned<Value> value, DType dtype) {
  Shape shape(api().NumDims(value.get()));
  for (int axis = 0; std::int64_t& extent : shape) extent = api().Dim(value.get(), axis++);
  if (element_count(shape) == 0) return {dtype, std::move(shape)};
  void* data = api().TensorData(value.get());
  if (dtype != DType::string)
    return {dtype, std::move(shape), {std::shared_ptr<Value>(std::move(value)), data}};
  Tensor strings(dtype, std::move(shape));
  for (const auto* source = static_cast<const String*>(data);
       std::string& element : strings.values<std::string>()) {
    element.assign(api().StringGetDataPointer(source), api().StringGetSize(source));
    ++source;
  }
  return strings;
}

void set_output(Context* context, std::size_t position, const Value* value) {
  const Checked status;
  api().SetOutput(context, static_cast<int>(position), value, status.get());
  status.check();
}

void set_output(Context* context, std::size_t position, const Tensor& tensor, tf::DataType type) {
  const Shape& shape = tensor.shape();
  const auto rank = static_cast<int>(shape.size());
  if (tensor.dtype() != DType::string && tensor.size() > 0) {
    // TensorFlow never reuses memory that it does not own for another op's output.
    const auto release = [](void* /*data*/, std::size_t /*length*/, void* holder) {
      delete static_cast<Tensor*>(holder);
    };
    const Owned<Value> value(api().NewTensor(static_cast<int>(type), shape.data(), rank, tensor.data(),
                                             tensor.byte_size(), release, new Tensor(tensor)),
                             api().DeleteTensor);
    return set_output(context, position, value.get());
  }
  const Checked status;
  const Owned<Value> value(
      api().AllocateOutput(context, static_cast<int>(position), static_cast<int>(type), shape.data(), rank,
                           tensor.size() * sizeof(String), status.get()),
      api().DeleteTensor);
  status.check();
  auto* target = static_cast<String*>(api().TensorData(value.get()));
  for (const std::string& element : tensor.values<std::string>())
    api().StringCopy(target++, element.data(), element.size());
}

}  // namespace tfkiln::tensorflow
