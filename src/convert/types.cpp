#include "convert/types.h"

#include <algorithm>

#include "tf/op_signatures.h"

namespace tfkiln::convert {
namespace {

using tf::DataType;

const proto::Attribute& default_of(const proto::Op& signature, std::string_view name) {
  const auto found = std::ranges::find(signature.attr(), name, &proto::Op::Parameter::name);
  return found == signature.attr().end() ? proto::Attribute::default_instance() : found->default_value();
}

template <class Groups>
Types all_types_in(const Groups& groups, const tf::Node& node, const proto::Op& signature) {
  Types types;
  for (const proto::Op::Argument& group : groups) {
    std::ranges::copy(types_in(group, node, signature), std::back_inserter(types));
  }
  return types;
}

bool takes_its_input_type(const tf::Node& node, const tf::Importer& importer) {
  return node.op == tf::argument_op || (node.op == "Identity" && importer.source_of(node) == nullptr);
}

/// What a reader declares is all that is known of a feed, or of a custom op's output.
void learn_from_readers(FlatGraph& graph, const tf::Importer& importer) {
  constexpr int most_outputs = 1 << 16;
  for (const tf::Node& node : graph.main.nodes) {
    const proto::Op* signature = signature_of(node, importer);
    if (signature == nullptr) continue;
    const Types declared = all_types_in(signature->input_arg(), node, *signature);
    for (std::size_t i = 0; i < std::min(declared.size(), node.inputs.size()); ++i) {
      const tf::Edge input = node.inputs[i];
      if (graph.type_of(input) != DataType::invalid || input.output >= most_outputs) continue;
      Types& outputs = graph.types[input.node];
      outputs.resize(std::max<std::size_t>(outputs.size(), input.output + 1));
      outputs[input.output] = declared[i];
    }
  }
}

}  // namespace

const proto::Op* signature_of(const tf::Node& node, const tf::Importer& importer) {
  // A node whose op is a function has become a call.
  const proto::Node* source = importer.source_of(node);
  return source != nullptr ? importer.signature_of(source->op()) : tf::builtin_signature(node.op);
}

Traits traits_of(const tf::Node& node, const tf::Importer& importer) {
  constexpr std::size_t smallest_weight = 1024;
  const proto::Node* source = importer.source_of(node);
  Traits traits{.is_outer = source != nullptr && importer.find(source->name()) == source,
                .is_added = source == nullptr};
  if (source == nullptr) return traits;
  const proto::Op* signature = signature_of(node, importer);
  traits.is_declared = signature != nullptr;
  if (signature == nullptr) return traits;
  const proto::Op* builtin = tf::builtin_signature(node.op);
  traits.is_stateful = signature->is_stateful();
  traits.is_deprecated = builtin != nullptr && builtin->has_deprecation();
  traits.takes_reference = std::ranges::any_of(signature->input_arg(), &proto::Op::Argument::is_ref);
  if (const auto found = node.attributes.find("value");
      node.op == "Const" && found != node.attributes.end()) {
    const auto* value = std::get_if<Tensor>(&found->second);
    traits.is_large = value != nullptr && value->dtype() != DType::string &&
                      value->byte_size() >= smallest_weight && source->ByteSizeLong() >= smallest_weight;
  }
  return traits;
}

Types types_in(const proto::Op::Argument& group, const tf::Node& node, const proto::Op& signature) {
  if (!group.type_list_attr().empty()) {
    const auto listed = node.get<std::vector<DataType>>(group.type_list_attr(), {});
    return {listed.begin(), listed.end()};
  }
  const std::string& type = group.type_attr();
  const std::string& count = group.number_attr();
  constexpr std::int64_t most = 1 << 20;
  Types types;
  types.assign(count.empty() ? 1 : std::clamp(node.get(count, default_of(signature, count).i()), 0L, most),
               type.empty() ? tf::decode(group.type())
                            : node.get(type, tf::decode(default_of(signature, type).type())));
  return types;
}

tf::PartialShape noted_shape(const tf::Node& node, int output, const tf::Importer& importer) {
  const proto::Node* source = importer.source_of(node);
  if (source == nullptr) return std::nullopt;
  const auto noted = std::ranges::find(source->attr(), "_output_shapes", &proto::NamedAttribute::key);
  if (noted == source->attr().end() || output >= noted->value().list().shape_size()) return std::nullopt;
  return tf::decode(noted->value().list().shape(output));
}

void infer_types(FlatGraph& graph, const tf::Importer& importer) {
  graph.types.clear();
  for (const tf::Node& node : graph.main.nodes) {
    Types& outputs = graph.types.emplace_back();
    if (takes_its_input_type(node, importer)) {
      outputs = {node.get("T", DataType::invalid)};
    } else if (const proto::Op* signature = signature_of(node, importer)) {
      outputs = all_types_in(signature->output_arg(), node, *signature);
    }
  }
  learn_from_readers(graph, importer);
  for (std::size_t id = 0; id < graph.types.size(); ++id) {
    tf::Node& node = graph.main.nodes[id];
    if (!takes_its_input_type(node, importer)) continue;
    DataType& type = graph.types[id][0];
    if (type == DataType::invalid && !node.inputs.empty()) type = graph.type_of(node.inputs[0]);
    if (type != DataType::invalid) node.attributes["T"] = type;
  }
}

bool may_write(const tf::Node& node, std::size_t position, const tf::Importer& importer) {
  const proto::Op* signature = signature_of(node, importer);
  if (signature == nullptr || signature->input_arg().empty() || reads_variable(node.op)) return false;
  // These take a resource that is no variable, and a call is followed into its function.
  if (node.op.starts_with("TensorArray") || node.op.starts_with("Stack") ||
      node.op.find("Table") != std::string::npos || !tf::callees(node).empty()) {
    return false;
  }
  const auto& input = signature->input_arg(std::min<int>(position, signature->input_arg_size() - 1));
  return input.is_ref() || input.type() == proto::DT_RESOURCE;
}

}  // namespace tfkiln::convert
