#include <cstdio>
#include <mutex>
#include <optional>

#include "convert/engine_node.h"
#include "tensorflow_op/fallback.h"
#include "tensorflow_op/tensors.h"

// Registers TfkilnEngineOp when the library is loaded.

namespace tfkiln::tensorflow {
namespace {

/// Not through TF_Log, which later releases of TensorFlow lack.
void log_warning(const std::string& message) { std::fprintf(stderr, "%s\n", message.c_str()); }

class Kernel {
 public:
  explicit Kernel(std::string_view node_def) : node_(node_def, log_warning) {}

  void compute(Context* context) {
    const convert::NodeSpec& spec = node_.spec();
    const std::size_t input_count = spec.input_types.size();
    const auto weights = [&] { return inputs(context, input_count, node_.dtypes().size()); };
    const std::optional<std::vector<Tensor>> outputs = node_.run(inputs(context, 0, input_count), weights);
    if (!outputs) return fallback(context).run(context);
    for (std::size_t i = 0; i < outputs->size(); ++i) {
      set_output(context, i, (*outputs)[i], spec.output_types[i]);
    }
  }

 private:
  std::vector<Tensor> inputs(Context* context, std::size_t first, std::size_t end) const {
    std::vector<Tensor> tensors;
    tensors.reserve(end - first);
    for (std::size_t i = first; i < end; ++i)
      tensors.push_back(to_tensor(input_of(context, i), node_.dtypes()[i]));
    return tensors;
  }

  const Fallback& fallback(Context* context) {
    const std::scoped_lock lock(opening_);
    if (!fallback_) fallback_.emplace(node_.spec(), context);
    return *fallback_;
  }

  convert::EngineNode node_;
  std::mutex opening_;
  std::optional<Fallback> fallback_;
};

Code code_of(const std::exception& error) {
  if (const auto* failure = dynamic_cast<const Failure*>(&error)) return failure->code;
  if (dynamic_cast<const convert::FallbackRefused*>(&error) != nullptr) return Code::failed_precondition;
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) return Code::resource_exhausted;
  return dynamic_cast<const Error*>(&error) != nullptr ? Code::invalid_argument : Code::internal;
}

template <class Target>
void report(const std::exception& error, void (*fail)(Target*, Status*), Target* target) {
  const Checked status;
  api().SetStatus(status.get(), code_of(error), error.what());
  fail(target, status.get());
}

void* create_kernel(Construction* construction) try {
  const Checked status;
  const Owned<Buffer> node_def(api().OpKernelConstruction_GetNodeDef(construction, status.get()),
                               api().DeleteBuffer);
  status.check();
  return new Kernel({static_cast<const char*>(node_def->data), node_def->length});
} catch (const std::exception& error) {
  report(error, api().OpKernelConstruction_Failure, construction);
  return nullptr;
}

void compute(void* kernel, Context* context) try {
  static_cast<Kernel*>(kernel)->compute(context);
} catch (const std::exception& error) {
  report(error, api().OpKernelContext_Failure, context);
}

void delete_kernel(void* kernel) { delete static_cast<Kernel*>(kernel); }

/// Stored models have these attributes. One may be added with a default, and none may change.
constexpr std::initializer_list<const char*> attributes{
    "format_version: int",           "InT: list(type) >= 0",
    "WeightT: list(type) >= 0",      "OutT: list(type) >= 0",
    "segment_graph: string",         "serialized_segment: string",
    "calibration_data: string",      "static_engine: bool",
    "engine_device: string",         "threads: int",
    "precision_mode: string",        "workspace_size_bytes: int",
    "max_cached_engines_count: int", "use_implicit_batch: bool",
    "profile_strategy: string",      "allow_build_at_runtime: bool",
    "allow_fallback: bool",
};

[[gnu::constructor]] void register_op() try {
  const char* const name = convert::engine_op.data();
  const Checked status;
  OpBuilder* op = api().NewOpDefinitionBuilder(name);
  api().OpDefinitionBuilderAddInput(op, "inputs: InT");
  api().OpDefinitionBuilderAddInput(op, "weights: WeightT");
  api().OpDefinitionBuilderAddOutput(op, "outputs: OutT");
  for (const char* attribute : attributes) api().OpDefinitionBuilderAddAttr(op, attribute);
  // So that a session keeps one kernel for a node, and its optimiser never runs one to fold it.
  api().OpDefinitionBuilderSetIsStateful(op, true);
  api().OpDefinitionBuilderSetShapeInferenceFunction(op, api().ShapeInferenceContextSetUnknownShape);
  api().RegisterOpDefinition(op, status.get());
  status.check();
  api().RegisterKernelBuilder(
      name, api().NewKernelBuilder(name, "CPU", create_kernel, compute, delete_kernel), status.get());
  status.check();
} catch (const std::exception& error) {
  std::fprintf(stderr, "tfkiln: cannot register TfkilnEngineOp: %s\n", error.what());
}

}  // namespace
}  // namespace tfkiln::tensorflow
