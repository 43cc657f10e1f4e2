#include "convert/host.h"

#include <algorithm>
#include <map>

#include "tf/rewrite.h"

namespace tfkiln::convert {
namespace {

using tf::DataType;

constexpr std::string_view bundle_attribute = "_bundle";

int add(tf::Function& function, tf::Node node) {
  function.nodes.push_back(std::move(node));
  return static_cast<int>(function.nodes.size()) - 1;
}

/// An engine node takes host tensors, so a weight on a GPU would be copied on every call.
int add_on_host(tf::Function& function, tf::Node node) {
  node.attributes.emplace(device_attribute, std::string(host_device));
  return add(function, std::move(node));
}

class HostMaker {
 public:
  HostMaker(const Source& source, const Segmentation& segmentation, std::span<const Part> parts,
            std::string bundle)
      : source_(&source), owners_(&segmentation.owners), parts_(parts), bundle_(std::move(bundle)) {
    host_.main = source.flat.main;
  }

  Host make() && {
    for (const tf::Edge& result : host_.main.results)
      host_.result_types.push_back(source_->flat.type_of(result));
    if (source_->folder()) {
      bundle_weights();
    } else {
      embed_variables();
    }
    first_engine_ = static_cast<int>(host_.main.nodes.size());
    for (const Part& part : parts_) add_engine(part);
    reconnect();
    tf::prune(host_.main, tf::Loops::kept);
    return std::move(host_);
  }

 private:
  const tf::Node& original(int id) const { return source_->flat.main.nodes[id]; }

  tf::Node bundle_handle() const {
    return {.name = bundle_,
            .op = "VarHandleOp",
            .attributes = {{"dtype", DataType::variant},
                           {"shape", tf::PartialShape(Shape())},
                           {"shared_name", bundle_},
                           {std::string(bundle_attribute), true}}};
  }

  /// In a TensorFlow 2 model, even a constant of the outer graph is an argument of each call.
  bool is_bundled(int id) const {
    return source_->flat.traits_of(original(id)).is_outer &&
           (is_variable(original(id)) || source_->call != nullptr);
  }

  /// Adds a read of the weight to `fill`.
  tf::Edge read_weight(int id, DataType type) {
    const tf::Node& weight = original(id);
    tf::Node read{.name = bundle_ + "/read", .inputs = {{add(host_.fill, weight), 0}}};
    read.op = weight.op == "VarHandleOp" ? "ReadVariableOp" : "Identity";
    read.attributes.emplace(weight.op == "VarHandleOp" ? "dtype" : "T", type);
    return {add(host_.fill, std::move(read)), 0};
  }

  void bundle_weights() {
    std::vector<DataType> types;
    std::vector<tf::Edge> values;
    const int unpacked = static_cast<int>(host_.main.nodes.size()) + 2;
    for (const Part& part : parts_) {
      for (std::size_t i = 0; i < part.weights.size(); ++i) {
        const int id = part.weights[i];
        if (!is_bundled(id) || !values_.try_emplace(id, unpacked, static_cast<int>(types.size())).second)
          continue;
        values.push_back(read_weight(id, types.emplace_back(part.spec.weight_types[i])));
      }
    }
    if (types.empty()) return;
    const int packed = add_on_host(host_.fill, {.name = bundle_ + "/pack",
                                                .op = "OptionalFromValue",
                                                .inputs = values,
                                                .attributes = {{"Toutput_types", types}}});
    const int target = add_on_host(host_.fill, bundle_handle());
    host_.fill.effects = {add_on_host(host_.fill, {.name = bundle_ + "/assign",
                                                   .op = "AssignVariableOp",
                                                   .inputs = {{target, 0}, {packed, 0}},
                                                   .attributes = {{"dtype", DataType::variant}}})};

    const int handle = add_on_host(host_.main, bundle_handle());
    const int contents = add_on_host(host_.main, {.name = bundle_ + "/contents",
                                                  .op = "ReadVariableOp",
                                                  .inputs = {{handle, 0}},
                                                  .attributes = {{"dtype", DataType::variant}}});
    add_on_host(host_.main, {.name = bundle_ + "/unpack",
                             .op = "OptionalGetValue",
                             .inputs = {{contents, 0}},
                             .attributes = {{"output_types", types},
                                            {"output_shapes", std::vector<tf::PartialShape>(types.size())}}});
  }

  /// Makes each variable whose value was given a constant or, where a handle is needed, assigns it on each
  /// run.
  void embed_variables() {
    for (int id = 0; id < std::ssize(*owners_); ++id) {
      const tf::Node& variable = original(id);
      const Tensor* value = source_->flat.frozen_value(variable);
      if (value == nullptr) continue;
      const auto type = variable.get<DataType>("dtype");
      tf::Node constant{
          .name = variable.name, .op = "Const", .attributes = {{"dtype", type}, {"value", *value}}};
      if (variable.op != "VarHandleOp") {
        host_.main.nodes[id] = std::move(constant);
        continue;
      }
      const tf::Edge stored = values_[id] = {add(host_.main, std::move(constant)), 0};
      const int handle = add(host_.main, variable);
      const int assigned = add(host_.main, {.name = variable.name + "/assign",
                                            .op = "AssignVariableOp",
                                            .inputs = {{handle, 0}, stored},
                                            .attributes = {{"dtype", type}}});
      host_.main.nodes[id] = {.name = variable.name + "/assigned",
                              .op = "Identity",
                              .inputs = {{handle, 0}},
                              .controls = {assigned},
                              .attributes = {{"T", DataType::resource}}};
    }
  }

  void add_engine(const Part& part) {
    tf::Node node{part.spec.name, std::string(engine_op), part.inputs, part.controls,
                  attributes_of(part.spec)};
    for (const int id : part.weights)
      node.inputs.push_back(values_.contains(id) ? values_.at(id) : tf::Edge{id, 0});
    std::vector<tf::PartialShape> shapes;
    for (const tf::Edge& output : part.outputs) shapes.push_back(source_->shape_of(output));
    node.attributes.emplace(shapes_attribute, std::move(shapes));
    add_on_host(host_.main, std::move(node));
  }

  int owner_of(int id) const { return id < std::ssize(*owners_) ? (*owners_)[id] : -1; }

  void redirect(tf::Edge& edge) const {
    const int owner = owner_of(edge.node);
    if (owner < 0) return;
    const std::vector<tf::Edge>& outputs = parts_[owner].outputs;
    edge = {first_engine_ + owner,
            static_cast<int>(std::ranges::lower_bound(outputs, edge) - outputs.begin())};
  }

  void redirect(std::vector<int>& controls) const {
    bool has_changed = false;
    for (int& control : controls) {
      if (owner_of(control) < 0) continue;
      control = first_engine_ + owner_of(control);
      has_changed = true;
    }
    if (!has_changed) return;
    std::ranges::sort(controls);
    controls.erase(std::ranges::unique(controls).begin(), controls.end());
  }

  void reconnect() {
    for (tf::Node& node : host_.main.nodes) {
      for (tf::Edge& input : node.inputs) redirect(input);
      redirect(node.controls);
    }
    for (tf::Edge& result : host_.main.results) redirect(result);
    redirect(host_.main.effects);
  }

  const Source* source_;
  const std::vector<int>* owners_;
  std::span<const Part> parts_;
  std::string bundle_;
  Host host_;
  int first_engine_ = 0;
  /// For each weight that is not its own value, where that comes from.
  std::map<int, tf::Edge> values_;
};

}  // namespace

Host make_host(const Source& source, const Segmentation& segmentation, std::span<const Part> parts,
               const std::string& bundle) {
  return HostMaker(source, segmentation, parts, bundle).make();
}

bool is_bundle(const tf::Node& node) { return node.has(bundle_attribute); }

}  // namespace tfkiln::convert
