// Nodes are visited after all their readers, each of which has left a Use. A node is either computed where
// its one use is, or becomes a buffer and the root of a new group.

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "passes/access.h"
#include "passes/fuse_prepare.h"
#include "passes/group.h"

namespace tfkiln::passes {
namespace {

using ir::NodeId;
using Kind = Instruction::Kind;

/// A group stops growing at these sizes, with an allowance for each source of an assembly.
constexpr std::size_t max_reads = 48;
constexpr std::size_t max_operations = 192;
constexpr std::size_t operations_per_source = 4;

struct Draft {
  Group group;
  /// Waiting for the anchor whose epilogue this is.
  bool expects_anchor = false;
  /// The nodes that would be read from memory if the group stopped growing now.
  std::set<NodeId> reads;
  std::size_t operations = 0;
};

/// A program under construction: readers come first, so its result is instruction 0.
struct Scope {
  Draft* draft = nullptr;
  /// Position in Group::sources, or -1 for Group::program.
  int source = -1;
  std::int64_t size = 0;
  Program reversed;
};

struct Use {
  enum class Role : std::uint8_t {
    value,    ///< Argument `slot` of instruction `reader`, or the scope's result if `reader` is -1.
    table,    ///< The buffer of gather instruction `reader`.
    operand,  ///< Operand `slot` of the anchor.
  };

  Role role = Role::value;
  Scope* scope = nullptr;
  int reader = -1, slot = 0;
  View view;
};

bool is_literal(const ir::Node& node) { return node.is<ir::Constant>() && node.type.size() == 1; }

bool repeats_elements(const View& view) { return std::ranges::count(view.strides, 0) > 0; }

/// Each of `rows` elements, `columns` times over.
View row_view(std::int64_t rows, std::int64_t columns) { return View{{rows, columns}, {1, 0}}.merged(); }

/// A view made before its scope gained a row axis, over the scope's present domain.
View widened(View view, std::int64_t size) {
  if (view.size() == size) return view;
  view.extents.push_back(size / view.size());
  view.strides.push_back(0);
  return view.merged();
}

/// Appends what instruction `index` needs and then the instruction, which keeps values short-lived.
int schedule(const Scope& scope, int index, std::vector<int>& positions, Program& program) {
  if (positions[index] >= 0) return positions[index];
  Instruction instruction = scope.reversed[index];
  for (int& argument : instruction.arguments) argument = schedule(scope, argument, positions, program);
  if (instruction.kind == Kind::load || instruction.kind == Kind::gather || instruction.kind == Kind::index) {
    instruction.view = widened(std::move(instruction.view), scope.size);
  }
  program.push_back(std::move(instruction));
  return positions[index] = static_cast<int>(program.size() - 1);
}

class Fuser {
 public:
  explicit Fuser(ir::Graph graph) : graph_(normalize_for_fusion(std::move(graph))) {
    separate_outputs();
    hints_ = fusion_hints(graph_);
    uses_.resize(graph_.nodes.size());
  }

  FusedGraph run() && {
    for (auto id = static_cast<NodeId>(graph_.nodes.size()); id-- > 0;) visit(id);
    for (const Scope& scope : scopes_) {
      if (scope.reversed.empty()) continue;
      Group& group = scope.draft->group;
      std::vector<int> positions(scope.reversed.size(), -1);
      schedule(scope, 0, positions, scope.source < 0 ? group.program : group.sources[scope.source]);
    }
    FusedGraph fused{std::move(graph_), {}};
    for (; !drafts_.empty(); drafts_.pop_back()) fused.groups.push_back(std::move(drafts_.back().group));
    return fused;
  }

 private:
  /// Gives each output a node of its own that computes it, looking through Reshapes.
  void separate_outputs() {
    for (NodeId& output : graph_.outputs) {
      NodeId source = output;
      while (graph_[source].is<ir::Reshape>()) source = graph_[source].operands[0];
      const bool is_leaf = graph_[source].is<ir::Input>() || graph_[source].is<ir::Constant>();
      if (is_leaf || output_of_.contains(source)) {
        graph_.nodes.push_back({ir::Reshape{}, {output}, graph_[output].type, graph_[output].origin});
        source = output = static_cast<NodeId>(graph_.nodes.size() - 1);
      }
      if (graph_[output].type.size() > 0) output_of_[source] = output;
    }
  }

  void visit(NodeId id) {
    std::vector<Use> uses = std::move(uses_[id]);
    const bool is_output = output_of_.contains(id);
    if (uses.empty() && !is_output) return;
    for (Use& use : uses) {
      if (use.role == Use::Role::value) use.view = widened(std::move(use.view), use.scope->size);
    }
    const ir::Node& node = graph_[id];
    if (node.is<ir::Input>() || node.is<ir::Constant>()) {
      read_buffer(id, uses);
    } else if (is_output || !absorb(id, uses)) {
      const NodeId buffer = is_output ? output_of_[id] : id;
      read_buffer(buffer, uses);
      start_group(id, buffer);
    }
  }

  /// Satisfies the uses without giving the node a buffer, if that is possible and worthwhile.
  bool absorb(NodeId id, const std::vector<Use>& uses) {
    const ir::Node& node = graph_[id];
    if (is_movement(graph_, node)) return forward(id, uses);
    if (std::ranges::any_of(uses, [](const Use& use) { return use.role != Use::Role::value; })) return false;
    if (node.is<ir::Iota>()) {
      for (const Use& use : uses) connect(use, leaf(*use.scope, index_instruction(node, use.view)));
      return true;
    }
    const Use& first = uses.front();
    const auto is_same = [&](const Use& use) { return use.scope == first.scope && use.view == first.view; };
    if (hints_[id].ends_epilogue || !std::ranges::all_of(uses, is_same) || !fits(id, first)) return false;
    const std::optional<int> instruction = compute(id, *first.scope, first.view);
    if (!instruction) return false;
    first.scope->draft->reads.erase(id);
    for (const Use& use : uses) connect(use, *instruction);
    return true;
  }

  /// Hands each use of a movement on to the nearest node behind it that the use can read, if all have one.
  bool forward(NodeId id, std::vector<Use> uses) {
    std::vector<NodeId> sources;
    for (Use& use : uses) {
      const ir::Node* movement = &graph_[id];
      for (bool is_readable = false; !is_readable; movement = &graph_[movement->operands[0]]) {
        if (!is_movement(graph_, *movement)) return false;
        std::optional<View> view = compose(use.view, movement_view(graph_, *movement));
        if (!view) return false;
        use.view = std::move(*view);
        is_readable = accepts(use, use.view);
      }
      sources.push_back(static_cast<NodeId>(movement - graph_.nodes.data()));
    }
    for (std::size_t i = 0; i < uses.size(); ++i) {
      uses[i].scope->draft->reads.erase(id);
      add_use(sources[i], std::move(uses[i]));
    }
    return true;
  }

  bool accepts(const Use& use, const View& view) const {
    if (use.role == Use::Role::value) return true;
    if (use.role == Use::Role::table) return view.is_identity();
    const ir::Node& anchor = graph_[use.scope->draft->group.anchor];
    if (!anchor.is<ir::Dot>() && !anchor.is<ir::Attention>()) return view.is_identity();
    const std::optional<View> split = view.split(graph_[anchor.operands[use.slot]].type.shape);
    constexpr int bias_slot = 3;
    return split && (anchor.is<ir::Dot>() || use.slot == bias_slot || split->strides.back() == 1);
  }

  /// Whether the use's group has room for the node, and would not repeat expensive work.
  bool fits(NodeId id, const Use& use) const {
    const Draft& draft = *use.scope->draft;
    const ir::Node& node = graph_[id];
    if (takes_epilogue(node)) return true;
    const std::size_t sources = draft.group.sources.size();
    if (draft.reads.size() >= max_reads + sources) return false;
    if (draft.operations >= max_operations + operations_per_source * sources) return false;
    if (!repeats_elements(use.view) || hints_[id].cheap) return true;
    // Backends compute once for each row what is the same along it.
    const bool is_rows = draft.group.kind == Group::Kind::rows;
    const std::int64_t width = is_rows ? draft.group.columns : hints_[id].row_width;
    return (is_rows || may_take_rows(draft)) && use.view == row_view(node.type.size(), width);
  }

  static bool may_take_rows(const Draft& draft) {
    return draft.group.kind == Group::Kind::loop && !draft.expects_anchor;
  }

  /// Adds the instruction that gives the node's element `view(i)`. Never fails for the root of a new group.
  std::optional<int> compute(NodeId id, Scope& scope, const View& view) {
    const ir::Node& node = graph_[id];
    if (node.is<ir::Map>()) return compute_map(node, scope, view);
    if (node.is<ir::Gather>()) return compute_gather(id, scope, view);
    if (node.is<ir::Reduce>()) return compute_reduce(node, scope, view);
    Group& group = scope.draft->group;
    if (!takes_epilogue(node) || group.kind != Group::Kind::loop ||
        view != View::identity(node.type.size())) {
      return std::nullopt;
    }
    return compute_anchor(id, scope);
  }

  int compute_anchor(NodeId id, Scope& scope) {
    set_anchor(id, scope, Group::Kind::compute);
    return emit(scope, {.kind = Kind::anchor, .dtype = graph_[id].type.dtype}, {}, {});
  }

  std::optional<int> compute_map(const ir::Node& node, Scope& scope, const View& view) {
    std::vector<View> views;
    for (const NodeId operand : node.operands) {
      std::optional<View> composed =
          compose(view, broadcast_view(graph_[operand].type.shape, node.type.shape));
      if (!composed) return std::nullopt;
      views.push_back(std::move(*composed));
    }
    return emit(scope, {.kind = Kind::map, .dtype = node.type.dtype, .op = node.as<ir::Map>()->op},
                node.operands, views);
  }

  std::optional<int> compute_gather(NodeId id, Scope& scope, const View& view) {
    const ir::Node& node = graph_[id];
    const ir::Type& table = graph_[node.operands[0]].type;
    const std::int64_t inner = table.shape[2];
    const std::optional<View> element = compose(view, {node.type.shape, {table.shape[1] * inner, 0, 1}});
    const std::optional<View> index = compose(view, {node.type.shape, {0, 1, 0}});
    // Reading only a part would hide an index that is out of range in the rest.
    const bool skips_checks = !node.as<ir::Gather>()->range_error.empty() && view.size() < node.type.size();
    if (!element || !index || skips_checks) return std::nullopt;
    const int position = emit(
        scope, {.kind = Kind::gather, .dtype = table.dtype, .view = *element, .node = id, .stride = inner},
        {node.operands[1]}, {*index});
    add_use(node.operands[0], {Use::Role::table, &scope, position, 0, View::identity(table.size())});
    return position;
  }

  std::optional<int> compute_reduce(const ir::Node& node, Scope& scope, const View& view) {
    const auto& reduce = *node.as<ir::Reduce>();
    const ir::Type& source = graph_[node.operands[0]].type;
    const std::int64_t rows = node.type.size();
    const std::int64_t columns = source.size() / rows;
    Group& group = scope.draft->group;
    const bool is_first = may_take_rows(*scope.draft);
    if (!is_first && (group.kind != Group::Kind::rows || group.columns != columns)) return std::nullopt;
    if (view != row_view(rows, columns) && !(is_first && view == View::identity(rows))) return std::nullopt;
    group.kind = Group::Kind::rows;
    group.rows = rows;
    group.columns = columns;
    scope.size = source.size();

    ir::Axes order(source.shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_partition(order, [&](std::int64_t axis) { return node.type.shape[axis] != 1; });
    return emit(scope, {.kind = Kind::reduce, .dtype = node.type.dtype, .op = reduce.combine}, node.operands,
                {transposed_view(source.shape, order).merged()});
  }

  void add_use(NodeId id, Use use) {
    if (!is_literal(graph_[id])) use.scope->draft->reads.insert(id);
    uses_[id].push_back(std::move(use));
  }

  int emit(Scope& scope, Instruction instruction, const std::vector<NodeId>& arguments,
           const std::vector<View>& views) {
    const auto position = static_cast<int>(scope.reversed.size());
    instruction.arguments.resize(arguments.size());
    scope.reversed.push_back(std::move(instruction));
    ++scope.draft->operations;
    for (int slot = 0; std::cmp_less(slot, arguments.size()); ++slot) {
      add_use(arguments[slot], {Use::Role::value, &scope, position, slot, views[slot]});
    }
    return position;
  }

  void set_anchor(NodeId id, Scope& scope, Group::Kind kind) {
    Group& group = scope.draft->group;
    group.kind = kind;
    group.anchor = id;
    for (const NodeId operand : graph_[id].operands) {
      const auto slot = static_cast<int>(group.operands.size());
      group.operands.emplace_back();
      add_use(operand, {Use::Role::operand, &scope, -1, slot, View::identity(graph_[operand].type.size())});
    }
  }

  void start_group(NodeId id, NodeId buffer) {
    const ir::Node& node = graph_[id];
    Draft& draft = drafts_.emplace_back(Draft{{.output = buffer}, hints_[id].ends_epilogue});
    if (node.is<ir::Concat>() || node.is<ir::Pad>()) {
      start_assembly(id, draft);
      return;
    }
    Scope& scope = scopes_.emplace_back(Scope{&draft, -1, node.type.size()});
    const View identity = View::identity(scope.size);
    if (is_movement(graph_, node)) {
      forward(id, {{.scope = &scope, .view = identity}});
    } else if (node.is<ir::Iota>()) {
      leaf(scope, index_instruction(node, identity));
    } else if (node.is<ir::Attention>()) {
      compute_anchor(id, scope);
    } else if (!compute(id, scope, identity)) {
      set_anchor(id, scope, Group::Kind::single);
    }
  }

  void start_assembly(NodeId id, Draft& draft) {
    draft.group.kind = Group::Kind::assemble;
    draft.group.anchor = id;
    for (const NodeId operand : graph_[id].operands) {
      const auto source = static_cast<int>(draft.group.sources.size());
      draft.group.sources.emplace_back();
      Scope& scope = scopes_.emplace_back(Scope{&draft, source, graph_[operand].type.size()});
      add_use(operand, {.scope = &scope, .view = View::identity(scope.size)});
    }
  }

  void read_buffer(NodeId buffer, const std::vector<Use>& uses) {
    const ir::Node& node = graph_[buffer];
    for (const Use& use : uses) {
      Group& group = use.scope->draft->group;
      if (use.role == Use::Role::table) {
        use.scope->reversed[use.reader].buffer = buffer;
      } else if (use.role == Use::Role::operand) {
        const Shape& shape = graph_[graph_[group.anchor].operands[use.slot]].type.shape;
        // `accepts` has checked that the view splits.
        group.operands[use.slot] = {buffer, use.view.split(shape).value_or(View{})};
      } else if (is_literal(node)) {
        connect(use, leaf(*use.scope, {.kind = Kind::constant,
                                       .dtype = node.type.dtype,
                                       .value = node.as<ir::Constant>()->value()}));
      } else {
        connect(use, leaf(*use.scope, {.dtype = node.type.dtype, .buffer = buffer, .view = use.view}));
      }
    }
  }

  static Instruction index_instruction(const ir::Node& iota, const View& view) {
    return {.kind = Kind::index, .dtype = iota.type.dtype, .view = view};
  }

  /// Adds a load, a constant or an index, unless the scope has it already.
  static int leaf(Scope& scope, Instruction instruction) {
    const auto found = std::ranges::find_if(scope.reversed, [&](const Instruction& other) {
      return other.kind == instruction.kind && other.buffer == instruction.buffer &&
             other.dtype == instruction.dtype && other.view == instruction.view &&
             other.value.data() == instruction.value.data();
    });
    const auto position = static_cast<int>(found - scope.reversed.begin());
    if (found == scope.reversed.end()) scope.reversed.push_back(std::move(instruction));
    return position;
  }

  static void connect(const Use& use, int instruction) {
    if (use.reader >= 0) use.scope->reversed[use.reader].arguments[use.slot] = instruction;
  }

  ir::Graph graph_;
  /// The graph output that holds a node's elements.
  std::map<NodeId, NodeId> output_of_;
  std::vector<FusionHint> hints_;
  std::vector<std::vector<Use>> uses_;
  std::deque<Draft> drafts_;
  std::deque<Scope> scopes_;
};

}  // namespace

FusedGraph fuse(ir::Graph graph) { return Fuser(std::move(graph)).run(); }

}  // namespace tfkiln::passes
