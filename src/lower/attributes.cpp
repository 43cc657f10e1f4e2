// Context's getters: a node's attribute, or else the default in its op's row.

#include <charconv>

#include "base/text.h"
#include "lower/op.h"
#include "lower/split.h"
#include "tf/graph.h"

namespace tfkiln::lower {
namespace {

template <class Scalar>
void read(std::string_view word, Scalar& value) {
  if (std::from_chars(word.begin(), word.end(), value).ec != std::errc{})
    fail("the default \"{}\" is not a number", word);
}

void read(std::string_view word, bool& value) { value = word == "true"; }
void read(std::string_view word, std::string& value) { value = word; }

void read(std::string_view word, DType& value) {
  for (const DType dtype : dtypes::all.members()) {
    value = dtype;
    if (to_string(dtype) == word) return;
  }
  fail("the default \"{}\" is not a dtype", word);
}

template <class Item>
void read(std::string_view list, std::vector<Item>& values) {
  for (const std::string_view word : split(list, ",")) read(word, values.emplace_back());
}

/// "?" for an unknown rank.
void read(std::string_view list, tf::PartialShape& shape) {
  if (list != "?") read(list, shape.emplace());
}

template <class T>
T attribute_of(const Context& context, std::string_view key) {
  if (!context.has(key)) {
    for (const std::string_view entry : split(context.op().defaults, " ")) {
      if (entry.substr(0, entry.find('=')) != key) continue;
      T value{};
      read(entry.substr(entry.find('=') + 1), value);
      return value;
    }
  }
  return context.node().get<T>(key);
}

}  // namespace

bool Context::has(std::string_view attribute) const { return node_->has(attribute); }
bool Context::flag(std::string_view attribute) const { return attribute_of<bool>(*this, attribute); }
std::int64_t Context::integer(std::string_view attribute) const {
  return attribute_of<std::int64_t>(*this, attribute);
}
float Context::number(std::string_view attribute) const { return attribute_of<float>(*this, attribute); }
std::string Context::string(std::string_view attribute) const {
  return attribute_of<std::string>(*this, attribute);
}
DType Context::dtype(std::string_view attribute) const { return attribute_of<DType>(*this, attribute); }
std::optional<Shape> Context::shape(std::string_view attribute) const {
  return attribute_of<tf::PartialShape>(*this, attribute);
}
std::vector<std::int64_t> Context::integers(std::string_view attribute) const {
  return attribute_of<std::vector<std::int64_t>>(*this, attribute);
}
std::vector<float> Context::numbers(std::string_view attribute) const {
  return attribute_of<std::vector<float>>(*this, attribute);
}
std::vector<std::string> Context::strings(std::string_view attribute) const {
  return attribute_of<std::vector<std::string>>(*this, attribute);
}
std::vector<DType> Context::dtypes(std::string_view attribute) const {
  return attribute_of<std::vector<DType>>(*this, attribute);
}

}  // namespace tfkiln::lower
