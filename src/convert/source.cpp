#include "convert/source.h"

#include <algorithm>
#include <utility>

#include "base/rethrow.h"
#include "base/text.h"
#include "convert/types.h"
#include "convert/variables.h"
#include "engine/ports.h"
#include "tf/initializers.h"
#include "tf/meta_graph.h"
#include "tf/rewrite.h"
#include "tfkiln/convert.h"

namespace tfkiln::convert {
namespace {

/// The node that gives all the outputs of a TensorFlow 2 signature.
const proto::Node& find_call(const Source& source) {
  if (source.whole.signature.empty()) fail<ModelError>("it has no signature; save it with one");
  const std::vector<tf::Port>& outputs = source.whole.fetches;
  const auto node_of = [&](const tf::Port& port) {
    return source.importer->find(tf::TensorName(port.tensor).node);
  };
  const proto::Node* call = outputs.empty() ? nullptr : node_of(outputs[0]);
  if (call == nullptr || !call->op().ends_with("PartitionedCall") ||
      std::cmp_not_equal(std::ranges::count(outputs, call, node_of), outputs.size())) {
    fail<UnsupportedError>("it holds Python objects, but not a signature that is one call of a function");
  }
  return *call;
}

/// The call's variables and constants are imported, and its other inputs fed.
void choose_ends_of_call(Source& source) {
  const proto::Node& call = *source.call;
  std::set<std::string> seen;
  for (const std::string& input : call.input()) {
    if (input.starts_with('^')) fail<UnsupportedError>("the signature's call waits for \"{}\"", input);
    const tf::TensorName name(input);
    const proto::Node* node = source.importer->find(name.node);
    const bool is_fed = std::ranges::count(source.whole.feeds, name.str(), &tf::Port::tensor) > 0;
    const bool is_weight = node != nullptr && !is_fed && node->input().empty() &&
                           (node->op() == "VarHandleOp" || node->op() == "Const");
    if (!is_weight && seen.insert(name.str()).second) source.feeds.push_back(name.str());
  }
  const auto types = std::ranges::find(call.attr(), "Tout", &proto::NamedAttribute::key);
  for (int i = 0; types != call.attr().end() && i < types->value().list().type_size(); ++i) {
    source.fetches.push_back(text("{}:{}", call.name(), i));
  }
}

void choose_ends_of_graph(Source& source) {
  for (const tf::Port& feed : source.whole.feeds) source.feeds.push_back(feed.tensor);
  std::map<std::string_view, int> last_outputs;
  for (const tf::Port& fetch : source.whole.fetches) {
    const tf::TensorName name(fetch.tensor);
    constexpr int most_outputs = 1 << 16;
    if (name.output >= most_outputs) fail<ModelError>("the graph has no tensor \"{}\"", fetch.tensor);
    last_outputs[name.node] = std::max(last_outputs[name.node], name.output);
  }
  for (const auto& [node, last] : last_outputs) {
    for (int i = 0; i <= last; ++i) source.fetches.push_back(text("{}:{}", node, i));
  }
}

/// Forgets the values of the variables that a signature may write.
void thaw_written_variables(Source& source) {
  FlatGraph& flat = source.flat;
  const auto thaw = [&](const tf::Function& function) {
    const auto writes = [&](const tf::Node& node, std::size_t i) {
      return may_write(node, i, *source.importer);
    };
    for (const std::string& name : tf::find_written_variables(function, flat.functions, writes)) {
      if (flat.frozen.erase(name) > 0 && !source.folder()) {
        fail<InputError>("the graph may write the variable \"{}\", so it cannot become a constant", name);
      }
    }
  };
  thaw(flat.main);
  for (const tf::Signature& other : tf::signatures_of(*source.model)) {
    if (other.key == source.whole.signature || flat.frozen.empty()) continue;
    tf::Subgraph part;
    for (const tf::Port& output : other.outputs) part.fetches.push_back(output.tensor);
    try {
      thaw(source.importer->import(part));
    } catch (const ModelError&) {
      flat.frozen.clear();  // Nothing is known of what it writes.
    }
  }
}

void flatten(Source& source) {
  tf::Subgraph part{.feeds = source.feeds, .fetches = source.fetches};
  if (source.call != nullptr) part.targets.push_back(source.call->name());
  FlatGraph& flat = source.flat;
  flat.main = source.importer->import(part);
  flat.traits_of = [&importer = *source.importer](const tf::Node& node) { return traits_of(node, importer); };
  thaw_written_variables(source);
  infer_types(flat, *source.importer);
  loosen(flat);
  infer_types(flat, *source.importer);
}

}  // namespace

Source::Source(const std::string& path, const ConvertOptions& options)
    : path(path), file(std::make_unique<tf::ModelFile>(path)) {
  try {
    read(options, {});
  } catch (const ModelError&) {
    rethrow_about(path);
  }
}

Source::Source(const GraphInMemory& graph, const ConvertOptions& options)
    : file(std::make_unique<tf::ModelFile>(graph.graph_def, "the graph in memory")) {
  read(options, graph.variables);
}

Source::~Source() = default;

const std::optional<std::filesystem::path>& Source::folder() const { return file->folder(); }

tf::PartialShape Source::shape_of(tf::Edge edge) const {
  const tf::Node* node = &flat.main.nodes[edge.node];
  for (; node->op == "Identity" && flat.traits_of(*node).is_added; node = &flat.main.nodes[edge.node])
    edge = node->inputs[0];
  return noted_shape(*node, edge.output, *importer);
}

void Source::read(const ConvertOptions& options, const Tensors& variables) {
  model = &tf::choose_meta_graph(*file, options.tags);
  whole = tf::load(*model,
                   {.tags = options.tags,
                    .signature = options.signature,
                    .fetches = options.fetch,
                    .feeds = engine::feeds_named(options.feed, options.shape, options.inputs)},
                   folder());
  if (!whole.signature.empty() && !options.fetch.empty()) {
    fail<InputError>("a signature is converted whole, so nothing can be fetched from it");
  }
  importer = std::make_unique<tf::Importer>(*model, flat.functions, tf::Purpose::rewrite);
  if (!variables.empty()) {
    add_values(whole, variables, [&](std::string_view name) { return importer->find(name) != nullptr; });
  }
  flat.frozen = initial_values(whole);
  for (const auto& entry : tf::asset_paths(*model)) assets.emplace_back(tf::TensorName(entry.first).node);

  if (model->has_object_graph_def()) {
    if (!std::filesystem::exists(*folder() / "saved_model.pb")) {
      fail<UnsupportedError>("its Python objects cannot be kept from text; give it as saved_model.pb");
    }
    call = &find_call(*this);
  }
  (call != nullptr ? choose_ends_of_call : choose_ends_of_graph)(*this);
  flatten(*this);
}

}  // namespace tfkiln::convert
