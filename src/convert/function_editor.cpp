#include "convert/function_editor.h"

#include <map>
#include <numeric>
#include <optional>
#include <utility>

#include "base/text.h"
#include "convert/encoder.h"
#include "tf/attribute_encoder.h"

namespace tfkiln::convert {
namespace {

using Objects = proto::ObjectGraph;

void add_pair(Repeated<proto::NamedString>& entries, const std::string& key, const std::string& value) {
  proto::NamedString& entry = *entries.Add();
  entry.set_key(key);
  entry.set_value(value);
}

void add_child(Objects::Object& parent, const std::string& name, int child) {
  Objects::Object::Reference& reference = *parent.add_children();
  reference.set_local_name(name);
  reference.set_node_id(child);
}

class FunctionReplacer {
 public:
  FunctionReplacer(proto::MetaGraph& model, const Source& source, std::string prefix)
      : model_(&model),
        objects_(model.mutable_object_graph_def()),
        source_(&source),
        prefix_(std::move(prefix)) {
    const auto* callee = find_entry(source.call->attr(), "f");
    name_ = callee != nullptr ? callee->value().func().name() : "";
    const auto& functions = source.model->graph_def().library().function();
    const auto found =
        std::ranges::find(functions, name_, [](const auto& one) { return one.signature().name(); });
    const auto* trace = find_entry(source.model->object_graph_def().concrete_functions(), name_);
    signature_ = child_of(child_of(0, "signatures"), source.whole.signature);
    if (found == functions.end() || trace == nullptr ||
        objects_->nodes(signature_).bare_concrete_function().concrete_function_name() != name_ ||
        found->signature().input_arg_size() != source.call->input_size() ||
        trace->value().bound_inputs_size() > source.call->input_size() ||
        std::cmp_not_equal(found->signature().output_arg_size(), source.fetches.size())) {
      fail<ModelError>("its Python objects do not match its signature \"{}\"", source.whole.signature);
    }
    original_ = &*found;
    trace_ = &trace->value();
    own_count_ = source.call->input_size() - trace_->bound_inputs_size();
    for (int i = 0; const std::string& input : source.call->input())
      positions_.emplace(tf::TensorName(input).str(), i++);
  }

  void replace(const Host& host) && {
    if (!host.fill.nodes.empty()) add_resource(host.fill);
    const std::string name = prefix_ + "_signature";
    std::vector<int> positions(own_count_);
    std::iota(positions.begin(), positions.end(), 0);
    proto::Function& function = add_function(name, host.main, positions);
    for (int i = 0; i < original_->signature().output_arg_size(); ++i) {
      *function.mutable_signature()->add_output_arg() = original_->signature().output_arg(i);
    }
    write_body(function, host.main, positions);

    Objects::ConcreteFunction& trace = add_trace(name, std::span(positions).subspan(own_count_));
    *trace.mutable_canonicalized_input_signature() = trace_->canonicalized_input_signature();
    *trace.mutable_output_signature() = trace_->output_signature();
    objects_->mutable_nodes(signature_)->mutable_bare_concrete_function()->set_concrete_function_name(name);
    drop_unused_trace();
    redirect_call(function, positions);
  }

 private:
  /// Among the positions of the original's arguments, it stands for the bundle.
  static constexpr int bundle_position = -1;

  int child_of(int parent, const std::string& name) const {
    if (parent < objects_->nodes_size()) {
      for (const Objects::Object::Reference& child : objects_->nodes(parent).children()) {
        if (child.local_name() == name && child.node_id() >= 0 && child.node_id() < objects_->nodes_size()) {
          return child.node_id();
        }
      }
    }
    fail<ModelError>("its Python objects lack \"{}\"", name);
  }

  /// The argument that a node stands for, if any.
  std::optional<int> position_of(const tf::Node& node) const {
    if (is_bundle(node)) return resource_ ? std::optional(bundle_position) : std::nullopt;
    if (node.op == tf::argument_op) return positions_.at(source_->feeds.at(node.get<std::int64_t>("index")));
    const auto found =
        source_->flat.traits_of(node).is_outer ? positions_.find(node.name + ":0") : positions_.end();
    return found == positions_.end() ? std::nullopt : std::optional(found->second);
  }

  /// Adds a function without a body. It takes the arguments in `positions`, to which the others that it needs
  /// are added.
  proto::Function& add_function(const std::string& name, const tf::Function& body,
                                std::vector<int>& positions) {
    std::set<int> taken(positions.begin(), positions.end());
    for (const tf::Node& node : body.nodes) {
      if (const auto position = position_of(node); position && taken.insert(*position).second)
        positions.push_back(*position);
    }
    proto::Function& function = *model_->mutable_graph_def()->mutable_library()->add_function();
    function.mutable_signature()->set_name(name);
    function.mutable_signature()->set_is_stateful(true);
    std::map<int, const proto::Function::ArgumentAttributes*> attributes;
    for (const auto& entry : original_->arg_attr()) attributes[static_cast<int>(entry.key())] = &entry;
    for (int index = 0; index < std::ssize(positions); ++index) {
      proto::Op::Argument& argument = *function.mutable_signature()->add_input_arg();
      if (positions[index] != bundle_position) {
        argument = original_->signature().input_arg(positions[index]);
      } else {
        argument.set_name(prefix_ + "_weights");
        argument.set_type(proto::DT_RESOURCE);
      }
      if (const auto found = attributes.find(positions[index]); found != attributes.end()) {
        (*function.add_arg_attr() = *found->second).set_key(index);
      }
    }
    add_input_shapes(function, positions);
    return function;
  }

  void add_input_shapes(proto::Function& function, std::span<const int> positions) const {
    const auto* all = find_entry(original_->attr(), "_input_shapes");
    if (all == nullptr || all->value().list().shape_size() != source_->call->input_size()) return;
    proto::NamedAttribute& attribute = *function.add_attr();
    attribute.set_key(all->key());
    proto::Attribute::List& shapes = *attribute.mutable_value()->mutable_list();
    for (const int position : positions) {
      *shapes.add_shape() =
          position == bundle_position ? proto::Shape() : all->value().list().shape(position);
    }
  }

  void write_body(proto::Function& function, const tf::Function& body, std::span<const int> positions) const {
    proto::Op& signature = *function.mutable_signature();
    Names names;
    std::map<int, std::string> arguments;
    for (int i = 0; i < signature.input_arg_size(); ++i)
      names.reserve(arguments[positions[i]] = signature.input_arg(i).name());
    for (const proto::Op::Argument& output : signature.output_arg()) names.reserve(output.name());
    Encoder encoder(body, *source_->importer, Place::function);
    for (int id = 0; id < std::ssize(body.nodes); ++id) {
      if (const auto position = position_of(body.nodes[id])) encoder.refer(id, arguments.at(*position));
    }
    encoder.write(names, *function.mutable_node_def());
    for (int i = 0; i < signature.output_arg_size(); ++i) {
      add_pair(*function.mutable_ret(), signature.output_arg(i).name(), encoder.name_of(body.results[i]));
    }
    for (const int effect : std::set(body.effects.begin(), body.effects.end())) {
      if (encoder.is_referred(effect)) continue;
      signature.add_control_output(encoder.name_of(effect));
      add_pair(*function.mutable_control_ret(), encoder.name_of(effect), encoder.name_of(effect));
    }
  }

  Objects::ConcreteFunction& add_trace(const std::string& name, std::span<const int> captured) {
    Objects::NamedFunction& entry = *objects_->add_concrete_functions();
    entry.set_key(name);
    for (const int position : captured) {
      if (position != bundle_position && position < own_count_)
        fail<ModelError>("a weight is an input of the signature");
      entry.mutable_value()->add_bound_inputs(
          position == bundle_position ? *resource_ : trace_->bound_inputs(position - own_count_));
    }
    return *entry.mutable_value();
  }

  /// Adds a function with no arguments but those it captures, and one scalar result. Returns its object.
  int add_method(const std::string& name, const tf::Function& body, tf::DataType result) {
    std::vector<int> positions;
    proto::Function& function = add_function(prefix_ + name, body, positions);
    proto::Op::Argument& output = *function.mutable_signature()->add_output_arg();
    output.set_name("result");
    output.set_type(tf::encode(result));
    write_body(function, body, positions);

    Objects::ConcreteFunction& trace = add_trace(prefix_ + name, positions);
    Objects::Structure::Items& arguments =
        *trace.mutable_canonicalized_input_signature()->mutable_tuple_value();
    arguments.add_values()->mutable_tuple_value();
    arguments.add_values()->mutable_dict_value();
    trace.mutable_output_signature()->mutable_tensor_spec_value()->set_dtype(output.type());
    objects_->add_nodes()->mutable_bare_concrete_function()->set_concrete_function_name(prefix_ + name);
    return objects_->nodes_size() - 1;
  }

  /// A function must return a tensor.
  int add_procedure(const std::string& name, tf::Function body) {
    const tf::DataType type = tf::to_data_type(DType::int32);
    body.results = {{static_cast<int>(body.nodes.size()), 0}};
    body.nodes.push_back({.name = "done",
                          .op = "Const",
                          .controls = body.effects,
                          .attributes = {{"dtype", type}, {"value", Tensor::zeros(DType::int32, {})}}});
    return add_method(name, body, type);
  }

  void add_resource(const tf::Function& fill) {
    const tf::Node& handle = *std::ranges::find_if(fill.nodes, is_bundle);
    bundle_ = handle.name;
    const int creator =
        add_method("_create_resource", {.nodes = {handle}, .results = {{0, 0}}}, tf::DataType::resource);
    resource_ = objects_->nodes_size();
    Objects::Object& resource = *objects_->add_nodes();
    resource.mutable_resource()->set_device(host_device);
    add_child(resource, "_create_resource", creator);
    add_child(resource, "_initialize", add_procedure("_initialize", fill));
    const tf::Node destroy{.name = "destroy", .op = "DestroyResourceOp", .inputs = {{0, 0}}};
    add_child(resource, "_destroy_resource",
              add_procedure("_destroy_resource", {.nodes = {handle, destroy}, .effects = {1}}));
    // The root's reference lets the model be saved again. The signature's keeps it alive without the root.
    for (const int owner : {0, signature_})
      add_child(*objects_->mutable_nodes(owner), "_" + prefix_ + "_weights", *resource_);
  }

  void drop_unused_trace() {
    const auto uses_it = [&](const Objects::Object& object) {
      return object.bare_concrete_function().concrete_function_name() == name_ ||
             std::ranges::count(object.function().concrete_functions(), name_) > 0;
    };
    if (std::ranges::any_of(objects_->nodes(), uses_it)) return;
    erase_if(*objects_->mutable_concrete_functions(),
             [&](const auto& entry) { return entry.key() == name_; });
  }

  void redirect_call(const proto::Function& function, std::span<const int> positions) {
    proto::Node& call = *std::ranges::find(*model_->mutable_graph_def()->mutable_node(),
                                           source_->call->name(), &proto::Node::name);
    call.set_op("StatefulPartitionedCall");
    call.clear_input();
    for (const int position : positions)
      call.add_input(position == bundle_position ? bundle_ : source_->call->input(position));
    erase_if(*call.mutable_attr(), [](const proto::NamedAttribute& attribute) {
      return attribute.key() == "Tin" ||
             (attribute.key().starts_with('_') && attribute.key() != "_output_shapes");
    });
    find_entry(*call.mutable_attr(), "f")
        ->mutable_value()
        ->mutable_func()
        ->set_name(function.signature().name());
    proto::NamedAttribute& attribute = *call.add_attr();
    attribute.set_key("Tin");
    proto::Attribute::List& types = *attribute.mutable_value()->mutable_list();
    for (const proto::Op::Argument& argument : function.signature().input_arg())
      types.add_type(argument.type());
  }

  proto::MetaGraph* model_;
  Objects* objects_;
  const Source* source_;
  std::string prefix_;
  /// The original function, its name, and what Python knows of it.
  const proto::Function* original_ = nullptr;
  std::string name_;
  const Objects::ConcreteFunction* trace_ = nullptr;
  /// How many of its arguments are the caller's. The rest are captured.
  int own_count_ = 0;
  /// The position of each of the call's inputs.
  std::map<std::string, int> positions_;
  /// Objects.
  int signature_ = 0;
  std::optional<int> resource_;
  /// The name of the bundle's node.
  std::string bundle_;
};

}  // namespace

void replace_signature_function(proto::MetaGraph& model, const Source& source, const Host& host,
                                const std::string& prefix) {
  FunctionReplacer(model, source, prefix).replace(host);
}

}  // namespace tfkiln::convert
