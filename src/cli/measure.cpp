#include "cli/measure.h"

#include <algorithm>
#include <chrono>
#include <random>

#include "base/dtype.h"
#include "cli/output.h"

namespace tfkiln::cli {
namespace {

/// `run_batch` makes `batch` calls and waits for them.
Timing sample(const std::function<void()>& run_batch, std::size_t batch, double seconds) {
  constexpr std::size_t least_samples = 5;
  std::vector<double> samples;
  for (double spent = 0; spent < seconds || samples.size() < least_samples;) {
    const auto start = std::chrono::steady_clock::now();
    run_batch();
    const double elapsed = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    samples.push_back(1e3 * elapsed / static_cast<double>(batch));
    spent += elapsed;
  }
  std::ranges::sort(samples);
  return {samples[samples.size() / 2], samples[0], samples[samples.size() * 9 / 10], samples.size() * batch};
}

constexpr double warm_up_share = 0.1;

/// Floats lie in [0, 1), and integers are 0 or 1, which suits ids and masks alike.
Tensor random_tensor(const TensorSpec& spec, std::mt19937& generator) {
  Tensor tensor(*spec.dtype, *spec.shape);
  std::uniform_real_distribution<float> uniform;
  visit_real(tensor.dtype(), [&]<class T>(std::type_identity<T>) {
    for (T& element : tensor.values<T>()) {
      const float value = uniform(generator);
      element = std::is_integral_v<T> ? T(value < 0.5F) : T(value);
    }
  });
  return tensor;
}

}  // namespace

Timing time_on_host(const Engine& engine, const Tensors& inputs, double seconds) {
  const auto run = [&] { engine.run(inputs); };
  sample(run, 1, warm_up_share * seconds);
  return sample(run, 1, seconds);
}

Timing time_on_device(const Engine& engine, const Tensors& inputs, double seconds) {
  Arrays arrays;
  for (const auto& [key, tensor] : inputs) {
    arrays.emplace(key, tensor.dtype() == DType::string ? Array{tensor} : engine.to_device(tensor));
  }
  const RunOptions options{.stream = nullptr, .outputs_on_device = true};
  const Arrays outputs = engine.run(arrays, options);
  std::size_t batch = 1;
  const auto run_batch = [&] {
    for (std::size_t i = 0; i < batch; ++i) engine.run(arrays, options, outputs);
    engine.synchronize();
  };
  // A batch is long enough that the one wait at its end does not count.
  constexpr double batch_ms = 10, longest_batch = 500;
  const double one_ms = sample(run_batch, batch, warm_up_share * seconds).median_ms;
  batch = static_cast<std::size_t>(std::clamp(batch_ms / one_ms, 2.0, longest_batch));
  return sample(run_batch, batch, seconds);
}

void add_random_inputs(const Engine& engine, const Shapes& shapes, Tensors& inputs) {
  const auto planned = engine.planned_inputs();
  std::vector<TensorSpec> specs = planned.empty() ? engine.inputs() : planned.front();
  for (const auto& [key, extents] : shapes) {
    const TensorSpec* port = find_spec(specs, key);
    if (!port)
      fail<InputError>("--shape names \"{}\", and the inputs are {}", key, describe(engine.inputs()));
    Shape& shape = specs[port - specs.data()].shape.emplace(extents.size());
    std::ranges::transform(extents, shape.begin(), &Extent::high);
  }
  std::mt19937 generator;
  for (TensorSpec& spec : specs) {
    if (inputs.contains(spec.key)) continue;
    if (!spec.dtype || *spec.dtype == DType::string || is_complex(*spec.dtype)) {
      fail<InputError>("cannot make up the input {}; give --inputs", describe(spec));
    }
    if (spec.shape && !spec.shape->empty() && spec.shape->front() < 0) spec.shape->front() = 1;
    if (!spec.is_exact()) {
      fail<InputError>("the model leaves the shape of {} open; give --shape or --inputs", describe(spec));
    }
    inputs.emplace(spec.key, random_tensor(spec, generator));
  }
}

}  // namespace tfkiln::cli
