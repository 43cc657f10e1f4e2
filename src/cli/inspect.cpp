#include <map>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/conversion.h"
#include "cli/open.h"
#include "cli/output.h"

namespace tfkiln::cli {
namespace {

using Json = nlohmann::ordered_json;

/// Consecutive nodes that do their work in the same place.
struct Stretch {
  Placement placement;
  std::string first, last;
  std::size_t nodes = 0;
};

std::vector<Stretch> segments_of(const Report& report) {
  std::vector<Stretch> segments;
  for (const NodeReport& node : report.nodes) {
    if (node.placement == Placement::folded) continue;
    if (segments.empty() || segments.back().placement != node.placement)
      segments.push_back({node.placement, node.name});
    segments.back().last = node.name;
    ++segments.back().nodes;
  }
  return segments;
}

/// For each op, the number of its nodes in each place.
std::map<std::string, std::map<std::string_view, int>> count_ops(const Report& report) {
  std::map<std::string, std::map<std::string_view, int>> counts;
  for (const NodeReport& node : report.nodes) ++counts[node.op][to_string(node.placement)];
  return counts;
}

template <class Item, class Convert>
Json json_list(const std::vector<Item>& items, const Convert& convert) {
  Json list = Json::array();
  for (const Item& item : items) list.push_back(convert(item));
  return list;
}

Json json_of_specs(const std::vector<TensorSpec>& specs) {
  const auto extent = [](std::int64_t size) { return size < 0 ? Json() : Json(size); };
  Json object = Json::object();
  for (const TensorSpec& spec : specs) {
    object[spec.key] = {{"dtype", spec.dtype ? Json(to_string(*spec.dtype)) : Json()},
                        {"shape", spec.shape ? json_list(*spec.shape, extent) : Json()}};
  }
  return object;
}

Json json_of_signature(const SignatureReport& signature) {
  return {{"key", signature.key},
          {"tags", signature.tags},
          {"inputs", json_of_specs(signature.inputs)},
          {"outputs", json_of_specs(signature.outputs)}};
}

Json json_of_profile(const Shapes& profile) {
  Json object = Json::object();
  for (const auto& [key, extents] : profile)
    object[key] = json_list(extents, [](Extent extent) { return Json::array({extent.low, extent.high}); });
  return object;
}

Json json_of_engine(const EngineFileReport& engine) {
  return {{"format_version", engine.format_version},
          {"precision", to_string(engine.precision)},
          {"device", engine.device},
          {"planned_inputs", json_list(engine.planned_inputs, json_of_specs)},
          {"profiles", json_list(engine.profiles, json_of_profile)},
          {"build_at_runtime", engine.build_at_runtime},
          {"weight_bytes", engine.weight_bytes},
          {"kernel_records", engine.kernel_records}};
}

Json json_of_conversion(const ConversionReport& report) {
  const auto cut = [](const Cut& c) -> Json {
    return {{"name", c.name}, {"op", c.op}, {"reason", c.reason}};
  };
  const auto segment = [&](const Segment& s) -> Json {
    return {{"name", s.name},
            {"engine", s.is_engine},
            {"nodes", s.op_count},
            {"ops", s.ops},
            {"first", s.first},
            {"last", s.last},
            {"sources", s.sources},
            {"inputs", json_of_specs(s.inputs)},
            {"outputs", json_of_specs(s.outputs)},
            {"profiles", json_list(s.profiles, json_of_profile)},
            {"note", s.note},
            {"cuts", json_list(s.cuts, cut)}};
  };
  return {{"converted_ops", report.converted_ops},
          {"total_ops", report.total_ops},
          {"share", report.share()},
          {"segments", json_list(report.segments, segment)}};
}

void print_document(const Json& json) {
  print("{}", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

void print_json(const Report& report, const std::optional<ConversionReport>& conversion) {
  const auto segment = [](const Stretch& s) -> Json {
    return {{"placement", to_string(s.placement)}, {"nodes", s.nodes}, {"first", s.first}, {"last", s.last}};
  };
  const auto node = [](const NodeReport& n) -> Json {
    return {{"name", n.name}, {"op", n.op}, {"placement", to_string(n.placement)}, {"reason", n.reason}};
  };
  const auto stage = [](const StageReport& s) -> Json { return {{"ir", s.ir}, {"groups", s.groups}}; };
  const Json json{{"engine", report.engine ? json_of_engine(*report.engine) : Json()},
                  {"signatures", json_list(report.signatures, json_of_signature)},
                  {"selected", report.selected ? json_of_signature(*report.selected) : Json()},
                  {"ops", count_ops(report)},
                  {"segments", json_list(segments_of(report), segment)},
                  {"nodes", json_list(report.nodes, node)},
                  {"conversion", conversion ? json_of_conversion(*conversion) : Json()},
                  {"stages", json_list(report.stages, stage)}};
  print_document(json);
}

void print_engine(const EngineFileReport& engine) {
  print("engine file, format {}: {}, saved from {}", engine.format_version, to_string(engine.precision),
        engine.device);
  print("  {} of weights, {} kernel records", megabytes(engine.weight_bytes), engine.kernel_records);
  for (const std::vector<TensorSpec>& plan : engine.planned_inputs) print("  planned for {}", describe(plan));
  for (const Shapes& profile : engine.profiles) print("  profile {}", describe(profile));
  if (!engine.build_at_runtime) print("  shapes outside the profiles are refused");
}

void print_signature(const SignatureReport& signature) {
  const std::string tags = signature.tags.empty() ? "" : text(" (tags {})", join(signature.tags, ","));
  print("{}{}", signature.key.empty() ? "graph" : "signature " + signature.key, tags);
  for (const TensorSpec& spec : signature.inputs) print("  input   {}", describe(spec));
  for (const TensorSpec& spec : signature.outputs) print("  output  {}", describe(spec));
}

void print_nodes(const Report& report, Placement placement, std::string_view heading) {
  for (const NodeReport& node : report.nodes) {
    if (node.placement != placement) continue;
    if (!heading.empty()) print("\n{}", std::exchange(heading, {}));
    print("  {} ({}){}{}", node.name, node.op, node.reason.empty() ? "" : ": ", node.reason);
  }
}

void print_text(const Report& report, const std::optional<ConversionReport>& conversion) {
  if (report.engine) print_engine(*report.engine);
  for (const SignatureReport& signature : report.signatures) print_signature(signature);
  if (!report.selected) return print("\nChoose with --signature or --tags to see the ops.");
  if (report.signatures.empty()) print_signature(*report.selected);

  print("\nops{}", report.signatures.size() > 1 ? " of " + report.selected->key : "");
  for (const auto& [op, counts] : count_ops(report)) {
    std::vector<std::string> places;
    for (const auto& [place, count] : counts) places.push_back(text("{} {}", count, place));
    print("  {:32} {}", op, join(places));
  }
  print("\nsegments of a standalone engine");
  for (const Stretch& segment : segments_of(report)) {
    const std::string span =
        segment.nodes == 1 ? "node:  " + segment.first : text("nodes: {} to {}", segment.first, segment.last);
    print("  {:12} {:5} {}", to_string(segment.placement), segment.nodes, span);
  }
  print_nodes(report, Placement::host, "nodes that run on the host");
  print_nodes(report, Placement::unsupported, "nodes that cannot run");
  if (conversion) {
    print("\nsegments of a converted model");
    print_conversion(*conversion);
  }
  for (std::size_t i = 0; i < report.stages.size(); ++i) {
    print("\nstage {0}: IR\n{1}\nstage {0}: fused groups\n{2}", i + 1, report.stages[i].ir,
          report.stages[i].groups);
  }
}

/// Nothing for what `convert` does not take, unless a picture is asked for.
std::optional<ConversionReport> conversion_of(const Report& report, const Arguments& arguments) {
  const bool is_whole =
      report.selected && !report.engine && (report.selected->key.empty() || arguments.fetch.empty());
  if (arguments.conversion.picture.empty() && !is_whole) return std::nullopt;
  if (report.engine) fail<InputError>("an engine file has no segments to draw; give the model");
  try {
    return plan_conversion(arguments.model, convert_options(arguments));
  } catch (const ModelError&) {
    if (arguments.conversion.picture.empty()) return std::nullopt;
    throw;
  }
}

}  // namespace

void print_json(const ConversionReport& report) { print_document(json_of_conversion(report)); }

void inspect_command(const Arguments& arguments) {
  const std::string& picture = arguments.conversion.picture;
  if (!picture.empty()) check_destination(picture, arguments);
  const Report report = inspect(arguments.model, {.signature = arguments.signature,
                                                  .tags = arguments.tags,
                                                  .fetch = arguments.fetch,
                                                  .shape = arguments.shape,
                                                  .ir = arguments.ir});
  if (report.engine) check_precision(arguments, report.engine->precision);
  const std::optional<ConversionReport> conversion = conversion_of(report, arguments);
  if (!picture.empty()) draw_conversion(*conversion, picture);
  if (arguments.json) return print_json(report, conversion);
  print_text(report, conversion);
}

}  // namespace tfkiln::cli
