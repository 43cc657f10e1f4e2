#include "tf/graph.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace tfkiln::tf {
namespace {

struct TypeFacts {
  std::optional<DType> dtype;
  /// Empty where the dtype's own name serves.
  std::string_view name;
};

/// By TensorFlow's number.
constexpr auto type_facts = std::to_array<TypeFacts>({{{}, "invalid"},
                                                      {DType::float32},
                                                      {DType::float64},
                                                      {DType::int32},
                                                      {DType::uint8},
                                                      {DType::int16},
                                                      {DType::int8},
                                                      {DType::string},
                                                      {DType::complex64},
                                                      {DType::int64},
                                                      {DType::boolean},
                                                      {DType::int8, "qint8"},
                                                      {DType::uint8, "quint8"},
                                                      {DType::int32, "qint32"},
                                                      {DType::bfloat16},
                                                      {DType::int16, "qint16"},
                                                      {DType::uint16, "quint16"},
                                                      {DType::uint16},
                                                      {DType::complex128},
                                                      {DType::float16},
                                                      {{}, "resource"},
                                                      {{}, "variant"},
                                                      {DType::uint32},
                                                      {DType::uint64}});

template <class T>
constexpr bool is_list = false;
template <class T>
constexpr bool is_list<std::vector<T>> = true;

DType require_dtype(DataType type, std::string_view key) {
  if (const auto dtype = to_dtype(type)) return *dtype;
  fail<UnsupportedError>("the attribute \"{}\" is {}, which is not a supported dtype", key, to_string(type));
}

}  // namespace

std::optional<DType> to_dtype(DataType type) {
  const auto number = static_cast<std::size_t>(type);
  return number < type_facts.size() ? type_facts[number].dtype : std::nullopt;
}

DataType to_data_type(DType dtype) {
  const auto* found = std::ranges::find_if(
      type_facts, [&](const TypeFacts& facts) { return facts.dtype == dtype && facts.name.empty(); });
  return static_cast<DataType>(found - type_facts.begin());
}

std::string to_string(DataType type) {
  const auto number = static_cast<std::size_t>(type);
  if (number >= type_facts.size()) return text("TensorFlow's type number {}", number);
  const TypeFacts& facts = type_facts[number];
  return std::string(facts.name.empty() ? tfkiln::to_string(*facts.dtype) : facts.name);
}

bool matches(const PartialShape& declared, const Shape& shape) {
  return !declared || std::ranges::equal(*declared, shape, [](std::int64_t fixed, std::int64_t extent) {
    return fixed < 0 || fixed == extent;
  });
}

template <class T>
T Node::get(std::string_view key) const {
  if constexpr (std::is_same_v<T, DType>) {
    return require_dtype(get<DataType>(key), key);
  } else if constexpr (std::is_same_v<T, std::vector<DType>>) {
    T dtypes;
    for (const DataType type : get<std::vector<DataType>>(key)) dtypes.push_back(require_dtype(type, key));
    return dtypes;
  } else {
    const auto found = attributes.find(key);
    if (found == attributes.end()) fail<ModelError>("the attribute \"{}\" is missing", key);
    if (const T* value = std::get_if<T>(&found->second)) return *value;
    if (is_list<T> && std::holds_alternative<std::monostate>(found->second)) return {};
    fail<ModelError>("the attribute \"{}\" is of the wrong kind", key);
  }
}

#define TFKILN_ATTRIBUTE_OF(T)                  \
  template T Node::get(std::string_view) const; \
  template std::vector<T> Node::get(std::string_view) const
TFKILN_ATTRIBUTE_OF(bool);
TFKILN_ATTRIBUTE_OF(std::int64_t);
TFKILN_ATTRIBUTE_OF(float);
TFKILN_ATTRIBUTE_OF(std::string);
TFKILN_ATTRIBUTE_OF(DataType);
TFKILN_ATTRIBUTE_OF(DType);
TFKILN_ATTRIBUTE_OF(PartialShape);
TFKILN_ATTRIBUTE_OF(Tensor);
TFKILN_ATTRIBUTE_OF(FunctionName);
#undef TFKILN_ATTRIBUTE_OF

std::string describe(const Node& node) { return text("node \"{}\" ({})", node.name, node.op); }

std::vector<std::string> callees(const Node& node) {
  std::vector<std::string> names;
  for (const auto& [key, attribute] : node.attributes) {
    if (const auto* one = std::get_if<FunctionName>(&attribute)) names.push_back(one->name);
    if (const auto* many = std::get_if<std::vector<FunctionName>>(&attribute)) {
      for (const FunctionName& function : *many) names.push_back(function.name);
    }
  }
  return names;
}

std::string resource_name(const Node& node) {
  const auto shared = node.get<std::string>("shared_name", "");
  const auto container = node.get<std::string>("container", "");
  // TensorFlow gives this name to every resource that is shared with nothing.
  const bool anonymous = shared.empty() || shared == "cd2c89b7-88b7-44c8-ad83-06c2a9158347";
  return (container.empty() ? "" : container + "/") + (anonymous ? node.name : shared);
}

}  // namespace tfkiln::tf
