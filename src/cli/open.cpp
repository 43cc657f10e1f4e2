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

Engine load_engine(const Arguments& arguments, bool is_rebuild) {
  if (arguments.profile_strategy || arguments.implicit_batch) {
    fail<InputError>("the engine {} keeps its profile strategy and batch mode; build another from the model",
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
                                                 .workspace_bytes = arguments.workspace_bytes});
  check_precision(arguments, engine.precision());
  return engine;
}

Engine build_engine(const Arguments& arguments, std::span<const Tensors> samples) {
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
                        .plan_ahead = false,
                        .progress = terminal_progress_bar(),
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
  Engine engine = Engine::is_saved_at(arguments.model) ? load_engine(arguments, is_rebuild)
                                                       : build_engine(arguments, samples);
  if (arguments.device == "auto") std::fputs(text("device: {}\n", engine.device()).c_str(), stderr);
  for (const auto& [key, strings] : read_input_files(arguments.input_files, engine)) {
    for (Tensors& sample : samples) {
      if (!sample.emplace(key, strings).second) {
        fail<InputError>("the input \"{}\" is given by both --inputs and --input-file", key);
      }
    }
  }
  return {std::move(engine), std::move(samples)};
}

}  // namespace tfkiln::cli
