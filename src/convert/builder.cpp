#include "convert/builder.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "base/file.h"
#include "base/rethrow.h"
#include "base/text.h"
#include "convert/engine_node.h"
#include "engine/embedding.h"

namespace tfkiln::convert {
namespace {

constexpr std::string_view unreached_note = "no sample reaches it, since tfkiln cannot run an op before it";

std::vector<std::size_t> all_of(std::span<const Part> parts) {
  std::vector<std::size_t> positions(parts.size());
  std::iota(positions.begin(), positions.end(), 0);
  return positions;
}

/// For each part, what the model's samples become.
std::vector<std::vector<Tensors>> spread_samples(std::span<const Part> parts, Probe& probe,
                                                 std::span<const Tensors> samples) {
  std::vector<std::vector<Tensors>> spread(parts.size());
  for (const Tensors& sample : samples) {
    for (std::size_t part = 0; std::optional<Tensors>& inputs : probe.inputs_of(all_of(parts), sample)) {
      if (inputs) spread[part].push_back(std::move(*inputs));
      ++part;
    }
  }
  return spread;
}

/// Empty if the two differ in a rank.
Shapes range_between(const Tensors& one, const Tensors& other) {
  Shapes shapes;
  for (const auto& [key, tensor] : one) {
    const Shape& a = tensor.shape();
    const Shape& b = other.at(key).shape();
    if (a.size() != b.size()) return {};
    std::vector<Extent>& extents = shapes[key];
    for (std::size_t axis = 0; axis < a.size(); ++axis) {
      extents.emplace_back(std::min(a[axis], b[axis]), std::max(a[axis], b[axis]));
    }
  }
  return shapes;
}

/// For each part, what the model's shapes become; empty where that is not known.
std::vector<Shapes> spread_shapes(const Source& source, std::span<const Part> parts, Probe& probe,
                                  const ConvertOptions& options) {
  std::vector<Shapes> spread(parts.size());
  std::vector<std::size_t> wanted = all_of(parts);
  if (options.shape.empty()) {
    const auto specs = engine::specs_of(source.whole.feeds);
    if (!options.inputs.empty() || !std::ranges::all_of(specs, &TensorSpec::is_exact)) return spread;
    // Further on, a size may depend on data, and made-up data would fix the wrong one.
    std::erase_if(wanted, [&](std::size_t part) { return !probe.is_direct(part); });
  }
  if (wanted.empty()) return spread;
  const auto low = probe.inputs_of(wanted, probe.blank_sample(options.shape, &Extent::low));
  const auto high = probe.inputs_of(wanted, probe.blank_sample(options.shape, &Extent::high));
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (low[i] && high[i]) spread[wanted[i]] = range_between(*low[i], *high[i]);
  }
  return spread;
}

/// Empty if the options have no batches.
std::function<BatchStream()> batch_opener(const ConvertOptions& options, std::size_t readers) {
  const BatchStream& once = options.calibration.batches;
  if (!options.use_calibration || (!options.open_batches && !once)) return {};
  if (options.open_batches) return options.open_batches;
  if (readers <= 1) return [&once] { return once; };
  std::vector<Tensors> batches;
  while (std::optional<Tensors> batch = once()) {
    // A stream may reuse its memory.
    for (auto& [key, tensor] : *batch)
      tensor = Tensor::copy_of(tensor.dtype(), tensor.shape(), tensor.data());
    batches.push_back(std::move(*batch));
  }
  return [batches = std::move(batches)] { return stream_of(batches); };
}

BatchStream batches_for(std::size_t part, Probe& probe, BatchStream batches) {
  return [part, &probe, batches = std::move(batches)]() -> std::optional<Tensors> {
    const std::optional<Tensors> batch = batches();
    return batch ? probe.inputs_of(std::array{part}, *batch)[0] : std::nullopt;
  };
}

/// The user's ranges for the tensors of one part, under the names that they have there.
std::map<std::string, ValueRange> ranges_for(const Source& source, const Part& part,
                                             const tf::FrozenGraph& graph,
                                             const std::map<std::string, ValueRange>& ranges) {
  std::map<std::string, ValueRange> own;
  for (const auto& [name, range] : ranges) {
    const std::string tensor = name.find(':') == std::string::npos ? name + ":0" : name;
    if (std::ranges::count(graph.main.nodes, tensor.substr(0, tensor.rfind(':')), &tf::Node::name) > 0)
      own[name] = range;
    for (std::size_t i = 0; i < part.inputs.size(); ++i) {
      const std::optional<std::size_t> feed = input_position(source, part.inputs[i]);
      if (tensor_name(source, part.inputs[i]) == tensor || (feed && source.whole.feeds[*feed].key == name)) {
        own[input_name(i)] = range;
      }
    }
  }
  return own;
}

void check_range_names(const Source& source, const std::map<std::string, ValueRange>& ranges) {
  for (const auto& [name, range] : ranges) {
    if (std::ranges::count(source.flat.main.nodes, name.substr(0, name.rfind(':')), &tf::Node::name) == 0 &&
        std::ranges::count(source.whole.feeds, name, &tf::Port::key) == 0) {
      fail<InputError>("a range is given for \"{}\", and the model has no such tensor", name);
    }
  }
}

void store(Part& part, const Engine& built) {
  part.spec.engine = bytes_of(engine::encode_engine_file(engine::Embedding::describe(built)));
  part.spec.calibration.clear();
  part.spec.is_static = true;
}

/// A part that an engine cannot run after all is left unbuilt, and its calls run in TensorFlow.
template <class Build>
void try_to_store(Part& part, const Build& build) {
  try {
    store(part, build());
  } catch (const UnsupportedError& error) {
    part.note = text("its engine cannot be built: {}", error.what());
    part.spec.is_static = false;
  } catch (const Error&) {
    rethrow_about(part.spec.name);
  }
}

class Builder {
 public:
  Builder(const Source& source, std::span<Part> parts, Probe& probe, const ConvertOptions& options)
      : source_(&source),
        parts_(parts),
        probe_(&probe),
        options_(&options),
        samples_(spread_samples(parts, probe, options.inputs)),
        shapes_(options.static_engine ? spread_shapes(source, parts, probe, options)
                                      : std::vector<Shapes>(parts.size())),
        open_batches_(options.precision == Precision::fp32 ? nullptr : batch_opener(options, parts.size())) {}

  void build(std::size_t position) {
    Part& part = parts_[position];
    const bool has_data = !options_->inputs.empty() || !options_->shape.empty() || open_batches_;
    if (has_data && !probe_->reaches(position)) leave_without_data(part);
    const bool is_guarded =
        part.spec.precision != Precision::fp32 && (!samples_[position].empty() || open_batches_);
    if (!options_->static_engine && !is_guarded && !is_eight_bit(part.spec.precision)) return;
    try_to_store(part, [&] { return build_engine(position); });
    if (!options_->static_engine) drop_engine(part);
  }

 private:
  bool has_given_ranges() const {
    return !options_->calibration.ranges.empty() || (!options_->calibration.file.empty() && !open_batches_);
  }

  void leave_without_data(Part& part) const {
    part.note = unreached_note;
    if (!is_eight_bit(part.spec.precision) || !options_->use_calibration || has_given_ranges()) return;
    part.spec.precision = Precision::fp16;
    part.note += ", so it computes in FP16";
  }

  Engine build_engine(std::size_t position) {
    const Part& part = parts_[position];
    tf::FrozenGraph graph = freeze(part.spec, weights_of(source_->flat, part));
    BuildOptions options = build_options(part.spec);
    options.shape = shapes_[position];
    options.progress = options_->progress;
    options.guard = options_->guard;
    if (part.spec.precision == options_->precision) options.calibration = calibration_for(position, graph);
    // Samples would stand in for calibration batches.
    const bool hides_samples =
        is_eight_bit(options.precision) && !options_->use_calibration && !has_given_ranges();
    if (!hides_samples) options.inputs = samples_[position];
    Engine built = engine::Embedding::build(std::move(graph), options);
    if (hides_samples) built.add_profiles(samples_[position]);
    return built;
  }

  CalibrationOptions calibration_for(std::size_t position, const tf::FrozenGraph& graph) const {
    CalibrationOptions calibration = options_->calibration;
    const bool has_batches = open_batches_ && probe_->reaches(position);
    calibration.batches = has_batches ? batches_for(position, *probe_, open_batches_()) : nullptr;
    if (!calibration.file.empty() && position > 0) calibration.file += text(".{}", position);
    calibration.ranges = ranges_for(*source_, parts_[position], graph, calibration.ranges);
    return calibration;
  }

  const Source* source_;
  std::span<Part> parts_;
  Probe* probe_;
  const ConvertOptions* options_;
  std::vector<std::vector<Tensors>> samples_;
  std::vector<Shapes> shapes_;
  std::function<BatchStream()> open_batches_;
};

}  // namespace

void build_parts(const Source& source, std::span<Part> parts, Probe& probe, const ConvertOptions& options) {
  check_range_names(source, options.calibration.ranges);
  Builder builder(source, parts, probe, options);
  for (std::size_t position = 0; position < parts.size(); ++position) builder.build(position);
}

void rebuild_parts(const Source& source, std::span<Part> parts, Probe& probe, const ConvertOptions& options,
                   std::span<const Tensors> samples) {
  const std::vector<std::vector<Tensors>> spread = spread_samples(parts, probe, samples);
  for (std::size_t position = 0; position < parts.size(); ++position) {
    Part& part = parts[position];
    drop_engine(part);
    if (part.note.empty() && !probe.reaches(position)) part.note = unreached_note;
    try_to_store(part, [&] {
      const std::vector<Tensor> weights = weights_of(source.flat, part);
      if (is_eight_bit(part.spec.precision)) {
        Engine calibrated = open_engine(part.spec, weights, options.progress);
        calibrated.add_profiles(spread[position]);
        return calibrated;
      }
      BuildOptions fresh = build_options(part.spec);
      fresh.inputs = spread[position];
      fresh.progress = options.progress;
      fresh.guard = options.guard;
      return engine::Embedding::build(freeze(part.spec, weights), fresh);
    });
  }
}

void drop_engine(Part& part) {
  NodeSpec& spec = part.spec;
  if (!spec.engine.empty() && spec.precision != Precision::fp32) {
    engine::EngineFile file = parse_stored(spec.engine, spec);
    file.plans.clear();
    file.profiles.clear();
    file.records.clear();
    spec.calibration = bytes_of(engine::encode_engine_file(file));
  }
  spec.engine.clear();
  spec.is_static = false;
}

}  // namespace tfkiln::convert
