#include "onnx/free_batch.h"

#include <algorithm>

#include "base/file.h"

namespace tfkiln::onnx {
namespace {

/// Extents as `fixed + batch * multiples`, where one of the two is zero in each place.
struct Scaling {
  Shape fixed, multiples;

  std::int64_t varying() const { return std::ssize(multiples) - std::ranges::count(multiples, 0); }
  /// With -1 for the extents that vary, or minus their multiples.
  Shape marked(bool by_multiple) const {
    Shape shape = fixed;
    for (std::size_t i = 0; i < shape.size(); ++i) {
      if (multiples[i] != 0) shape[i] = by_multiple ? -multiples[i] : -1;
    }
    return shape;
  }
};

class Generalizer {
 public:
  Generalizer(Sample& first, const Sample& second) : first_(&first), second_(&second) {}

  bool ports(std::vector<Port>& ours, const std::vector<Port>& theirs) const {
    for (std::size_t i = 0; i < ours.size(); ++i) {
      const std::optional<Scaling> scaling = scaling_of(ours[i].shape, theirs[i].shape);
      if (!scaling) return false;
      ours[i].shape = scaling->marked(true);
    }
    return true;
  }

  /// Replaces the node's operands that vary, adding to `nodes` what computes them.
  bool operands(Node& node, std::vector<Node>& nodes) {
    for (std::string& name : node.inputs) {
      const auto found = first_->model.initializers.find(name);
      if (found == first_->model.initializers.end()) continue;
      const Tensor ours = found->second.value;
      const Tensor& theirs = second_->model.initializers.at(name).value;
      if (ours.dtype() != theirs.dtype() || ours.shape() != theirs.shape()) return false;
      if (ours.data() == theirs.data() || bytes_of(ours) == bytes_of(theirs)) continue;
      if (!found->second.holds_extents) return false;
      const auto scaling = scaling_of(ours.values<std::int64_t>(), theirs.values<std::int64_t>());
      if (!scaling) return false;
      name = node.op == "Reshape" && scaling->varying() == 1 ? inferred(name, *scaling, ours.shape())
                                                             : computed(name, *scaling, ours.shape(), nodes);
    }
    return true;
  }

  /// The nodes that read the batch size off an input.
  std::vector<Node> preamble(const Port& input) {
    return {{"Shape", {input.name}, {batch + "/shape"}},
            {"Gather", {batch + "/shape", constant(batch + "/axis", {0}, {})}, {batch}}};
  }

 private:
  static inline const std::string batch = "tfkiln/batch";

  std::optional<Scaling> scaling_of(std::span<const std::int64_t> ours,
                                    std::span<const std::int64_t> theirs) const {
    if (ours.size() != theirs.size()) return std::nullopt;
    Scaling scaling{Shape(ours.size()), Shape(ours.size())};
    for (std::size_t i = 0; i < ours.size(); ++i) {
      const std::int64_t multiple = ours[i] / first_->batch;
      if (ours[i] == theirs[i]) {
        scaling.fixed[i] = ours[i];
      } else if (multiple > 0 && ours[i] == multiple * first_->batch &&
                 theirs[i] == multiple * second_->batch) {
        scaling.multiples[i] = multiple;
      } else {
        return std::nullopt;
      }
    }
    return scaling;
  }

  std::string inferred(const std::string& name, const Scaling& scaling, const Shape& shape) {
    return constant(name + "/free", scaling.marked(false), shape);
  }

  std::string computed(const std::string& name, const Scaling& scaling, const Shape& shape,
                       std::vector<Node>& nodes) {
    const std::string varying = name + "/varying";
    nodes.push_back({"Mul", {batch, constant(name + "/multiples", scaling.multiples, shape)}, {varying}});
    nodes.push_back({"Add", {varying, constant(name + "/fixed", scaling.fixed, shape)}, {name + "/free"}});
    return nodes.back().outputs.front();
  }

  std::string constant(std::string name, const Shape& values, const Shape& shape) {
    first_->model.initializers[name] = {Tensor::copy_of(DType::int64, shape, values.data())};
    return name;
  }

  Sample* first_;
  const Sample* second_;
};

}  // namespace

std::optional<Model> with_free_batch(Sample first, const Sample& second) {
  Model& model = first.model;
  Generalizer generalizer(first, second);
  if (model.nodes != second.model.nodes || !generalizer.ports(model.inputs, second.model.inputs) ||
      !generalizer.ports(model.outputs, second.model.outputs)) {
    return std::nullopt;
  }
  const auto is_batched = [](const Port& input) { return !input.shape.empty() && input.shape[0] == -1; };
  const auto batched = std::ranges::find_if(model.inputs, is_batched);
  if (batched == model.inputs.end()) return std::nullopt;
  std::vector<Node> nodes = generalizer.preamble(*batched);
  for (Node& node : model.nodes) {
    if (!generalizer.operands(node, nodes)) return std::nullopt;
    nodes.push_back(std::move(node));
  }
  model.nodes = std::move(nodes);
  prune(model);
  return std::move(model);
}

}  // namespace tfkiln::onnx
