#include "cli/open.h"

#include <algorithm>
#include <cstdio>
#include <filesystem>

#include "base/file.h"
#include "base/text.h"
#include "cli/npz.h"
#include "cli/progress_bar.h"

namespace tfkiln::cli {
namespace {

bool changes_precision(const Arguments& arguments, bool is_rebuild) {
  return is_rebuild && arguments.precision &&
         *arguments.precision != inspect(arguments.model).engine->precision;
}

Engine load_engine(const Arguments& arguments, const std::vector<Tensors>& inputs, bool is_rebuild) {
  if (arguments.profile_strategy || arguments.implicit_batch) {
    fail<InputError>("the engine {} keeps its profile strategy and batch mode; build another from the model",
                     arguments.model);
  }
  if (arguments.calibration.is_given() && !changes_precision(arguments, is_rebuild)) {
    fail<InputError>(
        "the engine {} keeps its calibration; build another from the model, or at another precision",
        arguments.model);
  }
  Engine engine = Engine::load(arguments.model, {.device = arguments.device,
                                                 .precision = is_rebuild ? arguments.precision : std::nullopt,
                                                 .signature = arguments.signature,
                                                 .tags = arguments.tags,
                                                 .fetch = arguments.fetch,
                                                 .threads = arguments.threads,
                                                 .plan_ahead = is_rebuild,
                                                 .progress = terminal_progress_bar(),
                                                 .build_at_runtime = arguments.build_at_runtime,
                                                 .cached_plans = arguments.cached_plans,
                                                 .cached_profiles = arguments.cached_profiles,
                                                 .workspace_bytes = arguments.workspace_bytes,
                                                 .inputs = inputs,
                                                 .calibration = arguments.calibration.with_batches(),
                                                 .guard = arguments.calibration.guard});
  check_precision(arguments, engine.precision());
  return engine;
}

Engine build_engine(const Arguments& arguments, std::span<const Tensors> samples,
                    const std::vector<Tensors>& inputs) {
  std::vector<std::string> feed;
  for (const auto& entry : arguments.input_files) feed.push_back(entry.first);
  for (const auto& entry : arguments.shape) feed.push_back(entry.first);
  for (const auto& entry : samples.front()) feed.push_back(entry.first);
  const BuildOptions defaults;
  return Engine::build(arguments.model,
                       {.device = arguments.device,
                        .precision = arguments.precision.value_or(Precision::fp32),
                        .signature = arguments.signature,
                        .tags = arguments.tags,
                        .fetch = arguments.fetch,
                        .feed = feed,
                        .threads = arguments.threads,
                        .inputs = inputs,
                        .plan_ahead = false,
                        .progress = terminal_progress_bar(),
                        .calibration = arguments.calibration.with_batches(),
                        .guard = arguments.calibration.guard,
                        .profile_strategy = arguments.profile_strategy.value_or(defaults.profile_strategy),
                        .implicit_batch = arguments.implicit_batch,
                        .build_at_runtime = arguments.build_at_runtime.value_or(defaults.build_at_runtime),
                        .cached_plans = arguments.cached_plans.value_or(defaults.cached_plans),
                        .cached_profiles = arguments.cached_profiles.value_or(defaults.cached_profiles),
                        .workspace_bytes = arguments.workspace_bytes.value_or(defaults.workspace_bytes)});
}

/// The files of one key lie along the first axis, in the rank that the input declares.
Tensors read_input_files(std::span<const NamedPath> files, const Engine& engine) {
  Named<std::vector<std::string>> contents;
  for (const auto& [key, path] : files) contents[key].emplace_back(bytes_of(read_file(path)));
  Tensors tensors;
  for (const auto& [key, strings] : contents) {
    const TensorSpec* port = find_spec(engine.inputs(), key);
    Shape shape(port && port->shape ? port->shape->size() : 0, 1);
    if (strings.size() > 1) {
      shape.resize(std::max<std::size_t>(shape.size(), 1));
      shape[0] = std::ssize(strings);
    }
    tensors.emplace(key, Tensor::copy_of(DType::string, shape, strings.data()));
  }
  return tensors;
}

void add_input_files(const Arguments& arguments, const Engine& engine, std::vector<Tensors>& samples) {
  for (const auto& [key, strings] : read_input_files(arguments.input_files, engine)) {
    for (Tensors& sample : samples) {
      if (!sample.emplace(key, strings).second) {
        fail<InputError>("the input \"{}\" is given by both --inputs and --input-file", key);
      }
    }
  }
}

/// Calibration and the guard get `inputs`.
Engine open_engine(const Arguments& arguments, std::span<const Tensors> samples,
                   const std::vector<Tensors>& inputs, bool is_rebuild) {
  return Engine::is_saved_at(arguments.model) ? load_engine(arguments, inputs, is_rebuild)
                                              : build_engine(arguments, samples, inputs);
}

/// A reduced precision needs its samples whole before the build, and input files take their rank from the
/// model.
Engine open_reduced(const Arguments& arguments, std::vector<Tensors>& samples, bool is_rebuild) {
  if (!arguments.input_files.empty()) {
    Arguments plain = arguments;
    plain.device = "reference";
    plain.precision.reset();
    plain.calibration = {};
    add_input_files(arguments, open_engine(plain, samples, {}, false), samples);
  }
  const bool has_samples = !arguments.inputs.empty() || !arguments.input_files.empty();
  Engine engine = open_engine(arguments, samples, has_samples ? samples : std::vector<Tensors>(), is_rebuild);
  if (!arguments.calibration.options.file.empty()) warn_of_unmatched(engine.precision_report());
  return engine;
}

}  // namespace

void check_destination(const std::string& path, const Arguments& arguments, bool may_replace_model) {
  namespace fs = std::filesystem;
  std::error_code absent;
  if (fs::is_directory(path, absent)) fail<FileError>("cannot write {}: it is a folder", path);
  const fs::path folder = fs::path(path).parent_path();
  if (!folder.empty() && !fs::is_directory(folder, absent)) {
    fail<FileError>("cannot write {}: there is no folder {}", path, folder.string());
  }
  std::vector<fs::path> sources(arguments.inputs.begin(), arguments.inputs.end());
  for (const auto& entry : arguments.input_files) sources.emplace_back(entry.second);
  sources.insert(sources.end(), arguments.calibration.data.begin(), arguments.calibration.data.end());
  sources.emplace_back(arguments.calibration.options.file);
  if (!arguments.model.empty() && !may_replace_model) {
    sources.insert(sources.end(), {arguments.model, fs::path(arguments.model) / "saved_model.pb"});
  }
  if (std::ranges::any_of(sources,
                          [&](const fs::path& source) { return fs::equivalent(source, path, absent); })) {
    fail<FileError>("will not write {}: this command reads it; choose another name", path);
  }
}

void check_precision(const Arguments& arguments, Precision built) {
  if (arguments.precision.value_or(built) == built) return;
  fail<InputError>(
      "the engine {0} was built in {1}, not {2}; build another with `tfkiln build {0} --precision {2}`",
      arguments.model, to_string(built), to_string(*arguments.precision));
}

Opened open(const Arguments& arguments, bool is_rebuild) {
  std::vector<Tensors> samples(std::max<std::size_t>(arguments.inputs.size(), 1));
  std::ranges::transform(arguments.inputs, samples.begin(), read_arrays);
  const bool is_reduced = arguments.precision.value_or(Precision::fp32) != Precision::fp32;
  Engine engine = is_reduced ? open_reduced(arguments, samples, is_rebuild)
                             : open_engine(arguments, samples, {}, is_rebuild);
  if (arguments.device == "auto") std::fputs(text("device: {}\n", engine.device()).c_str(), stderr);
  if (!is_reduced) add_input_files(arguments, engine, samples);
  return {std::move(engine), std::move(samples)};
}

}  // namespace tfkiln::cli
