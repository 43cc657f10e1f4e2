#pragma once

#include <numeric>
#include <string>
#include <vector>

#include "base/text.h"
#include "tfkiln/tensor.h"

// Text GraphDefs.

namespace tfkiln::testing {

inline std::string attribute(std::string_view key, std::string_view value) {
  return text("attr {{ key: '{}' value {{ {} }} }} ", key, value);
}

inline const std::string of_floats = attribute("T", "type: DT_FLOAT");

inline std::string fields(std::string_view name, std::string_view op, const std::vector<std::string>& inputs,
                          std::string_view attributes = of_floats) {
  std::string listed;
  for (const std::string& input : inputs) listed += text("input: '{}' ", input);
  return text("{{ name: '{}' op: '{}' {}{}}}\n", name, op, listed, attributes);
}

inline std::string node(std::string_view name, std::string_view op, const std::vector<std::string>& inputs,
                        std::string_view attributes = of_floats) {
  return "node " + fields(name, op, inputs, attributes);
}

inline std::string placeholder(std::string_view name) {
  return node(name, "Placeholder", {}, attribute("dtype", "type: DT_FLOAT"));
}

/// With one result.
inline std::string call(std::string_view name, std::string_view function,
                        const std::vector<std::string>& inputs, std::string_view types = "type: DT_FLOAT",
                        std::string_view more = "") {
  return node(name, "StatefulPartitionedCall", inputs,
              attribute("Tin", text("list {{ {} }}", types)) + attribute("Tout", "list { type: DT_FLOAT }") +
                  attribute("f", text("func {{ name: '{}' }}", function)) + std::string(more));
}

/// Of the float `x` and any further `arguments`, with the float result `y`.
inline std::string function(std::string_view name, std::string_view body, std::string_view result,
                            std::string_view arguments = "") {
  return text(
      "function {{ signature {{ name: '{}' input_arg {{ name: 'x' type: DT_FLOAT }} {} output_arg {{ name: "
      "'y' type: "
      "DT_FLOAT }} }} {} ret {{ key: 'y' value: '{}' }} }}\n",
      name, arguments, body, result);
}

inline std::string library(std::string_view functions) { return text("library {{ {} }}", functions); }

/// 1, 2, 3 and so on.
inline Tensor counting(Shape shape) {
  Tensor tensor(DType::float32, std::move(shape));
  std::iota(tensor.values<float>().begin(), tensor.values<float>().end(), 1.0F);
  return tensor;
}

inline std::vector<float> floats_of(const Tensor& tensor) {
  return {tensor.values<float>().begin(), tensor.values<float>().end()};
}

}  // namespace tfkiln::testing
