#include "tensorflow_op/fallback.h"

#include "base/text.h"
#include "tensorflow_op/tensors.h"

namespace tfkiln::tensorflow {
namespace {

void delete_session(Session* session) { api().DeleteSession(session, Checked().get()); }

/// Empty if the caller has none.
std::string config_of(Context* context) {
  const Checked status;
  const Owned<Buffer> config(api().NewBuffer(), api().DeleteBuffer);
  api().GetSerializedConfigProto(context, config.get(), status.get());
  return status.is_ok() && config->length > 0
             ? std::string(static_cast<const char*>(config->data), config->length)
             : "";
}

}  // namespace

Fallback::Fallback(const convert::NodeSpec& spec, Context* context)
    : graph_(api().NewGraph(), api().DeleteGraph), session_(nullptr, delete_session) {
  const Checked status;
  const Buffer graph_def{spec.graph.data(), spec.graph.size(), nullptr};
  const Owned<ImportOptions> options(api().NewImportGraphDefOptions(), api().DeleteImportGraphDefOptions);
  api().GraphImportGraphDef(graph_.get(), &graph_def, options.get(), status.get());
  status.check();
  open_session(context);

  const std::size_t input_count = spec.input_types.size();
  for (std::size_t i = 0; i < input_count; ++i) feeds_.push_back({{find(convert::input_name(i)), 0}, i});
  std::vector<Feed> assigned;
  for (std::size_t i = 0; i < spec.weight_types.size(); ++i) {
    const bool is_variable =
        api().GraphOperationByName(graph_.get(), convert::variable_name(i).c_str()) != nullptr;
    (is_variable ? assigned : feeds_).push_back({{find(convert::weight_name(i)), 0}, input_count + i});
  }
  for (std::size_t i = 0; i < spec.output_types.size(); ++i)
    fetches_.push_back({find(convert::output_name(i)), 0});
  effects_ = find(convert::effects_name);
  if (!assigned.empty()) evaluate(context, assigned, {}, find(convert::initializer_name));
}

void Fallback::open_session(Context* context) {
  const Checked status;
  const Owned<SessionOptions> options(api().NewSessionOptions(), api().DeleteSessionOptions);
  const std::string config = convert::fallback_config(config_of(context));
  api().SetConfig(options.get(), config.data(), config.size(), status.get());
  status.check();
  session_.reset(api().NewSession(graph_.get(), options.get(), status.get()));
  status.check();
}

Operation* Fallback::find(const std::string& name) const {
  Operation* operation = api().GraphOperationByName(graph_.get(), name.c_str());
  if (operation == nullptr) fail<ModelError>("the engine node's subgraph has no node \"{}\"", name);
  return operation;
}

std::vector<Owned<Value>> Fallback::evaluate(Context* context, const std::vector<Feed>& feeds,
                                             const std::vector<Output>& fetches,
                                             const Operation* target) const {
  std::vector<Owned<Value>> held;
  std::vector<Value*> inputs;
  std::vector<Output> placeholders;
  for (const Feed& feed : feeds) {
    inputs.push_back(held.emplace_back(input_of(context, feed.position)).get());
    placeholders.push_back(feed.placeholder);
  }
  const Checked status;
  std::vector<Value*> outputs(fetches.size());
  api().SessionRun(session_.get(), nullptr, placeholders.data(), inputs.data(),
                   static_cast<int>(inputs.size()), fetches.data(), outputs.data(),
                   static_cast<int>(outputs.size()), &target, 1, nullptr, status.get());
  held.clear();
  for (Value* output : outputs) held.emplace_back(output, api().DeleteTensor);
  status.check();
  return held;
}

void Fallback::run(Context* context) const {
  for (std::size_t position = 0; const Owned<Value>& output : evaluate(context, feeds_, fetches_, effects_)) {
    set_output(context, position++, output.get());
  }
}

}  // namespace tfkiln::tensorflow
