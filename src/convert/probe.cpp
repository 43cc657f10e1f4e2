#include "convert/probe.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <deque>

#include "convert/engine_node.h"
#include "engine/embedding.h"
#include "tf/rewrite.h"

namespace tfkiln::convert {
namespace {

/// For each node, whether tfkiln can run it and all that it waits for.
std::vector<bool> find_computable(const tf::Function& function, std::span<const Mark> marks) {
  std::vector<bool> computable(marks.size(), true);
  for (std::size_t id = 0; id < marks.size(); ++id) {
    const tf::Node& node = function.nodes[id];
    const auto can_run = [&](int source) -> bool { return computable[source]; };
    computable[id] = !marks[id].is_unsupported &&
                     std::ranges::all_of(node.inputs, can_run, &tf::Edge::node) &&
                     std::ranges::all_of(node.controls, can_run);
  }
  return computable;
}

}  // namespace

Probe::Probe(const Source& source, const Segmentation& segmentation, std::span<const Part> parts,
             RunInTensorFlow run)
    : source_(&source), parts_(parts), run_(std::move(run)), ports_("input", source.whole.feeds) {
  const std::vector<bool> computable = find_computable(source.flat.main, segmentation.marks);
  absl::flat_hash_map<std::string_view, int> ids(source.whole.main.nodes.size());
  for (int id = 0; const tf::Node& node : source.whole.main.nodes) {
    if (node.op != tf::argument_op && node.op != "NoOp") ids[node.name] = id;
    ++id;
  }
  for (const Part& part : parts) {
    std::map<std::string, tf::Edge> fetches;
    bool is_computable = true;
    for (const tf::Edge& input : part.inputs) {
      if (input_position(source, input)) continue;
      const std::string name = tensor_name(source, input);
      const std::size_t colon = name.rfind(':');
      const auto found = ids.find(std::string_view(name).substr(0, colon));
      is_computable &= computable[input.node] && found != ids.end();
      if (is_computable) fetches[name] = {found->second, std::stoi(name.substr(colon + 1))};
    }
    routes_.push_back(!is_computable ? fallback_route() : fetches.empty() ? Route::direct : Route::engine);
    if (is_computable) fetches_.merge(fetches);
  }
}

void Probe::open_engine() {
  tf::FrozenGraph graph = source_->whole;
  graph.fetches.clear();
  graph.main.results.clear();
  graph.main.effects.clear();
  for (const auto& [name, edge] : fetches_) {
    graph.fetches.push_back({name, name});
    graph.main.results.push_back(edge);
  }
  tf::prune(graph.main);
  tf::trim_functions(graph);
  tf::trim_initializers(graph);
  tf::trim_functions(graph);
  engine_ = engine::Embedding::build(std::move(graph), {.device = "cpu", .plan_ahead = false});
}

Tensors Probe::run_engine(const Tensors& sample) {
  try {
    if (!engine_) open_engine();
    return engine_->run(sample);
  } catch (const ModelError&) {
    // Such as a GraphDef's variable, which only its user's session can give a value.
    std::ranges::replace(routes_, Route::engine, fallback_route());
    return {};
  }
}

std::vector<std::optional<std::vector<Tensor>>> Probe::observe(const Tensors& sample) const {
  std::deque<Observer> observers;
  for (const Part& part : parts_) observers.emplace_back(part.spec);
  run_(sample);
  std::vector<std::optional<std::vector<Tensor>>> seen;
  for (const Observer& observer : observers) seen.push_back(observer.inputs());
  return seen;
}

std::vector<std::optional<Tensors>> Probe::inputs_of(std::span<const std::size_t> wanted,
                                                     const Tensors& sample) {
  Arrays arrays;
  for (const auto& [key, tensor] : sample) arrays.emplace(key, Array{tensor});
  const std::vector<Array> bound = ports_.bind(arrays);
  Tensors canonical;
  for (std::size_t i = 0; i < bound.size(); ++i) canonical.emplace(ports_.specs()[i].key, bound[i].tensor);
  const auto needs = [&](Route route) {
    return std::ranges::any_of(wanted, [&](std::size_t part) { return routes_[part] == route; });
  };
  const Tensors computed = needs(Route::engine) ? run_engine(canonical) : Tensors();
  std::vector<std::optional<std::vector<Tensor>>> seen(parts_.size());
  if (needs(Route::tensorflow)) seen = observe(canonical);

  std::vector<std::optional<Tensors>> all;
  for (const std::size_t part : wanted) {
    std::optional<Tensors>& inputs = all.emplace_back();
    if (routes_[part] == Route::none || (routes_[part] == Route::tensorflow && !seen[part])) continue;
    inputs.emplace();
    for (std::size_t i = 0; const tf::Edge& edge : parts_[part].inputs) {
      const std::optional<std::size_t> feed = input_position(*source_, edge);
      inputs->emplace(input_name(i), feed         ? bound[*feed].tensor
                                     : seen[part] ? (*seen[part])[i]
                                                  : computed.at(tensor_name(*source_, edge)));
      ++i;
    }
  }
  return all;
}

Tensors Probe::blank_sample(const Shapes& shapes, std::int64_t Extent::* end) const {
  Tensors sample;
  for (std::size_t i = 0; const ir::Type& type : ports_.types_at(shapes, end)) {
    sample.emplace(ports_.specs()[i++].key, Tensor::zeros(type.dtype, type.shape));
  }
  return sample;
}

}  // namespace tfkiln::convert
