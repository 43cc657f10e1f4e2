#include <malloc.h>

#include <algorithm>

#include "base/file.h"
#include "cli/commands.h"
#include "cli/npz.h"
#include "cli/open.h"
#include "cli/output.h"
#include "engine/last_run.h"

namespace tfkiln::cli {
namespace {

/// An engine file computes all that it was built for, under the keys that it was built with.
Tensors select_fetched(std::span<const TensorSpec> specs, const Tensors& outputs,
                       std::span<const std::string> fetch) {
  Tensors selected;
  for (const std::string& name : fetch) selected.emplace(name, outputs.at(find_spec(specs, name)->key));
  return fetch.empty() ? outputs : selected;
}

/// Takes a string of one element out of the outputs.
std::string take_bytes(Tensors& outputs, const std::string& key) {
  std::vector<TensorSpec> specs;
  for (const auto& [name, tensor] : outputs) specs.push_back({name, tensor.dtype(), tensor.shape()});
  const TensorSpec* spec = find_spec(specs, key);
  if (!spec)
    fail<InputError>("--output-file names \"{}\", and the outputs left are {}", key, describe(specs));
  const Tensor tensor = std::move(outputs.extract(spec->key).mapped());
  if (tensor.dtype() != DType::string || tensor.size() != 1) {
    fail<InputError>("--output-file takes one string, and \"{}\" is {}{}; the Python and C++ APIs return any",
                     key, tensor.dtype(), to_string(tensor.shape()));
  }
  return tensor.values<std::string>()[0];
}

}  // namespace

void build_command(const Arguments& arguments) {
  check_destination(arguments.output, arguments, Engine::is_saved_at(arguments.model));
  const std::string& tensorrt_output = arguments.calibration.tensorrt_output;
  if (!tensorrt_output.empty()) check_destination(tensorrt_output, arguments);
  const auto [engine, samples] = open(arguments, /*is_rebuild=*/true);
  const bool has_samples = !arguments.inputs.empty() || !arguments.input_files.empty();
  if (!arguments.shape.empty()) {
    engine.prepare(arguments.shape);
  } else if (!has_samples && engine.planned_inputs().empty()) {
    engine.prepare();
  }
  if (has_samples) engine.add_profiles(samples);
  if (arguments.build_at_runtime == false && engine.profiles().empty())
    fail<InputError>("with --no-build-at-runtime, the engine needs --shape or --inputs to serve any call");
  if (!tensorrt_output.empty()) engine.save_calibration(tensorrt_output, CalibrationFormat::tensorrt);
  engine.save(arguments.output);

  print("wrote {} for {} in {}", arguments.output, engine.device(), to_string(engine.precision()));
  print_precisions(engine);
  for (const std::vector<TensorSpec>& plan : engine.planned_inputs()) print("planned for {}", describe(plan));
  for (const Shapes& profile : engine.profiles()) print("profile {}", describe(profile));
  if (!std::ranges::all_of(engine.inputs(), &TensorSpec::is_exact) && arguments.build_at_runtime != false) {
    print("{}", engine.planned_inputs().empty()
                    ? "each shape is planned on first use; give --shape or --inputs to plan one now"
                    : "other shapes are planned on first use, with no new kernels inside a range");
  }
}

void run_command(const Arguments& arguments) {
  check_destination(arguments.output, arguments);
  for (const auto& entry : arguments.output_files) check_destination(entry.second, arguments);
  // Large blocks then go back to the system when they are freed, where glibc would come to keep them.
  mallopt(M_MMAP_THRESHOLD, 1 << 20);
  auto [engine, samples] = open(arguments);
  const std::vector<TensorSpec> specs = engine.outputs();
  Tensors outputs = engine::last_run(std::move(engine), samples.front());
  if (Engine::is_saved_at(arguments.model)) outputs = select_fetched(specs, outputs, arguments.fetch);

  // Nothing is written until everything is known to fit its file.
  std::vector<std::pair<std::string, std::string>> files;
  files.reserve(arguments.output_files.size() + 1);
  for (const auto& [key, path] : arguments.output_files) files.emplace_back(path, take_bytes(outputs, key));
  files.emplace_back(arguments.output, encode_arrays(arguments.output, outputs));
  for (const auto& [path, bytes] : files) write_file(path, std::array{std::string_view(bytes)});
}

}  // namespace tfkiln::cli
