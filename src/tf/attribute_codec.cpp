#include "tf/attribute_codec.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "tf/rank.h"

namespace tfkiln::tf {
namespace {

/// Fills the tensor from `listed`, `parts` values to an element, and repeats the last element to the end.
template <class Stored, class Listed>
void fill(const Tensor& tensor, const Listed& listed, std::int64_t parts = 1) {
  auto* values = static_cast<Stored*>(tensor.data());
  const std::int64_t total = tensor.size() * parts;
  const std::int64_t given = std::min<std::int64_t>(listed.size() / parts * parts, total);
  for (int i = 0; i < given; ++i) values[i] = static_cast<Stored>(listed[i]);
  for (std::int64_t i = given; i < total; ++i) values[i] = given > 0 ? values[i - parts] : Stored{};
}

template <class Item, class Messages, class Decode>
Attribute decode_each(const Messages& messages, const Decode& decode_one) {
  std::vector<Item> items;
  for (const auto& message : messages) items.push_back(decode_one(message));
  return items;
}

}  // namespace

DataType decode(proto::DataType type) {
  constexpr int reference_offset = 100;
  return type < 0 || type >= 2 * reference_offset ? DataType::invalid
                                                  : static_cast<DataType>(type % reference_offset);
}

PartialShape decode(const proto::Shape& shape) {
  if (shape.unknown_rank()) return std::nullopt;
  if (shape.dim_size() > max_rank) fail<ModelError>("a shape has more than {} axes", max_rank);
  Shape extents;
  for (const auto& dim : shape.dim()) extents.push_back(std::max<std::int64_t>(dim.size(), -1));
  return extents;
}

Shape decode_exact(const proto::Shape& shape) {
  Shape extents = decode(shape).value_or(Shape{});
  try {
    element_count(extents);
  } catch (const InputError& error) {
    throw ModelError(error.what());
  }
  return extents;
}

void normalize_booleans(const Tensor& tensor) {
  if (tensor.dtype() != DType::boolean) return;
  for (std::uint8_t& byte : tensor.values<std::uint8_t>()) byte = byte != 0 ? 1 : 0;
}

Tensor AttributeDecoder::expand(const proto::Tensor& message, DType dtype, const Shape& shape) {
  const auto longest =
      std::max<std::int64_t>(static_cast<std::int64_t>(size_of(dtype)),
                             message.string_val().empty() ? 0 : std::ssize(*message.string_val().rbegin()));
  // A listed value takes a byte of the message at least.
  const auto unlisted = element_count(shape) - static_cast<std::int64_t>(message.ByteSizeLong());
  if (unlisted > spare_bytes_ / longest) {
    fail<ModelError>("a short constant of shape {} takes the model's short constants above 2 GiB",
                     tfkiln::to_string(shape));
  }
  spare_bytes_ -= std::max<std::int64_t>(unlisted, 0) * longest;

  Tensor tensor(dtype, shape);
  // clang-format off
  switch (dtype) {
    case DType::boolean: fill<bool>(tensor, message.bool_val()); break;
    case DType::int8: case DType::uint8: case DType::float8: fill<std::uint8_t>(tensor, message.int_val()); break;
    case DType::int16: case DType::uint16: fill<std::uint16_t>(tensor, message.int_val()); break;
    case DType::int32: fill<std::int32_t>(tensor, message.int_val()); break;
    case DType::int64: fill<std::int64_t>(tensor, message.int64_val()); break;
    case DType::uint32: fill<std::uint32_t>(tensor, message.uint32_val()); break;
    case DType::uint64: fill<std::uint64_t>(tensor, message.uint64_val()); break;
    case DType::float16: case DType::bfloat16: fill<std::uint16_t>(tensor, message.half_val()); break;
    case DType::float32: fill<float>(tensor, message.float_val()); break;
    case DType::float64: fill<double>(tensor, message.double_val()); break;
    case DType::complex64: fill<float>(tensor, message.scomplex_val(), 2); break;
    case DType::complex128: fill<double>(tensor, message.dcomplex_val(), 2); break;
    case DType::string: fill<std::string>(tensor, message.string_val()); break;
  }
  // clang-format on
  return tensor;
}

Tensor AttributeDecoder::decode(const proto::Tensor& message) {
  const DataType type = tf::decode(message.dtype());
  const std::optional<DType> dtype = to_dtype(type);
  if (!dtype) fail<UnsupportedError>("a list holds a tensor of {}", to_string(type));
  const Shape shape = decode_exact(message.tensor_shape());
  if (!message.has_blob() && message.tensor_content().empty()) return expand(message, *dtype, shape);

  if (*dtype == DType::string) fail<UnsupportedError>("a constant holds its strings in packed form");
  if (message.has_blob() && message.blob() >= blobs_.size()) fail<ModelError>("a constant has no elements");
  const std::size_t stored =
      message.has_blob() ? blobs_[message.blob()].byte_size() : message.tensor_content().size();
  const std::size_t expected = element_count(shape) * size_of(*dtype);
  if (stored != expected) {
    fail<ModelError>("a {} constant of shape {} holds {} bytes, not {}", *dtype, tfkiln::to_string(shape),
                     stored, expected);
  }
  if (message.has_blob()) return {*dtype, shape, blobs_[message.blob()].storage()};
  char* const elements = const_cast<char*>(message.tensor_content().data());
  if (borrows_ && *dtype != DType::boolean &&
      reinterpret_cast<std::uintptr_t>(elements) % size_of(*dtype) == 0) {
    return {*dtype, shape, std::shared_ptr<void>(elements, [](void* /*lent*/) {})};
  }
  Tensor tensor = Tensor::copy_of(*dtype, shape, elements);
  normalize_booleans(tensor);
  return tensor;
}

Attribute AttributeDecoder::decode(const proto::Attribute::List& list, const Resolver& resolve) {
  if (!list.s().empty()) return std::vector<std::string>(list.s().begin(), list.s().end());
  if (!list.i().empty()) return std::vector<std::int64_t>(list.i().begin(), list.i().end());
  if (!list.f().empty()) return std::vector<float>(list.f().begin(), list.f().end());
  if (!list.b().empty()) return std::vector<bool>(list.b().begin(), list.b().end());
  if (!list.type().empty()) {
    return decode_each<DataType>(list.type(), [](int type) { return tf::decode(proto::DataType{type}); });
  }
  if (!list.shape().empty()) {
    return decode_each<PartialShape>(list.shape(), [](const auto& shape) { return tf::decode(shape); });
  }
  if (!list.tensor().empty()) {
    return decode_each<Tensor>(list.tensor(), [&](const auto& tensor) { return decode(tensor); });
  }
  if (!list.func().empty()) return decode_each<FunctionName>(list.func(), resolve);
  return {};
}

Attribute AttributeDecoder::decode(const proto::Attribute& attribute, const Resolver& resolve) {
  switch (attribute.value_case()) {
    case proto::Attribute::kList:
      return decode(attribute.list(), resolve);
    case proto::Attribute::kS:
      return attribute.s();
    case proto::Attribute::kI:
      return attribute.i();
    case proto::Attribute::kF:
      return attribute.f();
    case proto::Attribute::kB:
      return attribute.b();
    case proto::Attribute::kType:
      return tf::decode(attribute.type());
    case proto::Attribute::kShape:
      return tf::decode(attribute.shape());
    case proto::Attribute::kTensor:
      if (const DataType type = tf::decode(attribute.tensor().dtype()); !to_dtype(type)) return type;
      return decode(attribute.tensor());
    case proto::Attribute::kFunc:
      return resolve(attribute.func());
    default:
      return {};
  }
}

}  // namespace tfkiln::tf
