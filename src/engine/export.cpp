#include "tfkiln/export.h"

#include <algorithm>
#include <set>

#include "base/dtype.h"
#include "engine/device.h"
#include "engine/embedding.h"
#include "engine/state.h"
#include "onnx/file.h"
#include "onnx/free_batch.h"
#include "onnx/legalize.h"
#include "onnx/translate.h"
#include "passes/simplify.h"
#include "quantize/guard.h"
#include "quantize/rewrite.h"
#include "runtime/planner.h"
#include "runtime/rows.h"
#include "runtime/survey.h"
#include "runtime/whole_graph.h"

namespace tfkiln {
namespace {

using engine::InputTypes;

/// The types to export for, and what is wanted of their first axis.
struct Request {
  InputTypes types;
  /// `shape` gives it one size.
  bool fixes_batch = false;
  /// Nothing gives it one size, so that in `types` it is only an example.
  bool needs_free_batch = false;
};

std::vector<Extent> extents_of(const TensorSpec& spec, const ir::Type* example) {
  if (example != nullptr) return {example->shape.begin(), example->shape.end()};
  if (!spec.shape) fail<InputError>("the model declares no shape for the input \"{}\"; give one", spec.key);
  std::vector<Extent> extents;
  for (const std::int64_t extent : *spec.shape) extents.push_back(extent < 0 ? Extent(1, 2) : extent);
  return extents;
}

void add_input(const TensorSpec& spec, const std::vector<Extent>* given, const ir::Type* example,
               Request& request) {
  if (!spec.dtype && example == nullptr) {
    fail<InputError>("the model declares no dtype for the input \"{}\"; give a sample of it", spec.key);
  }
  ir::Type& type = request.types.emplace_back(spec.dtype ? *spec.dtype : example->dtype);
  for (const Extent& extent : given != nullptr ? *given : extents_of(spec, example)) {
    const bool is_first = type.shape.empty(), is_open = extent.low != extent.high;
    if (extent.low < 0 || (is_open && !is_first)) {
      fail<InputError>(
          "axis {} of the input \"{}\" needs one size, since only the batch axis can be exported "
          "free; give a shape or a sample",
          type.shape.size(), spec.key);
    }
    request.needs_free_batch |= is_open;
    request.fixes_batch |= given != nullptr && is_first && !is_open;
    type.shape.push_back(extent.high);
  }
  if (!tf::matches(spec.shape, type.shape)) {
    fail<InputError>("the input \"{}\" must have the shape {}, not {}", spec.key, to_string(*spec.shape),
                     to_string(type.shape));
  }
}

bool share_their_first_extent(const InputTypes& types) {
  return std::ranges::all_of(
      types, [&](const ir::Type& type) { return !type.shape.empty() && type.shape[0] == types[0].shape[0]; });
}

std::vector<std::string> keys_of(std::span<const tf::Port> ports) {
  std::vector<std::string> keys;
  for (const tf::Port& port : ports) keys.push_back(port.key);
  return keys;
}

std::vector<TensorSpec> specs_of(std::span<const onnx::Port> ports) {
  std::vector<TensorSpec> specs;
  for (const onnx::Port& port : ports) specs.push_back({port.name, port.dtype, port.shape});
  return specs;
}

[[noreturn]] void refuse(const std::vector<std::string>& obstacles) {
  std::vector<std::string> lines;
  std::set<std::string_view> seen;
  std::ranges::copy_if(obstacles, std::back_inserter(lines),
                       [&](const auto& line) { return seen.insert(line).second; });
  fail<UnsupportedError>(
      "these cannot be exported to ONNX; fetch tensors that do not need them, or feed their "
      "results to a GraphDef:\n  {}",
      join(lines, "\n  "));
}

/// What keeps a model from being one graph of real tensors.
std::vector<std::string> obstacles_in(const tf::FrozenGraph& graph, const InputTypes& types,
                                      std::span<const ir::Type> results) {
  std::vector<std::string> lines;
  const auto check_port = [&](const char* role, const std::string& key, DType dtype) {
    if (dtype == DType::string || is_complex(dtype))
      lines.push_back(text("the {} \"{}\": it is {}", role, key, dtype));
  };
  for (std::size_t i = 0; i < types.size(); ++i) check_port("input", graph.feeds[i].key, types[i].dtype);
  for (std::size_t i = 0; i < graph.fetches.size(); ++i) {
    const tf::Port& fetch = graph.fetches[i];
    check_port("output", fetch.key,
               results.empty() ? fetch.dtype.value_or(DType::float32) : results[i].dtype);
  }
  for (const std::string& name : graph.written_variables) {
    lines.push_back(text("the variable \"{}\": the model writes it", name));
  }
  for (const runtime::Verdict& verdict : runtime::survey(graph, types)) {
    const std::string reason = verdict.kind == runtime::Verdict::Kind::unsupported ? verdict.reason
                               : verdict.kind == runtime::Verdict::Kind::host      ? "it runs as host code"
                               : verdict.waits_for_data
                                   ? "what it does depends on values that are known only at run time"
                                   : "";
    if (!reason.empty())
      lines.push_back(text("{}: {}", tf::describe({.name = verdict.node, .op = verdict.op}), reason));
  }
  if (lines.empty()) lines.emplace_back("a loop: it is too long to unroll");
  return lines;
}

class Exporter {
 public:
  explicit Exporter(const Engine& engine)
      : state_(engine::Embedding::state_of(engine)), recipe_(state_.saved.recipe) {
    recipe_.signed_only = true;
  }

  /// Signed INT8 is coarser than the engine's own, so the guard's budget has to be met again.
  void guard(const Tensors& inputs) {
    if (recipe_.precision != Precision::int8 || !recipe_.guard) return;
    if (inputs.empty()) {
      fail<InputError>(
          "the accuracy guard needs a sample of the inputs to check the exported INT8 model; give "
          "one, or build with the guard off");
    }
    const std::vector<Array> arrays = state_.bind(inputs);
    quantize::Sample sample;
    for (const Array& array : arrays) sample.push_back(array.tensor);
    if (runtime::prove_rows_independent(state_.runner.model(), runtime::types_of(arrays)).obstacle.empty()) {
      const quantize::Rows rows(*state_.graph);
      sample = rows.first(sample, rows.wanted());
    }
    quantize::Guard(state_.graph, engine::open_device("cpu", {.threads = state_.asked_for.threads}), {sample},
                    1, {})
        .enforce(recipe_, recipe_.guard->budget);
  }

  Request resolve(const ExportOptions& options) const {
    const std::vector<InputTypes> samples =
        options.inputs.empty() ? state_.plans()
                               : std::vector(1, runtime::types_of(state_.bind(options.inputs)));
    Request request;
    for (const std::vector<Extent>* given : state_.inputs.arrange(options.shape)) {
      const std::size_t position = request.types.size();
      add_input(state_.inputs.specs()[position], given, samples.empty() ? nullptr : &samples[0][position],
                request);
    }
    return request;
  }

  onnx::Model fixed(const InputTypes& types) const {
    runtime::WholeGraph whole;
    try {
      whole = runtime::whole_graph(state_.runner.model(), types);
    } catch (const UnsupportedError&) {
      state_.runner.check(types);
      throw;
    }
    if (!whole.graph) refuse(obstacles_in(*state_.graph, types, whole.results));
    return translated(*whole.graph);
  }

  /// Nothing, and an `obstacle`, unless the batch axis can be free.
  std::optional<onnx::Model> for_any_batch(const InputTypes& types, std::string& obstacle) const {
    const runtime::RowProof proof = runtime::prove_rows_independent(state_.runner.model(), types);
    obstacle = proof.obstacle;
    if (!obstacle.empty()) return std::nullopt;
    const onnx::Sample second{proof.batches[1], translated(proof.graphs[1])};
    std::optional<onnx::Model> model =
        onnx::with_free_batch({proof.batches[0], translated(proof.graphs[0])}, second);
    if (!model) obstacle = "the optimised graph depends on the batch size";
    return model;
  }

 private:
  onnx::Model translated(const ir::Graph& lowered) const {
    const Precision precision = state_.saved.precision;
    ir::Graph graph = passes::simplify(lowered);
    if (is_eight_bit(precision)) {
      graph = quantize::with_eight_bits(graph, quantize::Placement(graph, recipe_));
    }
    graph = onnx::legalize(graph);
    if (precision == Precision::fp16 || precision == Precision::bf16) {
      graph = onnx::narrow(graph, precision == Precision::fp16 ? DType::float16 : DType::bfloat16,
                           recipe_.fp32_layers());
    }
    std::vector<std::string> obstacles = onnx::float_bitcasts(graph);
    for (std::string& origin : obstacles)
      origin = text("node \"{}\": it works on the bits of a float", origin);
    if (!obstacles.empty()) refuse(obstacles);
    return onnx::translate(graph, keys_of(state_.graph->feeds), keys_of(state_.graph->fetches));
  }

  const engine::Embedding::State& state_;
  quantize::Recipe recipe_;
};

}  // namespace

bool Engine::has_independent_rows(const Tensors& sample) const {
  const InputTypes types = runtime::types_of(state_->bind(sample));
  return runtime::prove_rows_independent(state_->runner.model(), types).obstacle.empty();
}

ExportReport export_onnx(const Engine& engine, const std::string& path, const ExportOptions& options) {
  Exporter exporter(engine);
  const Request request = exporter.resolve(options);
  exporter.guard(options.inputs);
  const bool is_open = !std::ranges::all_of(engine.inputs(), &TensorSpec::is_exact);
  std::string obstacle =
      request.fixes_batch && request.needs_free_batch ? "another input's batch size is fixed" : "";
  std::optional<onnx::Model> model;
  if (is_open && !request.fixes_batch &&
      (request.needs_free_batch || share_their_first_extent(request.types))) {
    model = exporter.for_any_batch(request.types, obstacle);
  }
  if (!model) {
    model = exporter.fixed(request.types);  // What cannot be exported at all is the greater obstacle.
    if (request.needs_free_batch) {
      fail<UnsupportedError>("the batch axis cannot be left free, since {}; give exact shapes or a sample",
                             obstacle);
    }
  }
  std::string data_path = onnx::write_model(
      path, *model, {.producer_version = std::string(version()), .external_data = options.external_data});
  return {specs_of(model->inputs), specs_of(model->outputs), obstacle, std::move(data_path)};
}

}  // namespace tfkiln
