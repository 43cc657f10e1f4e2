#include "convert/graph_editor.h"

#include <map>
#include <utility>

#include "base/text.h"
#include "convert/encoder.h"
#include "tf/initializers.h"

namespace tfkiln::convert {
namespace {

std::string_view node_in(std::string_view reference) {
  return tf::TensorName(reference.substr(reference.starts_with('^') ? 1 : 0)).node;
}

/// Calls `visit` on the name of each tensor that makes up a signature's input or output.
template <class Visit>
void for_each_name(proto::TensorInfo& info, const Visit& visit) {
  if (info.has_coo_sparse()) {
    proto::TensorInfo::Sparse& parts = *info.mutable_coo_sparse();
    visit(*parts.mutable_values_tensor_name());
    visit(*parts.mutable_indices_tensor_name());
    visit(*parts.mutable_dense_shape_tensor_name());
  } else if (info.has_composite_tensor()) {
    for (proto::TensorInfo& part : *info.mutable_composite_tensor()->mutable_components())
      for_each_name(part, visit);
  } else {
    visit(*info.mutable_name());
  }
}

/// The nodes of the original graph, and which of them are still needed.
class Originals {
 public:
  explicit Originals(const Repeated<proto::Node>& nodes) : nodes_(&nodes), is_kept_(nodes.size()) {
    for (int id = 0; id < nodes.size(); ++id) ids_[nodes[id].name()] = id;
  }

  /// Keeps a node and all that it needs. A name that the graph lacks is passed over.
  void keep(std::string_view reference) {
    std::vector<int> pending;
    const auto reach = [&](std::string_view name) {
      const auto found = ids_.find(name);
      if (found == ids_.end() || is_kept_[found->second]) return;
      is_kept_[found->second] = true;
      pending.push_back(found->second);
    };
    for (reach(node_in(reference)); !pending.empty();) {
      const proto::Node& node = (*nodes_)[pending.back()];
      pending.pop_back();
      for (const std::string& input : node.input()) reach(node_in(input));
      if (const auto* group = find_entry(node.attr(), "_class")) {
        for (const std::string_view place : group->value().list().s())
          reach(place.substr(place.find('@') + 1));
      }
    }
  }

  /// Keeps what ends the graph without depending on any of the `replaced` nodes, such as an initializer.
  void keep_unrelated(const std::vector<std::string_view>& replaced) {
    std::vector<std::vector<int>> readers(is_kept_.size());
    for (int id = 0; id < nodes_->size(); ++id) {
      for (const std::string& input : (*nodes_)[id].input()) {
        if (const auto found = ids_.find(node_in(input)); found != ids_.end())
          readers[found->second].push_back(id);
      }
    }
    std::vector<bool> is_related(is_kept_.size());
    std::vector<int> pending;
    for (const std::string_view name : replaced) pending.push_back(ids_.at(name));
    while (!pending.empty()) {
      const int id = pending.back();
      pending.pop_back();
      if (is_related[id]) continue;
      is_related[id] = true;
      pending.insert(pending.end(), readers[id].begin(), readers[id].end());
    }
    for (int id = 0; id < nodes_->size(); ++id) {
      if (readers[id].empty() && !is_related[id]) keep((*nodes_)[id].name());
    }
  }

  bool is_kept(std::string_view name) const { return is_kept_[ids_.at(name)]; }

 private:
  const Repeated<proto::Node>* nodes_;
  absl::flat_hash_map<std::string_view, int> ids_;
  std::vector<bool> is_kept_;
};

class SignatureReplacer {
 public:
  SignatureReplacer(proto::MetaGraph& model, const Source& source, Host host)
      : model_(&model),
        source_(&source),
        host_(std::move(host)),
        originals_(source.model->graph_def().node()) {}

  void replace() && {
    const std::map<std::string, int> fetched = name_results();
    Encoder encoder(host_.main, *source_->importer, Place::graph);
    share_unchanged(encoder);
    keep_what_others_need();

    Repeated<proto::Node>& nodes = *model_->mutable_graph_def()->mutable_node();
    erase_if(nodes, [&](const proto::Node& node) { return !originals_.is_kept(node.name()); });
    Names names;
    for (const proto::Node& node : nodes) names.reserve(node.name());
    for (const auto& [name, id] : fetched) names.reserve(name);
    std::map<std::string, std::string, std::less<>> renamed;
    for (const auto& [name, id] : fetched) {
      if (encoder.is_referred(id)) continue;
      encoder.insist(id, name);
      if (originals_.is_kept(name)) renamed[name] = names.take(name + "/original");
    }
    rename(renamed);
    const int first_written = nodes.size();
    encoder.write(names, nodes);
    for (int id = first_written; id < nodes.size(); ++id) separate_from_original(nodes[id], fetched);
  }

 private:
  const tf::Importer& importer() const { return *source_->importer; }

  /// Gives, for the name of each fetched node, a node whose outputs are that node's.
  std::map<std::string, int> name_results() {
    std::map<std::string, tf::Node> stand_ins;
    std::map<std::string, std::vector<tf::DataType>> types;
    for (std::size_t i = 0; i < source_->fetches.size(); ++i) {
      const std::string name(node_in(source_->fetches[i]));
      stand_ins[name].inputs.push_back(host_.main.results[i]);
      types[name].push_back(host_.result_types[i]);
    }
    std::map<std::string, int> fetched;
    for (auto& [name, node] : stand_ins) {
      const auto is_itself = [&](tf::Edge edge) { return stands_for(host_.main.nodes[edge.node], name); };
      fetched[name] = node.inputs.back().node;
      if (std::ranges::all_of(node.inputs, is_itself)) continue;
      node.op = node.inputs.size() == 1 ? "Identity" : "IdentityN";
      node.attributes["T"] = node.inputs.size() == 1 ? tf::Attribute(types[name][0]) : types[name];
      fetched[name] = static_cast<int>(host_.main.nodes.size());
      host_.main.nodes.push_back(std::move(node));
    }
    return fetched;
  }

  bool stands_for(const tf::Node& node, std::string_view name) const {
    return node.name == name && (node.op == tf::argument_op || source_->flat.traits_of(node).is_outer);
  }

  /// Whether the original node computes the same from the same originals. A loop is shared whole or not at
  /// all.
  bool is_unchanged(const tf::Node& node, const Encoder& encoder) const {
    if (!source_->flat.traits_of(node).is_outer || is_flow_op(node, "Enter")) return false;
    const Repeated<std::string>& inputs = importer().source_of(node)->input();
    if (std::cmp_not_equal(inputs.size(), node.inputs.size() + node.controls.size())) return false;
    auto input = inputs.begin();
    const auto has_input = [&](tf::Edge edge) {
      return encoder.is_referred(edge.node) &&
             tf::TensorName(*input++).str() == tf::TensorName(encoder.name_of(edge)).str();
    };
    const auto has_control = [&](int id) {
      return encoder.is_referred(id) && *input++ == "^" + encoder.name_of(id);
    };
    return std::ranges::all_of(node.inputs, has_input) && std::ranges::all_of(node.controls, has_control);
  }

  void share_unchanged(Encoder& encoder) {
    for (int id = 0; id < std::ssize(host_.main.nodes); ++id) {
      const tf::Node& node = host_.main.nodes[id];
      if (node.op == tf::argument_op) {
        const tf::TensorName feed(source_->feeds.at(node.get<std::int64_t>("index")));
        encoder.refer(id, std::string(feed.node), feed.output);
      } else if (is_unchanged(node, encoder)) {
        encoder.refer(id, node.name);
        originals_.keep(node.name);
      }
    }
  }

  template <class Visit>
  void for_each_name_of_other_signatures(const Visit& visit) {
    for (auto& signature : *model_->mutable_signature_def()) {
      if (signature.key() == source_->whole.signature) continue;
      for (auto* entries :
           {signature.mutable_value()->mutable_inputs(), signature.mutable_value()->mutable_outputs()}) {
        for (proto::Signature::Entry& entry : *entries) for_each_name(*entry.mutable_value(), visit);
      }
    }
  }

  void keep_collections() {
    // These list the nodes of conditions and loops, only for the sake of building gradients.
    erase_if(*model_->mutable_collection_def(), [](const auto& entry) {
      return entry.key() == "cond_context" || entry.key() == "while_context";
    });
    for (const auto& collection : model_->collection_def()) {
      for (const std::string& name : collection.value().node_list().value()) originals_.keep(name);
      for (const std::string& bytes : collection.value().bytes_list().value()) {
        proto::Variable variable;
        if (!variable.ParseFromString(bytes)) continue;
        for (const std::string& name : {variable.variable_name(), variable.initializer_name(),
                                        variable.snapshot_name(), variable.initial_value_name()}) {
          originals_.keep(name);
        }
      }
    }
  }

  void keep_what_others_need() {
    const auto keep = [&](const std::string& name) { originals_.keep(name); };
    std::ranges::for_each(source_->feeds, keep);
    std::ranges::for_each(source_->assets, keep);
    for_each_name_of_other_signatures(keep);
    keep_collections();
    const proto::MetaGraph::Saver& saver = model_->saver_def();
    for (const std::string& name :
         {saver.filename_tensor_name(), saver.save_tensor_name(), saver.restore_op_name()}) {
      keep(name);
    }
    for (const tf::Node& node : host_.fill.nodes) {
      if (source_->flat.traits_of(node).is_outer) keep(node.name);
    }

    std::vector<std::string_view> replaced;
    for (const auto* ends : {&source_->feeds, &source_->fetches}) {
      for (const std::string& name : *ends) replaced.push_back(node_in(name));
    }
    for (const tf::Node& node : source_->flat.main.nodes) {
      const bool is_embedded = !source_->folder() && source_->flat.frozen_value(node) != nullptr;
      if (is_embedded && source_->flat.traits_of(node).is_outer) replaced.emplace_back(node.name);
    }
    originals_.keep_unrelated(replaced);
  }

  void rename(const std::map<std::string, std::string, std::less<>>& renamed) {
    for (const std::string& feed : source_->feeds) {
      if (renamed.contains(node_in(feed))) {
        fail<UnsupportedError>("the node of \"{}\" has one output fed and another fetched", feed);
      }
    }
    const auto update = [&](std::string& reference) {
      const std::string_view name = node_in(reference);
      if (const auto found = renamed.find(name); found != renamed.end()) {
        reference.replace(name.data() - reference.data(), name.size(), found->second);
      }
    };
    for (proto::Node& node : *model_->mutable_graph_def()->mutable_node()) {
      update(*node.mutable_name());
      std::ranges::for_each(*node.mutable_input(), update);
    }
    for_each_name_of_other_signatures(update);
  }

  /// Gives a copied loop a frame of its own, and a node that stands in for a fetch the shapes of the
  /// original.
  void separate_from_original(proto::Node& node, const std::map<std::string, int>& fetched) const {
    if (auto* frame = find_entry(*node.mutable_attr(), "frame_name"))
      *frame->mutable_value()->mutable_s() += "tfkiln";
    if (!fetched.contains(node.name()) ||
        importer().source_of(host_.main.nodes[fetched.at(node.name())]) != nullptr)
      return;
    const auto* shapes = find_entry(importer().find(node.name())->attr(), "_output_shapes");
    if (shapes != nullptr && shapes->value().list().shape_size() == node.input_size())
      *node.add_attr() = *shapes;
  }

  proto::MetaGraph* model_;
  const Source* source_;
  Host host_;
  Originals originals_;
};

void set_init_op(proto::MetaGraph& model, const std::string& name) {
  auto* signature = find_entry(*model.mutable_signature_def(), "__saved_model_init_op");
  bool is_set = signature != nullptr && !signature->value().outputs().empty();
  if (is_set) signature->mutable_value()->mutable_outputs(0)->mutable_value()->set_name(name);
  for (const char* key : {"legacy_init_op", "saved_model_main_op"}) {
    auto* collection = find_entry(*model.mutable_collection_def(), key);
    if (collection == nullptr && (is_set || key == std::string_view("legacy_init_op"))) continue;
    if (collection == nullptr) collection = model.add_collection_def();
    collection->set_key(key);
    collection->clear_value();
    collection->mutable_value()->mutable_node_list()->add_value(name);
    is_set = true;
  }
}

}  // namespace

void replace_signature_nodes(proto::MetaGraph& model, const Source& source, Host host) {
  SignatureReplacer(model, source, std::move(host)).replace();
}

void add_to_init_op(proto::MetaGraph& model, const Source& source, tf::Function fill) {
  if (fill.nodes.empty()) return;
  Repeated<proto::Node>& nodes = *model.mutable_graph_def()->mutable_node();
  Names names;
  for (const proto::Node& node : nodes) names.reserve(node.name());
  const std::string earlier(node_in(tf::init_op(model)));
  const int count = static_cast<int>(fill.nodes.size());
  const int done = count + (earlier.empty() ? 0 : 1);
  if (!earlier.empty()) {
    for (tf::Node& node : fill.nodes) {
      if (!node.inputs.empty()) node.controls.push_back(count);
    }
    fill.nodes.emplace_back();
  }
  fill.nodes.push_back({.name = "tfkiln/init", .op = "NoOp", .controls = fill.effects});

  Encoder encoder(fill, *source.importer, Place::graph);
  if (!earlier.empty()) encoder.refer(count, earlier);
  for (int id = 0; id < count; ++id) {
    const tf::Node& node = fill.nodes[id];
    if (source.flat.traits_of(node).is_outer || (is_bundle(node) && names.is_taken(node.name))) {
      encoder.refer(id, node.name);
    }
  }
  encoder.write(names, nodes);
  set_init_op(model, encoder.name_of(done));
}

}  // namespace tfkiln::convert
