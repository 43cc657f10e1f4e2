#include "quantize/workbench.h"

#include <cstring>
#include <map>

#include "passes/access.h"
#include "tfkiln/cancel.h"

namespace tfkiln::quantize {

struct Workbench::Setup {
  std::shared_ptr<plan::Backend> host;
  Prepare prepare;
  Observe observe;
  int version = 0;
};

namespace {

using ir::NodeId;

/// A stage is cut into pieces that each give about this much to observe, so that a large batch never has all
/// its layers' values in memory.
constexpr std::size_t observed_bytes_per_piece = std::size_t{256} << 20;

/// A run of a graph's nodes, with its ports as nodes of the whole.
struct Piece {
  std::vector<NodeId> inputs, outputs;
  /// The values that no later piece needs.
  std::vector<NodeId> spent;
  std::unique_ptr<plan::Executable> executable;
};

class CompiledTrial {
 public:
  CompiledTrial(Trial trial, plan::Backend& host) : graph_(std::move(trial.graph)) {
    for (auto& [id, label] : trial.probes) labels_.emplace(id, std::move(label));
    const std::vector<int> piece_of = cut();
    // The last piece to read each node; one past the end for the graph's outputs.
    std::vector<int> last_use = piece_of;
    for (NodeId id = 0; std::cmp_less(id, graph_.nodes.size()); ++id) {
      for (const NodeId operand : graph_[id].operands) last_use[operand] = piece_of[id];
    }
    pieces_.resize(piece_of.back() + 1);
    for (const NodeId output : graph_.outputs) last_use[output] = std::ssize(pieces_);
    for (NodeId id = 0; std::cmp_less(id, graph_.nodes.size()); ++id) {
      if (!is_leaf(id) && (last_use[id] > piece_of[id] || labels_.contains(id)))
        pieces_[piece_of[id]].outputs.push_back(id);
      if (last_use[id] < std::ssize(pieces_)) pieces_[last_use[id]].spent.push_back(id);
    }
    for (int number = 0; number < std::ssize(pieces_); ++number) {
      Piece& piece = pieces_[number];
      if (!piece.outputs.empty()) piece.executable = host.compile(extract(piece, piece_of, number));
    }
  }

  void run(const plan::Call& call, const Observe& observe) const {
    std::map<NodeId, Tensor> values;
    const auto show = [&](NodeId id) {
      for (auto [label, end] = labels_.equal_range(id); label != end; ++label)
        observe(label->second, values.at(id));
    };
    for (std::size_t i = 0; i < graph_.inputs.size(); ++i) {
      const ir::Type& type = graph_[graph_.inputs[i]].type;
      values[graph_.inputs[i]] = Tensor::copy_of(type.dtype, type.shape, call.inputs[i].data);
      show(graph_.inputs[i]);
    }
    for (const Piece& piece : pieces_) {
      check_cancelled();
      for (const NodeId id : piece.outputs) values[id] = Tensor(graph_[id].type.dtype, graph_[id].type.shape);
      if (piece.executable) piece.executable->run({bind(piece.inputs, values), bind(piece.outputs, values)});
      for (const NodeId id : piece.outputs) show(id);
      for (const NodeId id : piece.spent) values.erase(id);
    }
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
      const auto* constant = graph_[graph_.outputs[i]].as<ir::Constant>();
      const Tensor& value = constant != nullptr ? constant->value() : values.at(graph_.outputs[i]);
      if (value.size() > 0) std::memcpy(call.outputs[i].data, value.data(), value.byte_size());
    }
  }

 private:
  static std::vector<plan::Binding> bind(const std::vector<NodeId>& ids,
                                         const std::map<NodeId, Tensor>& values) {
    std::vector<plan::Binding> bindings;
    bindings.reserve(ids.size());
    for (const NodeId id : ids) bindings.push_back({values.at(id).data()});
    return bindings;
  }

  bool is_leaf(NodeId id) const { return graph_[id].is<ir::Input>() || graph_[id].is<ir::Constant>(); }

  std::vector<int> cut() const {
    std::vector<int> piece_of;
    int piece = 0;
    std::size_t bytes = 0;
    for (NodeId id = 0; std::cmp_less(id, graph_.nodes.size()); ++id) {
      piece_of.push_back(piece);
      if (labels_.contains(id)) bytes += graph_[id].type.size() * size_of(graph_[id].type.dtype);
      if (bytes < observed_bytes_per_piece) continue;
      ++piece;
      bytes = 0;
    }
    return piece_of;
  }

  /// Also lists the piece's inputs.
  ir::Graph extract(Piece& piece, const std::vector<int>& piece_of, int number) const {
    ir::Graph part;
    std::map<NodeId, NodeId> renumbered;
    const auto append = [&](NodeId id, ir::Node node) {
      part.nodes.push_back(std::move(node));
      return renumbered[id] = static_cast<NodeId>(part.nodes.size() - 1);
    };
    const auto bring_in = [&](NodeId id) {
      if (const auto known = renumbered.find(id); known != renumbered.end()) return known->second;
      if (graph_[id].is<ir::Constant>()) return append(id, graph_[id]);
      const ir::Input input{static_cast<int>(piece.inputs.size())};
      piece.inputs.push_back(id);
      return part.inputs.emplace_back(append(id, {input, {}, graph_[id].type, graph_[id].origin}));
    };
    for (NodeId id = 0; std::cmp_less(id, graph_.nodes.size()); ++id) {
      if (piece_of[id] != number || is_leaf(id)) continue;
      ir::Node node = graph_[id];
      for (NodeId& operand : node.operands) operand = bring_in(operand);
      append(id, std::move(node));
    }
    for (const NodeId id : piece.outputs) part.outputs.push_back(renumbered.at(id));
    return part;
  }

  ir::Graph graph_;
  std::multimap<NodeId, std::string> labels_;
  std::vector<Piece> pieces_;
};

/// Compiles its stage again whenever the setup has changed.
class Stage final : public plan::Executable {
 public:
  Stage(ir::Graph graph, std::shared_ptr<const Workbench::Setup> setup)
      : graph_(std::move(graph)), setup_(std::move(setup)) {}

  void run(const plan::Call& call) const override {
    if (!compiled_ || version_ != setup_->version) {
      // The old one lives until the new one has taken over its packed weights.
      compiled_ = std::make_unique<CompiledTrial>(setup_->prepare ? setup_->prepare(graph_) : Trial{graph_},
                                                  *setup_->host);
      version_ = setup_->version;
    }
    compiled_->run(call, setup_->observe);
  }

  std::vector<KernelProfile> profile(const plan::Call& /*call*/) const override { return {}; }
  std::size_t memory_bytes() const override { return 0; }

 private:
  ir::Graph graph_;
  std::shared_ptr<const Workbench::Setup> setup_;
  mutable std::unique_ptr<CompiledTrial> compiled_;
  mutable int version_ = 0;
};

class StageBackend final : public plan::Backend {
 public:
  explicit StageBackend(std::shared_ptr<const Workbench::Setup> setup) : setup_(std::move(setup)) {}

  std::string name() const override { return setup_->host->name(); }
  std::unique_ptr<plan::Executable> compile(ir::Graph graph, plan::Fit /*fit*/) override {
    return std::make_unique<Stage>(std::move(graph), setup_);
  }

 private:
  std::shared_ptr<const Workbench::Setup> setup_;
};

}  // namespace

Workbench::Workbench(std::shared_ptr<const tf::FrozenGraph> graph, std::shared_ptr<plan::Backend> host,
                     std::size_t cached_shapes)
    : setup_(std::make_shared<Setup>(std::move(host))),
      runner_(std::move(graph), std::make_shared<StageBackend>(setup_),
              {.shapes = {.cached_plans = cached_shapes}}) {}

void Workbench::set_up(Prepare prepare, Observe observe) {
  setup_->prepare = std::move(prepare);
  setup_->observe = std::move(observe);
  ++setup_->version;
}

std::vector<Tensor> Workbench::run(const Sample& sample) const { return runner_.rehearse(sample); }

}  // namespace tfkiln::quantize
