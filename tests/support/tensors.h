#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "base/dtype.h"
#include "ir/evaluate.h"
#include "plan/backend.h"

// Making tensors, running graphs on them and comparing the results.

namespace tfkiln::testing {

/// Floats in [-1, 1], integers in [0, 8) and even odds for bools.
inline Tensor random_tensor(const ir::Type& type, std::mt19937& random) {
  const Tensor values(DType::float64, type.shape);
  const double range = type.dtype == DType::boolean ? 2 : 8;
  for (double& value : values.values<double>()) {
    const double unit = static_cast<double>(random()) / 4294967296.0;
    value = is_float(type.dtype) ? 2 * unit - 1 : std::floor(range * unit);
  }
  return ir::cast(values, type.dtype);
}

inline std::vector<Tensor> random_inputs(const ir::Graph& graph, unsigned seed = 0) {
  std::mt19937 random(seed);
  std::vector<Tensor> inputs;
  inputs.reserve(graph.inputs.size());
  for (const ir::NodeId input : graph.inputs) inputs.push_back(random_tensor(graph[input].type, random));
  return inputs;
}

/// Runs from host memory to host memory, and checks that nothing is written past an output.
inline std::vector<Tensor> run(const plan::Executable& executable, const ir::Graph& graph,
                               const std::vector<Tensor>& inputs) {
  constexpr std::int64_t guard_bytes = 64;
  constexpr unsigned char guard = 0xff;
  std::vector<plan::Binding> from;
  std::vector<plan::Binding> to;
  std::vector<Tensor> outputs;
  from.reserve(inputs.size());
  for (const Tensor& input : inputs) from.push_back({input.data()});
  for (const ir::NodeId output : graph.outputs) {
    const ir::Type& type = graph[output].type;
    const Tensor bytes(DType::uint8,
                       {type.size() * static_cast<std::int64_t>(size_of(type.dtype)) + guard_bytes});
    std::memset(bytes.data(), guard, bytes.byte_size());
    outputs.emplace_back(type.dtype, type.shape, bytes.storage());
    to.push_back({bytes.data()});
  }
  executable.run({from, to});
  for (const Tensor& output : outputs) {
    const auto* end = static_cast<const unsigned char*>(output.data()) + output.byte_size();
    EXPECT_EQ(std::count(end, end + guard_bytes, guard), guard_bytes) << "written past an output";
  }
  return outputs;
}

/// Integers, bools, NaNs and infinities must be equal. Other floats may differ by `tolerance` times the
/// largest finite magnitude, taken as at least 1, and halves by a few more units in their last place.
inline ::testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected,
                                           double tolerance = 2e-5) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return ::testing::AssertionFailure()
           << text("got {}{}, expected {}{}", actual.dtype(), to_string(actual.shape()), expected.dtype(),
                   to_string(expected.shape()));
  }
  const Tensor got = ir::cast(actual, DType::float64);
  const Tensor wanted = ir::cast(expected, DType::float64);
  const auto* a = static_cast<const double*>(got.data());
  const auto* b = static_cast<const double*>(wanted.data());
  double scale = 1;
  for (const double value : wanted.values<double>())
    scale = std::isfinite(value) ? std::max(scale, std::abs(value)) : scale;
  if (is_half(actual.dtype())) tolerance += actual.dtype() == DType::float16 ? 4e-3 : 3e-2;
  const double limit = is_float(actual.dtype()) ? tolerance * scale : 0;
  for (std::int64_t i = 0, size = got.size(); i < size; ++i) {
    if (a[i] == b[i] || std::abs(a[i] - b[i]) <= limit || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
    return ::testing::AssertionFailure() << text("element {} is {}, expected {}", i, a[i], b[i]);
  }
  if (limit == 0 && actual.size() > 0 &&
      std::memcmp(actual.data(), expected.data(), actual.byte_size()) != 0) {
    return ::testing::AssertionFailure() << "the low bits differ";
  }
  return ::testing::AssertionSuccess();
}

inline ::testing::AssertionResult are_close(const std::vector<Tensor>& actual,
                                            const std::vector<Tensor>& expected, double tolerance = 2e-5) {
  if (actual.size() != expected.size())
    return ::testing::AssertionFailure() << "the number of outputs differs";
  for (std::size_t output = 0; output < actual.size(); ++output) {
    ::testing::AssertionResult result = is_close(actual[output], expected[output], tolerance);
    if (!result) return result << " in output " << output;
  }
  return ::testing::AssertionSuccess();
}

}  // namespace tfkiln::testing
