#include "convert/encoder.h"

#include <utility>

#include "base/text.h"
#include "convert/host.h"
#include "convert/types.h"
#include "tf/attribute_encoder.h"

namespace tfkiln::convert {
namespace {

void add_callees(const proto::FunctionCall& call, std::vector<std::string>& names);

void add_callees(const Repeated<proto::NamedAttribute>& attributes, std::vector<std::string>& names) {
  for (const proto::NamedAttribute& attribute : attributes) {
    if (attribute.value().has_func()) add_callees(attribute.value().func(), names);
    for (const proto::FunctionCall& call : attribute.value().list().func()) add_callees(call, names);
  }
}

void add_callees(const proto::FunctionCall& call, std::vector<std::string>& names) {
  names.push_back(call.name());
  add_callees(call.attr(), names);
}

}  // namespace

std::string Names::take(const std::string& wanted) {
  std::string name = wanted;
  while (!suffixes_.try_emplace(name, 0).second) name = text("{}_{}", wanted, ++suffixes_[wanted]);
  return name;
}

Encoder::Encoder(const tf::Function& function, const tf::Importer& importer, Place place)
    : function_(&function), importer_(&importer), place_(place), labels_(function.nodes.size()) {}

void Encoder::refer(int node, std::string name, int first_output) {
  labels_[node] = {std::move(name), true, first_output};
}

std::string Encoder::name_of(tf::Edge edge) const {
  const Label& label = labels_[edge.node];
  int position = label.first_output + edge.output;
  if (place_ == Place::graph) return position == 0 ? label.name : text("{}:{}", label.name, position);
  if (label.exists) return label.name;
  const tf::Node& node = function_->nodes[edge.node];
  const proto::Op* signature = signature_of(node, *importer_);
  for (int i = 0; signature != nullptr && i < signature->output_arg_size(); ++i) {
    const proto::Op::Argument& group = signature->output_arg(i);
    const int size = i + 1 == signature->output_arg_size()
                         ? position + 1
                         : static_cast<int>(types_in(group, node, *signature).size());
    if (position < size) return text("{}:{}:{}", label.name, group.name(), position);
    position -= size;
  }
  fail<ModelError>("the model does not declare the output {} of the {}", edge.output, tf::describe(node));
}

proto::Node Encoder::message_of(const tf::Node& node) const {
  if (importer_->source_of(node) != nullptr) {
    proto::Node message = importer_->instance_of(node);
    message.clear_input();
    // It names nodes that may be gone.
    erase_if(*message.mutable_attr(), [](const auto& attribute) { return attribute.key() == "_class"; });
    return message;
  }
  if (node.op == "Identity" && !node.has("T")) {
    fail<UnsupportedError>("the type of \"{}\" is not known, since a custom op makes it", node.name);
  }
  proto::Node message;
  message.set_op(node.op);
  message.set_device(node.get<std::string>(device_attribute, ""));
  for (const auto& [key, value] : node.attributes) {
    if (key.starts_with('_') && key != shapes_attribute) continue;
    proto::NamedAttribute& attribute = *message.add_attr();
    attribute.set_key(key);
    tf::encode(value, *attribute.mutable_value());
    // A tensor does not tell a quantised type from the integer that stores it.
    if (node.op == "Const" && key == "value") {
      attribute.mutable_value()->mutable_tensor()->set_dtype(tf::encode(node.get<tf::DataType>("dtype")));
    }
  }
  return message;
}

void Encoder::write(Names& names, Repeated<proto::Node>& messages) {
  for (std::size_t id = 0; id < labels_.size(); ++id) {
    if (labels_[id].name.empty()) labels_[id].name = names.take(function_->nodes[id].name);
  }
  for (std::size_t id = 0; id < labels_.size(); ++id) {
    if (labels_[id].exists) continue;
    const tf::Node& node = function_->nodes[id];
    proto::Node& message = *messages.Add() = message_of(node);
    message.set_name(labels_[id].name);
    for (const tf::Edge& input : node.inputs) message.add_input(name_of(input));
    for (const int control : node.controls) message.add_input("^" + name_of(control));
  }
}

std::set<std::string> functions_used(const proto::Graph::Library& library, const Repeated<proto::Node>& nodes,
                                     std::vector<std::string> named) {
  std::unordered_map<std::string_view, const proto::Function*> functions;
  for (const proto::Function& function : library.function())
    functions[function.signature().name()] = &function;
  const auto add_from = [&](const Repeated<proto::Node>& callers) {
    for (const proto::Node& node : callers) {
      if (functions.contains(node.op())) named.push_back(node.op());
      add_callees(node.attr(), named);
    }
  };
  add_from(nodes);
  std::set<std::string> used;
  while (!named.empty()) {
    const auto found = functions.find(named.back());
    named.pop_back();
    if (found != functions.end() && used.emplace(found->first).second) add_from(found->second->node_def());
  }
  return used;
}

std::string serialize(const google::protobuf::Message& message) {
  if (!std::in_range<int>(message.ByteSizeLong())) {
    fail<UnsupportedError>(
        "the converted graph would be larger than the 2 GiB that a graph can be; keep the weights as the "
        "variables of a SavedModel");
  }
  return message.SerializeAsString();
}

}  // namespace tfkiln::convert
