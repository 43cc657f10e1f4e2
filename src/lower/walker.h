#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "lower/tracer.h"
#include "lower/walk.h"

namespace tfkiln::lower {

using Items = std::vector<Item>;

/// Interprets functions over items. Control flow is resolved here: only the branch taken is lowered, and a
/// loop is lowered pass by pass.
class Walker {
 public:
  Walker(Tracer& tracer, const Walk& request)
      : tracer_(&tracer), verdicts_(request.verdicts), observer_(request.observer) {}

  Items call(const tf::Function& function, Items arguments);
  /// A reference to a variable as its present value; any other item as it is.
  Item dereferenced(const Item& item);
  /// In a survey, what stands for the outputs of a node that could not be lowered.
  static const Item& unknown();

  using Handler = Items (Walker::*)(const tf::Node& node, Items inputs);
  /// Null unless the op is one of control flow.
  static Handler handler_of(const tf::Node& node);

 private:
  class Loop;

  Items visit(const tf::Node& node, Items inputs);
  Items survey(const tf::Node& node, Items inputs);
  Items lower(const tf::Node& node, Items inputs);
  Verdict& verdict_of(const tf::Node& node);

  const tf::Function& function_named(const tf::FunctionName& name) const;
  /// The value that a branch depends on. A survey has none unless it is a constant.
  std::optional<Tensor> decide(const tf::Node& node, const Item& item);
  /// In a survey, the item as something that depends on data.
  Item obscured(const Item& item);
  /// In a survey, the variables of a loop whose length depends on data, from their values around one pass.
  Items after_any_passes(const Items& first, Items next);
  Items take_branch(std::span<const tf::Function* const> branches, std::optional<std::size_t> taken,
                    Items arguments);
  std::optional<Items> predicate(const Item& condition, std::span<const tf::Function* const> branches,
                                 const Items& arguments);

  Items pass_on(const tf::Node& node, Items inputs);
  Items run_call(const tf::Node& node, Items inputs);
  Items run_if(const tf::Node& node, Items inputs);
  Items run_case(const tf::Node& node, Items inputs);
  Items run_switch(const tf::Node& node, Items inputs);
  Items run_merge(const tf::Node& node, Items inputs);
  Items run_while(const tf::Node& node, Items inputs);
  Items run_frame(const tf::Node& node, Items inputs);

  Tracer* tracer_;
  std::vector<Verdict>* verdicts_;
  Observer observer_;
  std::unordered_map<const tf::Node*, std::size_t> verdict_positions_;
  int depth_ = 0;
  std::int64_t visits_ = 0;
};

/// TensorFlow's rule for a condition: a scalar is true unless it is zero or empty, and any other tensor is
/// true if it has elements.
bool is_true(const Tensor& condition);

}  // namespace tfkiln::lower
