#include "tf/attribute_encoder.h"

#include "base/file.h"

namespace tfkiln::tf {
namespace {

void encode_tensor(const Tensor& tensor, proto::Tensor& message, const ElementStore& store) {
  message.set_dtype(encode(to_data_type(tensor.dtype())));
  encode(PartialShape(tensor.shape()), *message.mutable_tensor_shape());
  if (tensor.dtype() == DType::string) {
    for (const std::string& value : tensor.values<std::string>()) message.add_string_val(value);
  } else if (!store || !store(tensor, message)) {
    message.set_tensor_content(bytes_of(tensor));
  }
}

template <class T>
void encode_value(const T& value, proto::Attribute& message, const ElementStore& store) {
  if constexpr (std::is_same_v<T, bool>) message.set_b(value);
  if constexpr (std::is_same_v<T, std::int64_t>) message.set_i(value);
  if constexpr (std::is_same_v<T, float>) message.set_f(value);
  if constexpr (std::is_same_v<T, std::string>) message.set_s(value);
  if constexpr (std::is_same_v<T, DataType>) message.set_type(encode(value));
  if constexpr (std::is_same_v<T, PartialShape>) encode(value, *message.mutable_shape());
  if constexpr (std::is_same_v<T, Tensor>) encode_tensor(value, *message.mutable_tensor(), store);
  if constexpr (std::is_same_v<T, FunctionName>) message.mutable_func()->set_name(value.name);
}

template <class T>
void encode_value(const std::vector<T>& items, proto::Attribute& message, const ElementStore& store) {
  proto::Attribute::List& list = *message.mutable_list();
  for (const auto& item : items) {
    if constexpr (std::is_same_v<T, bool>) list.add_b(item);
    if constexpr (std::is_same_v<T, std::int64_t>) list.add_i(item);
    if constexpr (std::is_same_v<T, float>) list.add_f(item);
    if constexpr (std::is_same_v<T, std::string>) list.add_s(item);
    if constexpr (std::is_same_v<T, DataType>) list.add_type(encode(item));
    if constexpr (std::is_same_v<T, PartialShape>) encode(item, *list.add_shape());
    if constexpr (std::is_same_v<T, Tensor>) encode_tensor(item, *list.add_tensor(), store);
    if constexpr (std::is_same_v<T, FunctionName>) list.add_func()->set_name(item.name);
  }
}

}  // namespace

proto::DataType encode(DataType type) { return static_cast<proto::DataType>(type); }

void encode(const PartialShape& shape, proto::Shape& message) {
  message.set_unknown_rank(!shape);
  for (const std::int64_t extent : shape.value_or(Shape{})) message.add_dim()->set_size(extent);
}

void encode(const Attribute& attribute, proto::Attribute& message, const ElementStore& store) {
  std::visit([&](const auto& value) { encode_value(value, message, store); }, attribute);
}

}  // namespace tfkiln::tf
