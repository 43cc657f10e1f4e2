#include "onnx/model.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "base/text.h"

namespace tfkiln::onnx {

std::int64_t type_number(DType dtype) {
  static const std::map<DType, std::int64_t> numbers{
      {DType::float32, 1},   {DType::uint8, 2},    {DType::int8, 3},    {DType::uint16, 4},
      {DType::int16, 5},     {DType::int32, 6},    {DType::int64, 7},   {DType::boolean, 9},
      {DType::float16, 10},  {DType::float64, 11}, {DType::uint32, 12}, {DType::uint64, 13},
      {DType::bfloat16, 16}, {DType::float8, 17}};
  const auto found = numbers.find(dtype);
  if (found == numbers.end()) fail<UnsupportedError>("ONNX cannot compute with {}", dtype);
  return found->second;
}

void prune(Model& model) {
  std::unordered_set<std::string> needed;
  for (const Port& output : model.outputs) needed.insert(output.name);
  const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
  for (const Node& node : std::views::reverse(model.nodes)) {
    if (std::ranges::any_of(node.outputs, is_needed)) needed.insert(node.inputs.begin(), node.inputs.end());
  }
  std::erase_if(model.nodes, [&](const Node& node) { return std::ranges::none_of(node.outputs, is_needed); });
  std::erase_if(model.initializers, [&](const auto& entry) { return !is_needed(entry.first); });
}

}  // namespace tfkiln::onnx
