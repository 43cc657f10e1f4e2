#include "convert/writer.h"

#include <google/protobuf/text_format.h>

#include "base/text.h"
#include "convert/encoder.h"
#include "convert/function_editor.h"
#include "convert/graph_editor.h"
#include "tf/model_file.h"

namespace tfkiln::convert {
namespace {

/// A prefix for the names that tfkiln adds. An earlier conversion, of another signature, has used the first.
std::string free_prefix(const proto::Graph& graph) {
  for (int number = 1;; ++number) {
    std::string prefix = number == 1 ? "tfkiln" : text("tfkiln{}", number);
    const auto has_node = [&](const proto::Node& node) { return node.name().starts_with(prefix + "/"); };
    const auto has_function = [&](const proto::Function& one) {
      return one.signature().name().starts_with(prefix + "_");
    };
    if (std::ranges::none_of(graph.node(), has_node) &&
        std::ranges::none_of(graph.library().function(), has_function)) {
      return prefix;
    }
  }
}

std::vector<std::string> traced_functions(const proto::MetaGraph& model) {
  std::vector<std::string> names;
  for (const auto& entry : model.object_graph_def().concrete_functions()) names.push_back(entry.key());
  return names;
}

/// Drops the functions that the original ran and nothing refers to any more, since they may hold weights.
void drop_inlined_functions(proto::MetaGraph& model, const proto::MetaGraph& original) {
  const std::set<std::string> before =
      functions_used(original.graph_def().library(), original.graph_def().node(), traced_functions(original));
  proto::Graph::Library& library = *model.mutable_graph_def()->mutable_library();
  std::vector<std::string> roots = traced_functions(model);
  for (const auto& gradient : library.gradient())
    roots.insert(roots.end(), {gradient.function_name(), gradient.gradient_func()});
  for (const proto::Function& function : library.function()) {
    if (!before.contains(function.signature().name())) roots.push_back(function.signature().name());
    // A function names its forward and backward functions in plain strings.
    for (const proto::NamedAttribute& attribute : function.attr()) roots.push_back(attribute.value().s());
  }
  const std::set<std::string> after = functions_used(library, model.graph_def().node(), std::move(roots));
  erase_if(*library.mutable_function(),
           [&](const auto& function) { return !after.contains(function.signature().name()); });
}

void convert_meta_graph(proto::MetaGraph& model, const Source& source, const Segmentation& segmentation,
                        std::span<const Part> parts) {
  const std::string prefix = free_prefix(model.graph_def());
  const Host host = make_host(source, segmentation, parts, prefix + "/weights");
  if (source.call != nullptr) {
    replace_signature_function(model, source, host, prefix);
  } else {
    replace_signature_nodes(model, source, host);
  }
  add_to_init_op(model, source, host.fill);
  drop_inlined_functions(model, *source.model);
}

std::string to_text(const proto::Graph& graph) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetHideUnknownFields(true);
  std::string printed;
  if (!printer.PrintToString(graph, &printed)) fail<UnsupportedError>("the graph cannot be written as text");
  return printed;
}

}  // namespace

std::string write_subgraph(const Source& source, const Region& region, const Part& part) {
  const tf::Function function = make_subgraph(source, region, part);
  Encoder encoder(function, *source.importer, Place::graph);
  Names names;
  for (int id = 0; const tf::Node& node : function.nodes) {
    if (node.name.starts_with("tfkiln/") && source.flat.traits_of(node).is_added &&
        !names.is_taken(node.name)) {
      encoder.insist(id, names.take(node.name));
    }
    ++id;
  }
  const proto::Graph& original = source.model->graph_def();
  proto::Graph graph;
  *graph.mutable_versions() = original.versions();
  encoder.write(names, *graph.mutable_node());
  for (proto::Node& node : *graph.mutable_node()) {
    node.clear_device();
    node.DiscardUnknownFields();
    erase_if(*node.mutable_attr(), [](const auto& attribute) { return attribute.key() == "_output_shapes"; });
  }
  if (std::ranges::any_of(function.nodes, [](const tf::Node& node) { return !tf::callees(node).empty(); })) {
    const std::set<std::string> used = functions_used(original.library(), graph.node());
    for (const proto::Function& callee : original.library().function()) {
      if (used.contains(callee.signature().name())) *graph.mutable_library()->add_function() = callee;
    }
  }
  return serialize(graph);
}

std::string write_model(const Source& source, const Segmentation& segmentation, std::span<const Part> parts,
                        Format format) {
  const Repeated<proto::MetaGraph>& originals = source.file->contents().meta_graphs();
  const auto chosen = std::ranges::find(originals, source.model, [](const auto& model) { return &model; });
  google::protobuf::Arena arena;
  proto::SavedModel& saved =
      *google::protobuf::Arena::Create<proto::SavedModel>(&arena, source.file->contents());
  proto::MetaGraph& model = *saved.mutable_meta_graphs(static_cast<int>(chosen - originals.begin()));
  convert_meta_graph(model, source, segmentation, parts);
  if (format == Format::saved_model) return serialize(saved);
  return format == Format::graph_def ? serialize(model.graph_def()) : to_text(model.graph_def());
}

}  // namespace tfkiln::convert
