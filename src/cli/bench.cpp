#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/measure.h"
#include "cli/open.h"
#include "cli/output.h"

namespace tfkiln::cli {
namespace {

using Json = nlohmann::ordered_json;

struct Results {
  Tensors inputs;
  double build_seconds = 0;
  Timing host_to_host;
  std::optional<Timing> device_to_device;
  std::vector<KernelProfile> kernels;
};

Json json_of(const Timing& timing) {
  return {{"median_ms", timing.median_ms},
          {"min_ms", timing.min_ms},
          {"p90_ms", timing.p90_ms},
          {"runs", timing.runs}};
}

void print_json(const Engine& engine, const Results& results, bool profile) {
  Json report{{"device", engine.device()},
              {"precision", to_string(engine.precision())},
              {"inputs", Json::object()},
              {"build_seconds", results.build_seconds},
              {"memory_bytes", engine.memory_bytes()},
              {"host_to_host", json_of(results.host_to_host)},
              {"device_to_device", results.device_to_device ? json_of(*results.device_to_device) : Json()}};
  for (const auto& [key, tensor] : results.inputs) report["inputs"][key] = tensor.shape();
  if (profile) report["kernels"] = Json::array();
  for (const KernelProfile& kernel : results.kernels) {
    report["kernels"].push_back({{"origin", kernel.origin},
                                 {"kernel", kernel.kernel},
                                 {"microseconds", kernel.microseconds},
                                 {"flops", kernel.flops},
                                 {"bytes", kernel.bytes}});
  }
  print("{}", report.dump(2, ' ', false, Json::error_handler_t::replace));
}

void print_timing(std::string_view label, const Timing& timing) {
  print("{:17} {:.4f} ms median, {:.4f} least, {:.4f} at the 90th percentile, over {} runs", label,
        timing.median_ms, timing.min_ms, timing.p90_ms, timing.runs);
}

void print_kernels(std::span<const KernelProfile> kernels) {
  double total = 0;
  std::size_t width = 0;
  for (const KernelProfile& kernel : kernels) {
    total += kernel.microseconds;
    width = std::max(width, kernel.kernel.size());
  }
  const auto ratio = [](double amount, double whole) { return whole > 0 ? amount / whole : 0; };
  print("\n{:>10} {:>6} {:>9} {:>7}  {:{}}  {}", "µs", "share", "GFLOP/s", "GB/s", "kernel", width, "node");
  for (const KernelProfile& kernel : kernels) {
    const double nanoseconds = 1e3 * kernel.microseconds;
    print("{:10.2f} {:5.1f}% {:9.0f} {:7.0f}  {:{}}  {}", kernel.microseconds,
          100 * ratio(kernel.microseconds, total), ratio(kernel.flops, nanoseconds),
          ratio(kernel.bytes, nanoseconds), kernel.kernel, width, kernel.origin);
  }
  print("{:10.2f} in all, over {} kernels", total, kernels.size());
}

void print_text(const Engine& engine, const Results& results, bool profile) {
  print("{:17} {} in {}", "device", engine.device(), to_string(engine.precision()));
  for (const auto& [key, tensor] : results.inputs) {
    print("{:17} {}", "input", describe({key, tensor.dtype(), tensor.shape()}));
  }
  print("{:17} {:.2f} s", "ready in", results.build_seconds);
  print("{:17} {}", "memory", megabytes(engine.memory_bytes()));
  if (results.device_to_device) print_timing("device to device", *results.device_to_device);
  print_timing("host to host", results.host_to_host);
  if (profile) print_kernels(results.kernels);
}

}  // namespace

void bench_command(const Arguments& arguments) {
  const auto start = std::chrono::steady_clock::now();
  const auto [engine, samples] = open(arguments);
  Results results;
  for (const auto& [key, tensor] : samples.front()) {
    const TensorSpec* port = find_spec(engine.inputs(), key);
    results.inputs.emplace(port && !samples.front().contains(port->key) ? port->key : key, tensor);
  }
  if (arguments.inputs.empty()) add_random_inputs(engine, arguments.shape, results.inputs);
  engine.prepare(results.inputs);
  results.build_seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();

  if (engine.gpu()) results.device_to_device = time_on_device(engine, results.inputs, arguments.seconds);
  results.host_to_host = time_on_host(engine, results.inputs, arguments.seconds);
  if (arguments.profile) results.kernels = engine.profile(results.inputs);
  (arguments.json ? print_json : print_text)(engine, results, arguments.profile);
}

}  // namespace tfkiln::cli
