#include "engine/reference.h"

#include <chrono>
#include <cstring>
#include <utility>

#include "ir/evaluate.h"

namespace tfkiln::engine {
namespace {

class ReferenceExecutable final : public plan::Executable {
 public:
  explicit ReferenceExecutable(ir::Graph graph) : graph_(std::move(graph)) {}

  void run(const plan::Call& call) const override {
    std::vector<Tensor> inputs;
    inputs.reserve(graph_.inputs.size());
    for (std::size_t i = 0; i < graph_.inputs.size(); ++i) {
      const ir::Type& type = graph_[graph_.inputs[i]].type;
      inputs.push_back(Tensor::copy_of(type.dtype, type.shape, call.inputs[i].data));
    }
    const std::vector<Tensor> outputs = ir::evaluate(graph_, inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].size() > 0) std::memcpy(call.outputs[i].data, outputs[i].data(), outputs[i].byte_size());
    }
  }

  std::vector<KernelProfile> profile(const plan::Call& call) const override {
    const auto start = std::chrono::steady_clock::now();
    run(call);
    const std::chrono::duration<double, std::micro> elapsed = std::chrono::steady_clock::now() - start;
    return {{.origin = "(whole stage)", .kernel = "reference evaluator", .microseconds = elapsed.count()}};
  }

  std::size_t memory_bytes() const override {
    std::size_t bytes = 0;
    for (const ir::Node& node : graph_.nodes) {
      if (node.is<ir::Constant>()) bytes += node.type.size() * size_of(node.type.dtype);
    }
    return bytes;
  }

 private:
  ir::Graph graph_;
};

class ReferenceBackend final : public plan::Backend {
 public:
  explicit ReferenceBackend(std::function<void(const ir::Graph&)> on_compile)
      : on_compile_(std::move(on_compile)) {}

  std::string name() const override { return "reference"; }

  std::unique_ptr<plan::Executable> compile(ir::Graph graph, plan::Fit /*fit*/) override {
    if (on_compile_) on_compile_(graph);
    return std::make_unique<ReferenceExecutable>(std::move(graph));
  }

 private:
  std::function<void(const ir::Graph&)> on_compile_;
};

}  // namespace

std::unique_ptr<plan::Backend> make_reference_backend(std::function<void(const ir::Graph&)> on_compile) {
  return std::make_unique<ReferenceBackend>(std::move(on_compile));
}

}  // namespace tfkiln::engine
