#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "cli/commands.h"
#include "cli/npz.h"
#include "cli/open.h"
#include "cli/output.h"

namespace tfkiln::cli {
namespace {

struct Comparison {
  bool matches = false;
  std::string detail;
};

double default_tolerance(Precision precision) {
  if (is_eight_bit(precision)) return 1e-1;
  return precision == Precision::fp32 ? 1e-4 : precision == Precision::bf16 ? 3e-2 : 1e-2;
}

/// Exact for every real dtype. A complex element gives its two parts.
std::vector<long double> widen(const Tensor& tensor) {
  if (is_complex(tensor.dtype())) {
    const DType part = tensor.dtype() == DType::complex64 ? DType::float32 : DType::float64;
    return widen({part, {2 * tensor.size()}, tensor.storage()});
  }
  std::vector<long double> wide(tensor.size());
  visit_real(tensor.dtype(), [&]<class T>(std::type_identity<T>) {
    using Builtin = std::conditional_t<std::is_same_v<T, BFloat16>, float, T>;
    std::ranges::transform(tensor.values<T>(), wide.begin(), [](T x) { return static_cast<Builtin>(x); });
  });
  return wide;
}

template <class Range>
Comparison compare_exactly(const Range& got, const Range& want) {
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < want.size(); ++i) wrong += got[i] != want[i];
  return {wrong == 0, wrong == 0 ? "equal" : text("{} of {} values differ", wrong, want.size())};
}

Comparison compare_closely(std::span<const long double> got, std::span<const long double> want,
                           double tolerance) {
  long double error_squares = 0, value_squares = 0, largest_error = 0, largest_value = 0;
  for (std::size_t i = 0; i < want.size(); ++i) {
    if (!std::isfinite(got[i]) || !std::isfinite(want[i])) {
      if (got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i]))) continue;
      return {false, text("element {} is {}, expected {}", i, got[i], want[i])};
    }
    const long double error = std::abs(got[i] - want[i]);
    error_squares += error * error;
    value_squares += want[i] * want[i];
    largest_error = std::max(largest_error, error);
    largest_value = std::max(largest_value, std::abs(want[i]));
  }
  constexpr long double floor = 1e-30;
  const long double relative = std::sqrt(error_squares) / std::max(std::sqrt(value_squares), floor);
  const long double worst = largest_error / std::max(largest_value, floor);
  return {relative <= tolerance && worst <= 10 * tolerance,
          text("relative error {:.1e} (limit {:.1e}), worst element {:.1e} (limit {:.1e})", relative,
               tolerance, worst, 10 * tolerance)};
}

Comparison compare(const Tensor& got, const Tensor& want, double tolerance) {
  const DType dtype = got.dtype();
  if (got.shape() != want.shape()) {
    return {false, text("shape {}, expected {}", to_string(got.shape()), to_string(want.shape()))};
  }
  if ((dtype == DType::string) != (want.dtype() == DType::string) ||
      is_complex(dtype) != is_complex(want.dtype())) {
    return {false, text("dtype {}, expected {}", dtype, want.dtype())};
  }
  if (dtype == DType::string) return compare_exactly(got.values<std::string>(), want.values<std::string>());
  if (is_float(dtype) || is_complex(dtype)) return compare_closely(widen(got), widen(want), tolerance);
  return compare_exactly(widen(got), widen(want));
}

Tensors reference_outputs(Arguments arguments) {
  arguments.device = "reference";
  arguments.precision = Precision::fp32;
  arguments.calibration = {};
  const auto [engine, samples] = open(arguments, /*is_rebuild=*/true);
  return engine.run(samples.front());
}

/// Under the engine's spelling of the keys. With --fetch, the file may hold more than is computed.
Tensors match_keys(const Tensors& expected, const Engine& engine, const Arguments& arguments) {
  Tensors matched;
  for (const auto& [key, tensor] : expected) {
    if (const TensorSpec* port = find_spec(engine.outputs(), key)) {
      matched.emplace(port->key, tensor);
    } else if (arguments.fetch.empty()) {
      fail<InputError>("{} has \"{}\", and the outputs are {}", arguments.expected, key,
                       describe(engine.outputs()));
    }
  }
  if (matched.empty())
    fail<InputError>("{} has none of the outputs {}", arguments.expected, describe(engine.outputs()));
  return matched;
}

}  // namespace

void verify_command(const Arguments& arguments) {
  Tensors expected = arguments.expected.empty() ? Tensors() : read_arrays(arguments.expected);
  Arguments fetching = arguments;
  if (arguments.fetch.empty() && !expected.contains("") && !Engine::is_saved_at(arguments.model)) {
    for (const auto& entry : expected) fetching.fetch.push_back(entry.first);
  }
  const auto [engine, samples] = open(fetching);
  const Tensors outputs = engine.run(samples.front());
  expected =
      arguments.expected.empty() ? reference_outputs(arguments) : match_keys(expected, engine, arguments);

  print_layer_errors(engine, samples.front());
  print_precisions(engine);

  const double tolerance = arguments.tolerance.value_or(default_tolerance(engine.precision()));
  std::vector<std::string> wrong;
  for (const auto& [key, got] : outputs) {
    const auto want = expected.find(key);
    if (want == expected.end()) {
      print("skipped  {}: not in {}", key, arguments.expected);
      continue;
    }
    // An output cannot be more exact than its own dtype.
    const Precision storage = got.dtype() == DType::bfloat16 ? Precision::bf16 : Precision::fp16;
    const bool is_coarse = is_half(got.dtype()) && !arguments.tolerance;
    const Comparison result =
        compare(got, want->second, std::max(tolerance, is_coarse ? default_tolerance(storage) : 0));
    print("{:8} {}: {}", result.matches ? "ok" : "WRONG", key, result.detail);
    if (!result.matches) wrong.push_back(key);
  }
  if (wrong.empty()) return;
  fail("these outputs differ from {}: {}",
       arguments.expected.empty() ? "the reference evaluator's" : arguments.expected, join(wrong));
}

}  // namespace tfkiln::cli
