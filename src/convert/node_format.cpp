#include "convert/node_format.h"

#include <google/protobuf/unknown_field_set.h>

#include <algorithm>
#include <cctype>

#include "base/text.h"
#include "tf/import.h"
#include "tf/rewrite.h"
#include "tfkiln/engine.h"

namespace tfkiln::convert {
namespace {

std::string with_each(std::string_view word, int (*change)(int)) {
  std::string changed(word);
  for (char& letter : changed) letter = static_cast<char>(change(static_cast<unsigned char>(letter)));
  return changed;
}

tf::Node decode_node(std::string_view node_def) {
  proto::Node message;
  if (!message.ParseFromString(node_def)) fail<ModelError>("the engine node does not parse");
  tf::Node node{.name = message.name(), .op = message.op()};
  tf::AttributeDecoder decoder;
  for (const proto::NamedAttribute& attribute : message.attr()) {
    if (attribute.key().starts_with('_')) continue;
    const auto by_name = [](const proto::FunctionCall& call) { return tf::FunctionName{call.name()}; };
    node.attributes.emplace(attribute.key(), decoder.decode(attribute.value(), by_name));
  }
  return node;
}

std::string bytes_of(const google::protobuf::UnknownFieldSet& fields) {
  std::string bytes;
  fields.SerializeToString(&bytes);
  return bytes;
}

std::size_t count_in(const tf::Node& node, std::string_view key) {
  const auto count = node.get<std::int64_t>(key);
  if (count < 0) fail<ModelError>("the attribute \"{}\" is negative", key);
  return count;
}

tf::Port input_port(const NodeSpec& spec, std::size_t position, const tf::Importer& importer) {
  const std::string name = input_name(position);
  const proto::Node* node = importer.find(name);
  if (node == nullptr) fail<ModelError>("the subgraph has no node \"{}\"", name);
  const auto shape = std::ranges::find(node->attr(), "shape", &proto::NamedAttribute::key);
  return {name, name + ":0", tf::to_dtype(spec.input_types[position]),
          shape == node->attr().end() ? std::nullopt : tf::decode(shape->value().shape())};
}

}  // namespace

std::map<std::string, tf::Attribute, std::less<>> attributes_of(const NodeSpec& spec) {
  const auto count = [](std::size_t value) {
    return static_cast<std::int64_t>(std::min<std::size_t>(value, INT64_MAX));
  };
  return {{"format_version", NodeSpec::current_version},
          {"InT", spec.input_types},
          {"WeightT", spec.weight_types},
          {"OutT", spec.output_types},
          {"segment_graph", spec.graph},
          {"serialized_segment", spec.engine},
          {"calibration_data", spec.calibration},
          {"static_engine", spec.is_static},
          {"engine_device", spec.device},
          {"threads", count(spec.threads)},
          {"precision_mode", with_each(to_string(spec.precision), std::toupper)},
          {"workspace_size_bytes", count(spec.workspace_bytes)},
          {"max_cached_engines_count", count(spec.cached_engines)},
          {"use_implicit_batch", spec.implicit_batch},
          {"profile_strategy", std::string(to_string(spec.profile_strategy))},
          {"allow_build_at_runtime", spec.build_at_runtime},
          {"allow_fallback", spec.fallback}};
}

NodeSpec parse_node(std::string_view node_def) {
  const tf::Node node = decode_node(node_def);
  if (const auto written = node.get<std::int64_t>("format_version"); written > NodeSpec::current_version) {
    fail<ModelError>(
        "the engine node has format version {}, and tfkiln {} reads up to {}; use a later release", written,
        version(), NodeSpec::current_version);
  }
  using Types = std::vector<tf::DataType>;
  NodeSpec spec{
      .name = node.name.substr(node.name.rfind('/') + 1),  // TensorFlow prefixes what it inlines.
      .input_types = node.get<Types>("InT"),
      .weight_types = node.get<Types>("WeightT"),
      .output_types = node.get<Types>("OutT"),
      .graph = node.get<std::string>("segment_graph"),
      .engine = node.get<std::string>("serialized_segment"),
      .calibration = node.get<std::string>("calibration_data"),
      .is_static = node.get<bool>("static_engine"),
      .device = node.get<std::string>("engine_device"),
      .threads = static_cast<int>(count_in(node, "threads")),
      .precision = parse_precision(with_each(node.get<std::string>("precision_mode"), std::tolower)),
      .workspace_bytes = count_in(node, "workspace_size_bytes"),
      .cached_engines = count_in(node, "max_cached_engines_count"),
      .implicit_batch = node.get<bool>("use_implicit_batch"),
      .profile_strategy = parse_profile_strategy(node.get<std::string>("profile_strategy")),
      .build_at_runtime = node.get<bool>("allow_build_at_runtime"),
      .fallback = node.get<bool>("allow_fallback")};
  for (const Types* types : {&spec.input_types, &spec.weight_types, &spec.output_types}) {
    for (const tf::DataType type : *types) {
      if (!tf::to_dtype(type)) fail<ModelError>("an engine node cannot take or give {}", tf::to_string(type));
    }
  }
  return spec;
}

tf::FrozenGraph freeze(const NodeSpec& spec, std::span<const Tensor> weights) {
  proto::MetaGraph model;
  if (!model.mutable_graph_def()->ParseFromString(spec.graph))
    fail<ModelError>("the subgraph does not parse");
  tf::FrozenGraph graph;
  tf::Importer importer(model, graph.functions);
  tf::Subgraph part{.targets = {initializer_name}};
  for (std::size_t i = 0; i < weights.size(); ++i) part.constants.emplace(weight_name(i), weights[i]);
  graph.initializers.push_back(importer.import(part));

  part.targets = {effects_name};
  for (std::size_t i = 0; i < spec.input_types.size(); ++i) {
    part.feeds.push_back(graph.feeds.emplace_back(input_port(spec, i, importer)).tensor);
  }
  for (std::size_t i = 0; i < spec.output_types.size(); ++i) {
    graph.fetches.push_back({output_name(i), output_name(i) + ":0", tf::to_dtype(spec.output_types[i])});
    part.fetches.push_back(output_name(i));
  }
  graph.main = importer.import(part);
  tf::trim_functions(graph);
  return graph;
}

BuildOptions build_options(const NodeSpec& spec) {
  BuildOptions options;
  options.device = spec.device;
  options.precision = spec.precision;
  options.threads = spec.threads;
  options.plan_ahead = false;
  options.profile_strategy = spec.profile_strategy;
  options.implicit_batch = spec.implicit_batch;
  options.cached_profiles = spec.cached_engines;
  options.cached_plans = std::max(options.cached_plans, spec.cached_engines);
  options.workspace_bytes = spec.workspace_bytes;
  return options;
}

std::string fallback_config(std::string_view caller_config) {
  using google::protobuf::UnknownFieldSet;
  // The numbers of ConfigProto's fields, and of those of its map entries and its thread pools.
  constexpr int device_count = 1, intra_op_threads = 2, gpu_options = 6, soft_placement = 7, thread_pool = 12;
  constexpr int key = 1, value = 2, pool_name = 2;
  UnknownFieldSet caller, config;
  if (caller_config.empty() || !caller.ParseFromString(caller_config)) {
    // A session with other GPU options than the caller's would fail, or take all of the GPU's memory.
    caller.Clear();
    UnknownFieldSet no_gpu;
    no_gpu.AddLengthDelimited(key, "GPU");
    no_gpu.AddVarint(value, 0);
    caller.AddLengthDelimited(device_count, bytes_of(no_gpu));
  }
  for (int i = 0; i < caller.field_count(); ++i) {
    const int number = caller.field(i).number();
    if (number == device_count || number == intra_op_threads || number == gpu_options)
      config.AddField(caller.field(i));
  }
  config.AddVarint(soft_placement, 1);
  UnknownFieldSet pool;
  pool.AddLengthDelimited(pool_name, "tfkiln_fallback");
  config.AddLengthDelimited(thread_pool, bytes_of(pool));
  return bytes_of(config);
}

}  // namespace tfkiln::convert
