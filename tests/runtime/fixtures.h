#pragma once

#include <algorithm>
#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "ir/evaluate.h"
#include "runtime/runner.h"
#include "tf/rewrite.h"

// Frozen graphs written by hand, and a device to run them on.

namespace tfkiln::testing {

using Attributes = decltype(tf::Node::attributes);

template <class T>
Tensor tensor_of(DType dtype, Shape shape, const std::vector<T>& values) {
  return Tensor::copy_of(dtype, std::move(shape), values.data());
}
inline Tensor floats(const std::vector<float>& values) {
  return tensor_of(DType::float32, {std::ssize(values)}, values);
}
inline Tensor real(float value) { return Tensor::copy_of(DType::float32, {}, &value); }
inline Tensor integer(std::int32_t value) { return Tensor::copy_of(DType::int32, {}, &value); }
inline Tensor boolean(bool value) { return Tensor::copy_of(DType::boolean, {}, &value); }

inline std::vector<float> values_of(const Tensor& tensor) {
  const Tensor converted = ir::cast(tensor, DType::float32);
  return {converted.values<float>().begin(), converted.values<float>().end()};
}

/// Writes a function. Nodes are named after their op and position, as in "Mul_3".
class Sketch {
 public:
  tf::Edge operator()(const std::string& op, std::vector<tf::Edge> inputs = {}, Attributes attributes = {}) {
    const int id = static_cast<int>(function_.nodes.size());
    function_.nodes.push_back(
        {op + "_" + std::to_string(id), op, std::move(inputs), {}, std::move(attributes)});
    return {id, 0};
  }
  tf::Edge argument() { return (*this)(std::string(tf::argument_op), {}, {{"index", arguments_++}}); }
  tf::Edge constant(const Tensor& value) { return (*this)("Const", {}, {{"value", value}}); }
  tf::Edge variable(const std::string& name) { return (*this)("VarHandleOp", {}, {{"shared_name", name}}); }

  tf::Function returning(std::vector<tf::Edge> results) {
    function_.results = std::move(results);
    return function_;
  }

  /// A model whose inputs are "x0", "x1"... and whose outputs are "y0", "y1"...
  std::shared_ptr<tf::FrozenGraph> model(std::vector<tf::Edge> results, tf::Functions functions = {}) {
    auto graph = std::make_shared<tf::FrozenGraph>();
    graph->main = returning(std::move(results));
    graph->functions = std::move(functions);
    for (int i = 0; i < arguments_; ++i) graph->feeds.push_back({.key = "x" + std::to_string(i)});
    for (std::size_t i = 0; i < graph->main.results.size(); ++i)
      graph->fetches.push_back({.key = "y" + std::to_string(i)});
    graph->written_variables = tf::find_written_variables(graph->main, graph->functions);
    return graph;
  }

 private:
  tf::Function function_;
  std::int64_t arguments_ = 0;
};

/// A GPU made of the reference evaluator. Its memory holds every bit inverted, so that reading it from the
/// host, or host memory as if it were on the device, gives wrong results.
class FakeGpu final : public plan::Backend {
 public:
  std::string name() const override { return "fake"; }
  std::optional<int> gpu() const override { return 0; }

  std::unique_ptr<plan::Executable> compile(ir::Graph graph, plan::Fit fit) override {
    ++compiles;
    ranged_compiles += fit == plan::Fit::ranged ? 1 : 0;
    for (const ir::Node& node : graph.nodes) products += node.is<ir::Dot>() ? 1 : 0;
    return std::make_unique<Code>(std::move(graph), *this);
  }

  bool wants_cover() const override { return true; }
  void cover(const plan::Range& range) override {
    tuned += range.tuned;
    for (std::size_t sample = 0; sample < range.count; ++sample) {
      const ir::Graph graph = range.graph_at(sample);
      std::vector<Shape>& shapes = covered.emplace_back();
      for (const ir::NodeId input : graph.inputs) shapes.push_back(graph[input].type.shape);
    }
  }

  std::shared_ptr<void> allocate(std::size_t bytes, void* /*stream*/) override {
    most_buffers = std::max<int>(most_buffers, ++buffers);
    return {new char[bytes], [this](const char* data) {
              --buffers;
              delete[] data;
            }};
  }

  void copy(plan::Binding to, plan::Binding from, std::size_t bytes, void* /*stream*/) override {
    const char flip = to.on_device == from.on_device ? 0 : -1;
    for (std::size_t i = 0; i < bytes; ++i) {
      static_cast<char*>(to.data)[i] = static_cast<char>(static_cast<const char*>(from.data)[i] ^ flip);
    }
  }

  void synchronize(void* /*stream*/) override { ++waits; }

  Array upload(const Tensor& tensor) {
    Array array{Tensor(tensor.dtype(), tensor.shape(), allocate(tensor.byte_size(), nullptr)), true};
    copy({array.tensor.data(), true}, {tensor.data()}, tensor.byte_size(), nullptr);
    return array;
  }

  Tensor download(const Array& array) {
    Tensor tensor(array.tensor.dtype(), array.tensor.shape());
    copy({tensor.data()}, {array.tensor.data(), array.on_device}, tensor.byte_size(), nullptr);
    return tensor;
  }

  std::atomic<int> compiles = 0, products = 0, runs = 0, host_bindings = 0, waits = 0, buffers = 0,
                   most_buffers = 0, ranged_compiles = 0;
  /// The input shapes of each sample that cover() was given, and how many were to be tuned.
  std::vector<std::vector<Shape>> covered;
  std::size_t tuned = 0;

 private:
  class Code final : public plan::Executable {
   public:
    Code(ir::Graph graph, FakeGpu& gpu) : graph_(std::move(graph)), gpu_(&gpu) {}

    void run(const plan::Call& call) const override {
      ++gpu_->runs;
      for (const auto bindings : {call.inputs, call.outputs}) {
        gpu_->host_bindings +=
            static_cast<int>(std::ranges::count(bindings, false, &plan::Binding::on_device));
      }
      std::vector<Tensor> inputs;
      for (const plan::Binding& binding : call.inputs) {
        const ir::Type& type = graph_[graph_.inputs[inputs.size()]].type;
        const Tensor& input = inputs.emplace_back(type.dtype, type.shape);
        gpu_->copy({input.data()}, binding, input.byte_size(), nullptr);
      }
      for (std::size_t i = 0; const Tensor& output : ir::evaluate(graph_, inputs)) {
        gpu_->copy(call.outputs[i++], {output.data()}, output.byte_size(), nullptr);
      }
    }
    std::vector<KernelProfile> profile(const plan::Call& /*call*/) const override {
      return {{.kernel = "fake"}};
    }
    std::size_t memory_bytes() const override { return 1; }

   private:
    ir::Graph graph_;
    FakeGpu* gpu_;
  };
};

}  // namespace tfkiln::testing
