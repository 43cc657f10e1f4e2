#pragma once

#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "lower/model.h"
#include "lower/op.h"
#include "lower/step.h"

namespace tfkiln::lower {

/// What flows along an edge: a Cell for a tensor, some other object for a resource or variant, or null on
/// the dead side of a Switch.
using Item = std::shared_ptr<Object>;

/// A slot, which is released when its last holder lets go.
struct Slot {
  SlotId id;
  /// Whether host code made its elements.
  bool from_host = false;
};

/// A tensor. Unlike a Term, it stays valid when the tracer restarts.
struct Cell : Object {
  bool is_known() const { return constant || (value && value.is_known()); }

  ir::Type type;
  // At least one of these three is set.
  ir::Value value;
  std::optional<Tensor> constant;
  std::shared_ptr<Slot> slot;
  /// It is known, but changes on each pass of a rolled loop, so that it is best kept out of compiled code.
  bool varies = false;
};

inline Cell* as_cell(const Item& item) { return dynamic_cast<Cell*>(item.get()); }

/// Carries a failure of the executor past the handlers that would blame the node being lowered.
struct ExecutionFailure {
  std::exception_ptr cause;
};

/// Collects IR lazily, and turns into steps only what the host needs, when it needs it. So a value that a
/// lowering demands does not cut the unrelated maths around it in two.
class Tracer final : public Stage {
 public:
  Tracer(Model& model, Executor& executor) : model_(&model), executor_(&executor) {}

  /// The tracer of a built-in lowering.
  static Tracer& of(const Context& context) { return dynamic_cast<Tracer&>(context.stage()); }

  ir::Builder& builder() override { return *epoch_.builder; }
  Term constant(Tensor value) override;
  Tensor known(const Term& term) override;
  std::vector<Term> host(HostFunction function, std::vector<Term> arguments, Effect effect) override;
  void keep(ir::Value value) override;
  std::shared_ptr<Object> shared(const std::string& name,
                                 const std::function<std::shared_ptr<Object>()>& make) override;
  std::string_view asset(std::string_view filename) override;

  const Model& model() const { return *model_; }
  Executor& executor() const { return *executor_; }
  /// Names the IR nodes and host calls that are made from now on.
  void begin(const tf::Node& node);

  /// The run's next input.
  Item input(ir::Type type);
  static Item hold(Tensor value);
  Item hold(const Term& term);
  Term term(const Item& item);
  /// A known tensor as an input of the IR, which `known` still answers at no cost.
  Term literal(const Item& item);

  /// Computes every tensor that is still held and forgets the IR, so that a loop takes bounded memory and
  /// its passes make equal graphs. All Terms become invalid.
  void restart();
  /// Makes the last step.
  void finish(std::span<const Item> results);

  /// How many IR nodes, steps and host calls have been made in all.
  std::int64_t node_count() const { return earlier_nodes_ + epoch_.builder->size(); }
  std::int64_t step_count() const { return step_count_; }
  std::int64_t host_call_count() const { return host_call_count_; }

  /// The node_count() at which the innermost loop began. Where a demanded value follows from integers made
  /// before that, such as a loop's bound, those are read in its place: once, and not on each pass.
  std::int64_t loop_start = 0;
  /// While both branches of a condition are lowered, whether the present one is taken; otherwise null.
  ir::Value guard;
  /// The variables that have been written in this run.
  std::map<std::string, Item> written;
  /// The values of the other variables that have been read or are inputs of the run.
  std::map<std::string, Item> unwritten;

 private:
  /// All that is forgotten on a restart.
  struct Epoch {
    std::unique_ptr<ir::Builder> builder = std::make_unique<ir::Builder>();
    /// The nodes whose elements lie in a slot.
    std::unordered_map<ir::NodeId, std::shared_ptr<Slot>> stored;
    /// The nodes, other than constants, whose elements are known.
    std::unordered_map<ir::NodeId, Tensor> answers;
    /// The cells that have a `value`.
    std::vector<std::weak_ptr<Cell>> cells;
    std::vector<ir::Value> checks;
  };
  struct Draft;

  std::shared_ptr<Slot> make_slot();
  bool is_ready(ir::Value value) const;
  Operand operand(ir::Value value, ir::Type type) const;
  static Operand operand(const Term& strings);
  std::vector<ir::Value> held_values();
  void store(Draft& draft, ir::Value value, Product::Use use);
  Draft compute(std::span<const ir::Value> values, Product::Use use);
  void add_checks(Draft& draft);
  void share_intermediates(Draft& draft);
  ir::Graph cut(Draft& draft);
  Outcome perform(Step step, ir::Graph graph);
  Tensor read(ir::Value value);
  bool is_invariant(ir::Value value) const;
  bool can_deduce(ir::Value value, int& budget) const;
  Tensor deduce(ir::Value value);

  Model* model_;
  Executor* executor_;
  const tf::Node* node_ = nullptr;
  std::shared_ptr<std::vector<SlotId>> released_ = std::make_shared<std::vector<SlotId>>();
  Epoch epoch_;
  SlotId next_slot_ = 0;
  std::int64_t earlier_nodes_ = 0, step_count_ = 0, host_call_count_ = 0;
};

/// Lowers the node as if its op were `op`.
std::vector<Term> lower_as(std::string_view op, const tf::Node& node, std::vector<Term> operands,
                           Stage& stage);

}  // namespace tfkiln::lower
