#include "tfkiln/convert.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/file.h"
#include "base/text.h"
#include "convert/builder.h"
#include "convert/destination.h"
#include "convert/report.h"
#include "convert/writer.h"
#include "lower/split.h"
#include "runtime/survey.h"
#include "tfkiln/cancel.h"

namespace tfkiln {
namespace {

using convert::Part;
using convert::Source;

void check_options(const ConvertOptions& options) {
  if (options.minimum_segment_size < 1 && options.minimum_segment_size != -1) {
    fail<InputError>("the minimum segment size must be positive, or -1 for no engine nodes, not {}",
                     options.minimum_segment_size);
  }
  if (options.cached_engines < 1) fail<InputError>("an engine node must cache at least one engine");
  if (options.threads < 0) fail<InputError>("threads must be 0 or more, not {}", options.threads);
}

convert::Rules rules_for(const Source& source, const ConvertOptions& options) {
  convert::Rules rules{.denied_ops = {options.deny.begin(), options.deny.end()},
                       .asset_nodes = {source.assets.begin(), source.assets.end()},
                       .defaults_may_be_fed = source.whole.signature.empty()};
  if (const char* listed = std::getenv("TF_TRT_OP_DENYLIST")) {
    for (const std::string_view op : lower::split(listed, ", ")) rules.denied_ops.emplace(op);
  }
  return rules;
}

/// The types to judge nodes by; empty for examples.
engine::InputTypes typical_inputs(const Source& source, const ConvertOptions& options) {
  const engine::Ports ports("input", source.whole.feeds);
  if (options.inputs.empty())
    return options.shape.empty() ? engine::InputTypes() : ports.types_at(options.shape, &Extent::low);
  Arrays arrays;
  for (const auto& [key, tensor] : options.inputs.front()) arrays.emplace(key, Array{tensor});
  engine::InputTypes types;
  for (const Array& input : ports.bind(arrays)) types.push_back({input.tensor.dtype(), input.tensor.shape()});
  return types;
}

convert::Segmentation find_segments(const Source& source, const ConvertOptions& options) {
  check_options(options);
  const std::vector<lower::Verdict> verdicts = runtime::survey(source.whole, typical_inputs(source, options));
  check_cancelled();
  return convert::segment(source.flat, convert::mark_nodes(source.flat, rules_for(source, options), verdicts),
                          options.minimum_segment_size);
}

convert::NodeSpec settings_of(const ConvertOptions& options) {
  return {.device = options.device,
          .threads = options.threads,
          .precision = options.precision,
          .workspace_bytes = options.workspace_bytes,
          .cached_engines = options.cached_engines,
          .implicit_batch = !options.dynamic_shape,
          .profile_strategy = options.profile_strategy,
          .build_at_runtime = options.build_at_runtime,
          .fallback = options.fallback};
}

}  // namespace

struct ConvertedModel::State {
  template <class Model>
  State(const Model& model, const ConvertOptions& given)
      : owner(std::make_shared<const Source>(model, given)),
        source(*owner),
        segmentation(find_segments(source, given)),
        parts(convert::find_parts(source.flat, segmentation, settings_of(given))) {
    options.progress = given.progress;
    options.guard = given.guard;
    options.run_in_tensorflow = given.run_in_tensorflow;
  }

  convert::Probe make_probe(const ConvertedModel& self) const {
    convert::Probe::RunInTensorFlow run;
    if (options.run_in_tensorflow)
      run = [&](const Tensors& sample) { options.run_in_tensorflow(self, sample); };
    return {source, segmentation, parts, run};
  }

  void check_destination(const std::string& path) const {
    if (source.folder()) return convert::check_folder_destination(path, *source.folder());
    convert::check_file_destination(path, source.path);
  }

  std::string write(convert::Format format) const {
    return convert::write_model(source, segmentation, parts, format);
  }

  std::shared_ptr<const Source> owner;
  const Source& source;
  convert::Segmentation segmentation;
  std::vector<Part> parts;
  /// Those that a later build needs.
  ConvertOptions options;
};

namespace {

template <class Model>
ConvertedModel convert_model(const Model& model, const ConvertOptions& options) {
  const auto state = std::make_shared<ConvertedModel::State>(model, options);
  if (!options.destination.empty()) state->check_destination(options.destination);
  for (std::size_t i = 0; i < state->parts.size(); ++i) {
    state->parts[i].spec.graph =
        convert::write_subgraph(state->source, state->segmentation.regions[i], state->parts[i]);
  }
  ConvertedModel converted(state);
  convert::Probe probe = state->make_probe(converted);
  convert::build_parts(state->source, state->parts, probe, options);
  return converted;
}

}  // namespace

ConvertedModel convert_and_build(const std::string& model, const ConvertOptions& options) {
  if (Engine::is_saved_at(model))
    fail<FileError>("{} is an engine file; give the model that it was built from", model);
  return convert_model(model, options);
}

ConvertedModel convert_and_build(const GraphInMemory& model, const ConvertOptions& options) {
  return convert_model(model, options);
}

ConversionReport plan_conversion(const std::string& model, const ConvertOptions& options) {
  return ConvertedModel(std::make_shared<ConvertedModel::State>(model, options)).report();
}

void ConvertedModel::build(std::span<const Tensors> samples) {
  if (samples.empty()) fail<InputError>("there are no samples to build for");
  // A failure leaves the model as it was.
  std::vector<Part> parts = state_->parts;
  convert::Probe probe = state_->make_probe(*this);
  convert::rebuild_parts(state_->source, parts, probe, state_->options, samples);
  state_->parts = std::move(parts);
}

ConvertedModel ConvertedModel::without_engines() const {
  auto state = std::make_shared<State>(*state_);
  std::ranges::for_each(state->parts, convert::drop_engine);
  return ConvertedModel(std::move(state));
}

void ConvertedModel::save(const std::string& path) const {
  state_->check_destination(path);
  if (is_saved_model()) {
    return convert::write_saved_model(path, state_->write(convert::Format::saved_model),
                                      *state_->source.folder());
  }
  const std::string bytes =
      state_->write(path.ends_with(".pbtxt") ? convert::Format::graph_text : convert::Format::graph_def);
  write_file(path, std::array{std::string_view(bytes)});
}

std::string ConvertedModel::graph_def() const { return state_->write(convert::Format::graph_def); }

bool ConvertedModel::is_saved_model() const { return state_->source.folder().has_value(); }

ConversionReport ConvertedModel::report() const {
  return convert::make_report(state_->source, state_->segmentation, state_->parts);
}

std::string tensorflow_op_library() {
  static const char inside_this_library = 0;
  Dl_info library{};
  if (::dladdr(&inside_this_library, &library) == 0)
    fail<FileError>("cannot tell where tfkiln's libraries are");
  return std::filesystem::weakly_canonical(library.dli_fname).replace_filename("libtfkiln_tensorflow.so");
}

}  // namespace tfkiln
