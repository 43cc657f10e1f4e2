#include "tf/import.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

#include "base/rethrow.h"
#include "base/text.h"
#include "tf/expansion.h"
#include "tf/op_signatures.h"
#include "tf/rewrite.h"
#include "tfkiln/cancel.h"

namespace tfkiln::tf {
namespace {

using Bindings = std::map<std::string_view, const proto::Attribute*>;
using NodeIndex = absl::flat_hash_map<std::string_view, const proto::Node*>;
template <class Message>
using Repeated = google::protobuf::RepeatedPtrField<Message>;

NodeIndex index_nodes(const Repeated<proto::Node>& nodes) {
  NodeIndex index(nodes.size());
  for (const proto::Node& node : nodes) {
    if (!index.emplace(node.name(), &node).second)
      fail<ModelError>("two nodes are named \"{}\"", node.name());
  }
  return index;
}

/// The attributes, with each placeholder replaced by the enclosing function's attribute of that name.
Bindings substitute(const Repeated<proto::NamedAttribute>& attributes, const Bindings& outer) {
  Bindings bindings;
  for (const proto::NamedAttribute& attribute : attributes) {
    const proto::Attribute* value = &attribute.value();
    if (value->has_placeholder()) {
      const auto found = outer.find(value->placeholder());
      if (found == outer.end()) fail<ModelError>("the attribute \"{}\" has no value", value->placeholder());
      value = found->second;
    }
    bindings[attribute.key()] = value;
  }
  return bindings;
}

void bind_placeholders(Repeated<proto::NamedAttribute>& attributes, const Bindings& bindings) {
  for (proto::NamedAttribute& attribute : attributes) {
    proto::Attribute& value = *attribute.mutable_value();
    if (value.has_placeholder()) {
      value = *bindings.at(value.placeholder());
    } else if (value.has_func()) {
      bind_placeholders(*value.mutable_func()->mutable_attr(), bindings);
    } else if (value.has_list()) {
      for (proto::FunctionCall& call : *value.mutable_list()->mutable_func()) {
        bind_placeholders(*call.mutable_attr(), bindings);
      }
    }
  }
}

/// An op's or a function's inputs and outputs come in named groups. Inside a function, an edge names its
/// source as "node:group:position".
int group_size(const proto::Op::Argument& group, const Bindings& attributes) {
  const std::string& name = group.number_attr().empty() ? group.type_list_attr() : group.number_attr();
  if (name.empty()) return 1;
  const auto found = attributes.find(name);
  if (found == attributes.end()) return 0;
  constexpr std::int64_t most = 1 << 16;
  const proto::Attribute& count = *found->second;
  return static_cast<int>(
      std::clamp<std::int64_t>(count.has_list() ? count.list().type_size() : count.i(), 0, most));
}

DataType type_in_group(const proto::Op::Argument& group, int position, const Bindings& attributes) {
  const auto found = attributes.find(group.type_attr().empty() ? group.type_list_attr() : group.type_attr());
  if (found == attributes.end()) return decode(group.type());
  const proto::Attribute& type = *found->second;
  return decode(position < type.list().type_size() ? type.list().type(position) : type.type());
}

/// The attribute that holds a node's position among the importer's sources.
constexpr std::string_view source_attribute = "_source";

/// Attributes that start with an underscore are hints, some of them large. Only these matter.
bool is_kept(std::string_view key) {
  return !key.starts_with('_') || key == "_tpu_replicate" || key == "_xla_compile_id";
}

/// How many of a node's inputs count. Nothing is printed, so what a node would print need not be computed.
int used_inputs(const proto::Node& node) {
  if (node.op() == "PrintV2") return 0;
  return node.op() == "Print" ? 1 : node.input_size();
}

/// Old functions list no control outputs; TensorFlow runs their stateful nodes all the same.
bool has_effect(std::string_view op) { return writes_variable(op) || op == "Assert"; }

}  // namespace

TensorName::TensorName(std::string_view name) : node(name) {
  const std::size_t colon = name.rfind(':');
  if (colon == std::string_view::npos) return;
  const char* const end = name.data() + name.size();
  int number = 0;
  const auto [stop, error] = std::from_chars(name.data() + colon + 1, end, number);
  if (error != std::errc{} || stop != end || number < 0) return;
  node = name.substr(0, colon);
  output = number;
}

std::string TensorName::str() const { return text("{}:{}", node, output); }

/// The nodes of a graph or function that are reached from the names asked for.
class Importer::Body {
 public:
  Body(Importer& importer, const NodeIndex& index, const Bindings& bindings)
      : importer_(&importer), index_(&index), bindings_(std::make_shared<const Bindings>(bindings)) {}

  /// Makes `node` stand for the tensor `name`.
  void replace(std::string_view name, Node node) {
    const int id = add(std::move(node));
    const TensorName tensor(name);
    if (!replaced_.emplace(std::pair(tensor.node, tensor.output), id).second) {
      fail<ModelError>("the tensor \"{}\" is fed twice", name);
    }
  }

  /// Adds the tensors of a function's input group, which an edge may also name all at once.
  void add_arguments(const proto::Op::Argument& argument) {
    std::vector<Edge>& edges = arguments_[argument.name()];
    for (int i = 0; i < group_size(argument, *bindings_); ++i) {
      Node node = make_argument(argument.name(), std::ssize(function_.nodes));
      if (is_rewritten()) node.attributes["T"] = type_in_group(argument, i, *bindings_);
      edges.push_back({add(std::move(node)), 0});
    }
  }

  void add_result(std::string_view name) { resolve(name, function_.results); }
  void add_effect(std::string_view name) { function_.effects.push_back(control(name)); }

  Function finish() && {
    while (!pending_.empty()) {
      const auto [id, message] = pending_.back();
      pending_.pop_back();
      try {
        Node node = decode(*message);
        function_.nodes[id] = std::move(node);
      } catch (const ModelError&) {
        rethrow_about(text("node \"{}\"", message->name()));
      }
    }
    // Nothing says in which order these nodes' outputs come, so no lowering may take them.
    for (const int id : unordered_)
      function_.nodes[id].op += " (with outputs that the model does not declare)";
    return std::move(function_);
  }

 private:
  bool is_rewritten() const { return importer_->purpose_ == Purpose::rewrite; }

  int add(Node node) {
    function_.nodes.push_back(std::move(node));
    return static_cast<int>(function_.nodes.size()) - 1;
  }

  const proto::Node& message_of(std::string_view name) const {
    const auto found = index_->find(name);
    if (found == index_->end()) fail<ModelError>("there is no node \"{}\"", name);
    return *found->second;
  }

  int reach(std::string_view name) {
    const proto::Node& message = message_of(name);
    const auto [entry, is_new] = reached_.emplace(&message, static_cast<int>(function_.nodes.size()));
    if (is_new) pending_.emplace_back(add({}), &message);
    return entry->second;
  }

  int control(std::string_view name) {
    if (const auto group = arguments_.find(name); group != arguments_.end() && !group->second.empty()) {
      return group->second[0].node;
    }
    const auto fed = replaced_.find({name, 0});
    return fed != replaced_.end() && message_of(name).op().starts_with("Placeholder") ? fed->second
                                                                                      : reach(name);
  }

  /// Appends the edges that an input names.
  void resolve(std::string_view input, std::vector<Edge>& edges) {
    const TensorName name(input);
    if (const auto fed = replaced_.find({name.node, name.output}); fed != replaced_.end()) {
      edges.push_back({fed->second, 0});
    } else if (const auto group = arguments_.find(name.node); group != arguments_.end()) {
      append(group->second, name, input, edges);
    } else if (const std::size_t colon = name.node.find(':'); colon != std::string_view::npos) {
      resolve_output(name.node.substr(0, colon), name.node.substr(colon + 1), input, edges);
    } else {
      edges.push_back({reach(name.node), name.output});
    }
  }

  /// Appends the one member of a group that `input` names, or all of them if it gives no position.
  static void append(const std::vector<Edge>& group, const TensorName& name, std::string_view input,
                     std::vector<Edge>& edges) {
    if (name.node == input) {
      edges.insert(edges.end(), group.begin(), group.end());
    } else if (name.output < std::ssize(group)) {
      edges.push_back(group[name.output]);
    } else {
      fail<ModelError>("there is no tensor \"{}\"", input);
    }
  }

  void resolve_output(std::string_view node, std::string_view wanted, std::string_view input,
                      std::vector<Edge>& edges) {
    const proto::Node& message = message_of(node);
    const TensorName name(input);
    const int id = reach(node);
    const proto::Op* signature = importer_->signature_of(message.op());
    const auto& groups = (signature != nullptr ? *signature : proto::Op::default_instance()).output_arg();
    if (groups.empty() && sole_groups_.emplace(id, wanted).first->second != wanted) {
      unordered_.insert(id);
    }
    const Bindings attributes = groups.empty() ? Bindings{} : substitute(message.attr(), *bindings_);
    int first = 0;
    auto group = groups.begin();
    for (; groups.size() > 1 && group != groups.end() && group->name() != wanted; ++group) {
      first += group_size(*group, attributes);
    }
    if (!groups.empty() && group == groups.end()) fail<ModelError>("there is no tensor \"{}\"", input);
    const int count = name.node == input && !groups.empty() ? group_size(*group, attributes) : 1;
    for (int i = 0; i < count; ++i) edges.push_back({id, first + std::min(name.output, 1 << 24) + i});
  }

  Node decode(const proto::Node& message) {
    Node node{.name = message.name(), .op = message.op()};
    for (int position = 0; const std::string_view input : message.input()) {
      if (input.starts_with('^')) {
        node.controls.push_back(control(input.substr(1)));
      } else if (is_rewritten() || position++ < used_inputs(message)) {
        resolve(input, node.inputs);
      }
    }
    const Bindings attributes = substitute(message.attr(), *bindings_);
    const auto resolve_function = [this](const proto::FunctionCall& call) {
      return importer_->instantiate(call.name(), substitute(call.attr(), *bindings_));
    };
    for (const auto& [key, value] : attributes) {
      if (is_kept(key)) node.attributes.emplace(key, importer_->decoder_.decode(*value, resolve_function));
    }
    if (importer_->library_.contains(node.op)) {
      node.attributes["f"] = importer_->instantiate(node.op, attributes);
      node.op = "StatefulPartitionedCall";
    }
    if (is_rewritten()) remember_source(node, message);
    return node;
  }

  void remember_source(Node& node, const proto::Node& message) const {
    node.attributes.emplace(source_attribute, std::ssize(importer_->sources_));
    importer_->sources_.push_back({&message, bindings_});
    if (is_call(node) && importer_->has_undeclared_op(node.get<FunctionName>("f"))) {
      node.attributes.emplace(kept_call_attribute, true);
    }
  }

  Importer* importer_;
  const NodeIndex* index_;
  std::shared_ptr<const Bindings> bindings_;
  Function function_;
  std::map<std::pair<std::string_view, int>, int> replaced_;
  std::map<std::string_view, std::vector<Edge>> arguments_;
  absl::flat_hash_map<const proto::Node*, int> reached_;
  std::vector<std::pair<int, const proto::Node*>> pending_;
  /// The group by which each node of an op with no known groups is read.
  std::unordered_map<int, std::string_view> sole_groups_;
  std::set<int> unordered_;
};

Importer::Importer(const proto::MetaGraph& model, Functions& functions, Purpose purpose)
    : functions_(&functions), purpose_(purpose), nodes_(index_nodes(model.graph_def().node())) {
  check_expansion(model.graph_def());
  if (purpose == Purpose::rewrite) decoder_.borrow_elements();
  for (const proto::Op& op : model.meta_info_def().stripped_op_list().op()) ops_[op.name()] = &op;
  for (const proto::Function& function : model.graph_def().library().function()) {
    library_[function.signature().name()] = &function;
    ops_[function.signature().name()] = &function.signature();
  }
}

const proto::Node* Importer::find(std::string_view name) const {
  const auto found = nodes_.find(name);
  return found == nodes_.end() ? nullptr : found->second;
}

const proto::Op* Importer::signature_of(std::string_view op) const {
  const auto found = ops_.find(op);
  return found == ops_.end() ? builtin_signature(op) : found->second;
}

const proto::Node* Importer::source_of(const Node& node) const {
  return node.has(source_attribute) ? sources_[node.get<std::int64_t>(source_attribute)].message : nullptr;
}

proto::Node Importer::instance_of(const Node& node) const {
  const Source& source = sources_[node.get<std::int64_t>(source_attribute)];
  proto::Node instance = *source.message;
  bind_placeholders(*instance.mutable_attr(), *source.bindings);
  return instance;
}

/// Outside a function, an edge gives an output's number, which only the op's signature can tell.
bool Importer::has_undeclared_op(const FunctionName& name) const {
  const auto found = functions_->find(name.name);
  return found != functions_->end() && std::ranges::any_of(found->second.nodes, [&](const Node& node) {
           const proto::Node* source = source_of(node);
           return source != nullptr && signature_of(source->op()) == nullptr;
         });
}

Function Importer::import(const Subgraph& part) {
  Body body(*this, nodes_, {});
  for (int index = 0; const std::string& feed : part.feeds) {
    body.replace(feed, make_argument(std::string(TensorName(feed).node), index++));
  }
  for (const auto& [name, value] : part.constants) {
    body.replace(
        name, {.name = std::string(TensorName(name).node), .op = "Const", .attributes = {{"value", value}}});
  }
  for (const std::string& fetch : part.fetches) body.add_result(fetch);
  for (const std::string& target : part.targets) body.add_effect(TensorName(target).node);
  return finish(std::move(body).finish());
}

Function Importer::import(const proto::Function& function, const Bindings& bindings) {
  const NodeIndex index = index_nodes(function.node_def());
  Body body(*this, index, bindings);
  for (const proto::Op::Argument& input : function.signature().input_arg()) body.add_arguments(input);
  std::map<std::string_view, std::string_view> returned;
  for (const proto::NamedString& entry : function.ret()) returned[entry.key()] = entry.value();
  for (const proto::Op::Argument& output : function.signature().output_arg()) {
    if (!returned.contains(output.name())) fail<ModelError>("the output \"{}\" has no value", output.name());
    body.add_result(returned[output.name()]);
  }
  for (const proto::NamedString& entry : function.control_ret()) body.add_effect(entry.value());
  for (const proto::Node& node : function.node_def()) {
    const proto::Op* signature = purpose_ == Purpose::rewrite ? signature_of(node.op()) : nullptr;
    const bool must_run = signature != nullptr && signature->is_stateful() && function.control_ret().empty();
    if (must_run || has_effect(node.op())) body.add_effect(node.name());
  }
  return finish(std::move(body).finish());
}

Function Importer::finish(Function function) {
  check_cancelled();
  inline_calls(function, *functions_);
  if (purpose_ == Purpose::run) {
    simplify_assertions(function, *functions_);
    extract_frames(function, *functions_);
  }
  prune(function, purpose_ == Purpose::run ? Loops::refused : Loops::kept);
  node_count_ += function.nodes.size() + 1;
  if (node_count_ > max_nodes) fail<ModelError>("inlining makes more than {} nodes", max_nodes);
  return function;
}

FunctionName Importer::instantiate(const std::string& name, const Bindings& attributes) {
  const auto found = library_.find(name);
  // Whoever runs the node reports that.
  if (found == library_.end()) return {name};

  Bindings bindings;
  std::string key = name;
  for (const proto::Op::Parameter& parameter : found->second->signature().attr()) {
    const auto given = attributes.find(parameter.name());
    bindings[parameter.name()] = given == attributes.end() ? &parameter.default_value() : given->second;
    const std::string value = bindings[parameter.name()]->SerializeAsString();
    key += text(" {}:{}", value.size(), value);
  }
  if (functions_->contains(key)) return {key};

  if (!open_.insert(name).second) fail<ModelError>("the function \"{}\" is recursive", name);
  if (std::ssize(open_) > max_nesting) fail<ModelError>("functions nest more than {} deep", max_nesting);
  Function function = import(*found->second, bindings);
  functions_->emplace(key, std::move(function));
  open_.erase(name);
  return {key};
}

}  // namespace tfkiln::tf
