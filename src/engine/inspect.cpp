#include "tfkiln/inspect.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "engine/engine_file.h"
#include "engine/ports.h"
#include "engine/reference.h"
#include "ir/text.h"
#include "passes/group.h"
#include "quantize/stage_rewriter.h"
#include "runtime/runner.h"
#include "runtime/survey.h"
#include "tf/load.h"

namespace tfkiln {
namespace {

Placement placement_of(runtime::Verdict::Kind kind) {
  using Kind = runtime::Verdict::Kind;
  if (kind == Kind::folded) return Placement::folded;
  if (kind == Kind::device) return Placement::device;
  return kind == Kind::host ? Placement::host : Placement::unsupported;
}

std::vector<StageReport> print_stages(const std::shared_ptr<const tf::FrozenGraph>& graph,
                                      const engine::InputTypes& types, const quantize::Recipe& recipe) {
  std::vector<StageReport> stages;
  const quantize::StageRewriter rewriter(recipe, {});
  const runtime::Runner runner(graph, engine::make_reference_backend([&](const ir::Graph& stage) {
                                 const passes::FusedGraph fused = passes::fuse(stage);
                                 stages.push_back({ir::print(fused.graph), passes::to_text(fused)});
                               }),
                               {.rewrite = std::cref(rewriter)});
  stages.clear();  // Those of the initializers.
  runner.prepare(types);
  return stages;
}

/// `types` is what to go by if the options give no shapes; empty for examples.
void examine(tf::FrozenGraph frozen, engine::InputTypes types, const InspectOptions& options, Report& report,
             const quantize::Recipe& recipe = {}) {
  const auto graph = std::make_shared<const tf::FrozenGraph>(std::move(frozen));
  const engine::Ports inputs("input", graph->feeds);
  report.selected = {{graph->tags.begin(), graph->tags.end()},
                     graph->signature,
                     inputs.specs(),
                     engine::specs_of(graph->fetches)};
  if (!options.shape.empty()) types = inputs.types_at(options.shape, &Extent::high);
  for (const runtime::Verdict& verdict : runtime::survey(*graph, types)) {
    report.nodes.push_back({verdict.node, verdict.op, placement_of(verdict.kind), verdict.reason});
  }
  if (options.ir && std::ranges::count(report.nodes, Placement::unsupported, &NodeReport::placement) == 0) {
    report.stages = print_stages(graph, types.empty() ? runtime::example_inputs(*graph) : types, recipe);
  }
}

tf::LoadOptions choice_of(const InspectOptions& options) {
  return {.tags = options.tags,
          .signature = options.signature,
          .fetches = options.fetch,
          .feeds = engine::feeds_named(options.feed, options.shape)};
}

Report inspect_engine(const std::string& path, const InspectOptions& options) {
  const engine::EngineFile file = engine::read_engine_file(path);
  tf::FrozenGraph graph = tf::parse(file.archive);
  engine::check_built_with(graph, choice_of(options), path);
  EngineFileReport facts{file.version, file.precision, file.device};
  const engine::Ports inputs("input", graph.feeds);
  for (const engine::InputTypes& types : file.plans) facts.planned_inputs.push_back(inputs.with_types(types));
  for (const Tensor& blob : file.archive.blobs) facts.weight_bytes += blob.byte_size();
  for (const runtime::Profile& profile : file.profiles) facts.profiles.push_back(inputs.shapes_of(profile));
  facts.build_at_runtime = file.policy.build_at_runtime;
  facts.kernel_records = file.records.size();
  Report report{.engine = std::move(facts)};
  examine(std::move(graph), file.plans.empty() ? engine::InputTypes() : file.plans.front(), options, report,
          file.recipe);
  return report;
}

bool needs_a_choice(std::span<const SignatureReport> signatures, const InspectOptions& options) {
  const auto is_default = [](const SignatureReport& signature) {
    return signature.key == "serving_default" && signature.tags == std::vector<std::string>{"serve"};
  };
  const bool chose = !options.signature.empty() || !options.tags.empty() || !options.fetch.empty();
  return !chose && signatures.size() > 1 && std::ranges::none_of(signatures, is_default);
}

}  // namespace

std::string_view to_string(Placement placement) {
  static constexpr auto names = std::to_array<std::string_view>({"folded", "device", "host", "unsupported"});
  return names.at(static_cast<std::size_t>(placement));
}

Report inspect(const std::string& path, const InspectOptions& options) {
  if (engine::is_engine_file(path)) return inspect_engine(path, options);
  Report report;
  for (const tf::Signature& signature : tf::list_signatures(path)) {
    report.signatures.push_back({signature.tags, signature.key, engine::specs_of(signature.inputs),
                                 engine::specs_of(signature.outputs)});
  }
  if (needs_a_choice(report.signatures, options)) return report;
  examine(tf::load(path, choice_of(options)), {}, options, report);
  return report;
}

}  // namespace tfkiln
