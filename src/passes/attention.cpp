// Finds Dot, softmax, Dot. Whatever Reshapes and Transposes lie between them, each node is matched through a
// view from one space: [groups, queries, keys], where a group is one head of one batch entry.

#include <algorithm>
#include <cmath>

#include "base/dtype.h"
#include "passes/access.h"
#include "passes/rewriter.h"

namespace tfkiln::passes {
namespace {

using ir::NodeId;
using ir::Value;
using Op = ir::ScalarOp;

/// Absorbs any score that is added to it, and can still be scaled without overflow.
constexpr double masked_score = -1e30;
/// A score this far down gets no weight.
constexpr double least_masking = -1e4;

/// Part of the bias: factor * operand, or if `masks`, `factor` where the operand differs from `keeps`.
struct BiasTerm {
  Seen operand;
  double factor = 1;
  bool masks = false, keeps = true;
};

/// scale * dot + bias
struct Scores {
  Seen dot;
  double scale = 1;
  std::vector<BiasTerm> bias;
};

Value swap_last_axes(Value x) { return ir::transpose(x, {0, 1, 3, 2}); }
Value swap_middle_axes(Value x) { return ir::transpose(x, {0, 2, 1, 3}); }

bool holds_everywhere(Value condition) {
  if (!condition.is_known()) return false;
  const Tensor values = condition.tensor();
  return std::ranges::count(values.values<bool>(), false) == 0;
}

/// Whether a constant bias gives no weight to just what a constant mask of ones and zeros removes.
bool is_constant_penalty(Value bias, Value mask) {
  return bias && holds_everywhere(ir::select(bias <= least_masking, ir::equal(mask, 0), ir::equal(mask, 1)));
}

class Matcher {
 public:
  /// The weights are operand `side` of the Dot `mix`, and the values the other.
  Matcher(Rewriter& rewriter, NodeId mix, int side)
      : rewriter_(rewriter), graph_(rewriter.graph()), mix_(mix), side_(side) {
    const ir::Type& weights = graph_[graph_[mix].operands[side]].type;
    queries_ = weights.shape.end()[side - 2];
    keys_ = weights.shape.end()[-1 - side];
    groups_ = weights.size() / (queries_ * keys_);
  }

  Value match() {
    const ir::Type& result = graph_[mix_].type;
    if (result.size() != groups_ * result.shape.back() * result.shape.end()[-2]) return {};
    std::optional<Seen> weights = through_layout({graph_[mix_].operands[side_], matrix_view(side_ == 1)});
    std::optional<Seen> mask;
    if (weights && is_map(graph_[weights->id], Op::mul) && !softmax_input(*weights)) {
      mask = operand(*weights, 1);
      weights = operand(*weights, 0);
      weights = mask && weights ? through_layout(*weights) : std::nullopt;
    }
    const std::optional<Seen> logits = weights ? softmax_input(*weights) : std::nullopt;
    const std::optional<Scores> scores = logits ? find_scores(*logits, {}, 2, 8) : std::nullopt;
    return scores ? build(*scores, mask) : Value{};
  }

 private:
  View matrix_view(bool transposed) const {
    return View{{groups_, queries_, keys_},
                {queries_ * keys_, transposed ? 1 : keys_, transposed ? queries_ : 1}}
        .merged();
  }

  /// Whether the Dot gives one matrix of queries by keys for each group, or its transpose.
  bool has_layout(const Seen& dot, bool transposed) const {
    const Shape& shape = graph_[dot.id].type.shape;
    return dot.view == matrix_view(transposed) && shape.end()[transposed ? -1 : -2] == queries_ &&
           shape.end()[transposed ? -2 : -1] == keys_;
  }

  std::optional<Seen> operand(const Seen& of, int position) const {
    const ir::Node& node = graph_[of.id];
    const NodeId id = node.operands[position];
    const View access = node.is<ir::Map>() ? broadcast_view(graph_[id].type.shape, node.type.shape)
                                           : movement_view(graph_, node);
    std::optional<View> view = compose(of.view, access);
    return view ? std::optional(Seen{id, std::move(*view)}) : std::nullopt;
  }

  /// Skips Reshapes and Transposes, down to a node that nothing else reads.
  std::optional<Seen> through_layout(const Seen& start) const {
    const ir::Node& node = graph_[start.id];
    if (rewriter_.readers(start.id) != 1 || node.type.size() != start.view.size()) return std::nullopt;
    if (!node.is<ir::Reshape>() && !node.is<ir::Transpose>()) return start;
    const std::optional<Seen> source = operand(start, 0);
    return source ? through_layout(*source) : std::nullopt;
  }

  Seen origin_of(const Seen& seen) const { return trace_movements(graph_, seen); }

  /// Skips movements and casts, down to a bool.
  Seen before_casts(const Seen& seen) const {
    Seen origin = origin_of(seen);
    if (is_boolean(origin) || !is_map(graph_[origin.id], Op::cast)) return origin;
    return before_casts({graph_[origin.id].operands[0], origin.view});
  }

  bool is_boolean(const Seen& seen) const { return graph_[seen.id].type.dtype == DType::boolean; }

  std::optional<double> number(const Seen& of, int position) const {
    return rewriter_.value(graph_[of.id].operands[position]).splat();
  }

  /// Whether the Map's second operand combines its first along the keys.
  bool reduces_keys(const Seen& map, Op combine) const {
    const ir::Node& node = graph_[map.id];
    const ir::Node& reduce = graph_[node.operands[1]];
    const std::optional<Seen> seen = operand(map, 1);
    if (!seen || !reduce.is<ir::Reduce>() || reduce.as<ir::Reduce>()->combine != combine) return false;
    if (reduce.operands[0] != node.operands[0] || reduce.type.size() != groups_ * queries_) return false;
    const std::optional<View> along_keys = compose({{keys_}, {1}}, seen->view);
    return rewriter_.readers(seen->id) == 1 && along_keys && along_keys->strides == Shape{0} &&
           seen->view.extents.back() % keys_ == 0;
  }

  /// The x of e / sum(e), where e = exp(x - max(x)).
  std::optional<Seen> softmax_input(const Seen& weights) const {
    if (!is_map(graph_[weights.id], Op::div) || !reduces_keys(weights, Op::add)) return std::nullopt;
    const NodeId terms = graph_[weights.id].operands[0];
    if (!is_map(graph_[terms], Op::exp) || rewriter_.readers(terms) != 2) return std::nullopt;
    const Seen shifted{graph_[terms].operands[0], weights.view};
    if (!is_map(graph_[shifted.id], Op::sub) || rewriter_.readers(shifted.id) != 1) return std::nullopt;
    return reduces_keys(shifted, Op::max) ? operand(shifted, 0) : std::nullopt;
  }

  /// Continues `scores` with the Map's operand at `side` as the part that leads to the Dot.
  std::optional<Scores> peel(const Seen& map, int side, Scores scores) const {
    const Op op = graph_[map.id].as<ir::Map>()->op;
    if (op == Op::select) {
      const double filler = side == 0 ? 0 : number(map, 3 - side).value_or(0);
      const std::optional<Seen> condition = operand(map, 0);
      const bool only_masks = std::ranges::all_of(scores.bias, &BiasTerm::masks);
      if (!condition || !only_masks || !(scores.scale * filler <= least_masking) ||
          graph_[map.id].type.dtype != DType::float32) {
        return std::nullopt;
      }
      scores.bias.push_back({*condition, std::isinf(filler) ? filler : masked_score, true, side == 1});
    } else if (op == Op::add || (op == Op::sub && side == 0)) {
      const std::optional<Seen> addend = operand(map, 1 - side);
      if (!addend) return std::nullopt;
      scores.bias.push_back({*addend, op == Op::add ? scores.scale : -scores.scale});
    } else if (op == Op::mul || (op == Op::div && side == 0)) {
      const double factor = number(map, 1 - side).value_or(0);
      if (!std::isnormal(factor) || factor < 0) return std::nullopt;
      scores.scale *= op == Op::mul ? factor : 1 / factor;
    } else {
      return std::nullopt;
    }
    return scores;
  }

  /// Walks back from a node that the pattern reads `reads` times.
  std::optional<Scores> find_scores(const Seen& at, Scores scores, int reads, int depth) const {
    const ir::Node& node = graph_[at.id];
    if (depth == 0 || rewriter_.readers(at.id) != reads || node.type.size() != at.view.size())
      return std::nullopt;
    if (node.is<ir::Dot>()) {
      scores.dot = at;
      return has_layout(at, false) || has_layout(at, true) ? std::optional(scores) : std::nullopt;
    }
    const bool is_layout = node.is<ir::Reshape>() || node.is<ir::Transpose>();
    for (int side = 0; side < std::ssize(node.operands) && (is_layout || node.is<ir::Map>()); ++side) {
      const std::optional<Seen> source = operand(at, side);
      const std::optional<Scores> peeled = is_layout ? scores : peel(at, side, scores);
      if (!source || !peeled) continue;
      if (std::optional<Scores> found = find_scores(*source, *peeled, 1, depth - 1)) return found;
    }
    return std::nullopt;
  }

  /// Whether `seen` is the bool `mask` as a number.
  bool is_cast_of(const Seen& seen, const Seen& mask) const {
    const Seen origin = before_casts(seen);
    return origin.id == mask.id && origin.view == mask.view;
  }

  /// Whether the term is (1 - mask) * -large.
  bool is_penalty(const BiasTerm& term, const Seen& mask) const {
    const Seen product = origin_of(term.operand);
    for (int side = 0; side < 2 && is_map(graph_[product.id], Op::mul); ++side) {
      const std::optional<Seen> absent = operand(product, side);
      if (absent && is_map(graph_[absent->id], Op::sub) && number(*absent, 0) == 1 &&
          term.factor * number(product, 1 - side).value_or(0) <= least_masking) {
        const std::optional<Seen> present = operand(*absent, 1);
        return present && is_cast_of(*present, mask);
      }
    }
    return false;
  }

  /// Whether the scores already give no weight to what a bool mask removes after the softmax. That mask then
  /// matters only in the rows that it empties.
  bool is_masked_by(const Scores& scores, const Seen& later_mask) const {
    const Seen mask = before_casts(later_mask);
    return is_boolean(mask) && std::ranges::any_of(scores.bias, [&](const BiasTerm& term) {
             return term.masks ? term.keeps && is_cast_of(term.operand, mask) : is_penalty(term, mask);
           });
  }

  /// How many neighbouring groups are the heads of one batch entry, judged by where the operands lie.
  std::int64_t count_heads(const Scores& scores) const {
    const ir::Node& dot = graph_[scores.dot.id];
    std::vector<View> views;
    for (const NodeId id : {dot.operands[0], dot.operands[1], graph_[mix_].operands[1 - side_]}) {
      views.push_back(origin_of({id, View::identity(graph_[id].type.size())}).view);
    }
    for (const BiasTerm& term : scores.bias) views.push_back(origin_of(term.operand).view);
    bool is_interleaved = false;
    for (const View& view : views) {
      if (view.size() % groups_ != 0 || groups_ == 1) continue;
      const std::optional<View> by_group = compose({{groups_}, {view.size() / groups_}}, view);
      if (by_group && by_group->extents.size() > 1) return by_group->extents.back();
      is_interleaved = is_interleaved || (by_group && by_group->strides[0] > 0 &&
                                          by_group->strides[0] < std::ranges::max(view.strides));
    }
    return is_interleaved ? groups_ : 1;
  }

  /// As [batch, heads, queries, keys], with an extent of 1 where it repeats; null if it has no such form.
  Value in_score_space(const Seen& seen, const Shape& shape) const {
    for (const Seen& candidate : {origin_of(seen), seen}) {
      const std::optional<View> view = candidate.view.split(shape);
      if (const Value value = view ? arranged(rewriter_.value(candidate.id), *view) : Value{}) return value;
    }
    return {};
  }

  /// A Dot's operand as [batch, heads, rows, columns].
  Value head_matrices(NodeId dot, int side, const Shape& score_shape) const {
    const Value x = rewriter_.value(graph_[dot].operands[side]);
    Shape shape = graph_[dot].type.shape;
    std::ranges::copy(std::span(x.shape()).last(2), shape.end() - 2);
    return ir::reshape(ir::broadcast(x, shape), {score_shape[0], score_shape[1], x.extent(-2), x.extent(-1)});
  }

  Value build(const Scores& scores, const std::optional<Seen>& mask) const {
    const DType dtype = graph_[mix_].type.dtype;
    const std::int64_t heads = count_heads(scores);
    const Shape shape{groups_ / heads, heads, queries_, keys_};
    Value bias;
    for (const BiasTerm& term : scores.bias) {
      Value part = in_score_space(term.operand, shape);
      if (!part) return {};
      const Value factor = rewriter_.builder().scalar(dtype, term.factor);
      part = !term.masks  ? part * factor
             : term.keeps ? ir::select(part, 0, factor)
                          : ir::select(part, factor, 0);
      bias = !bias ? part : term.masks ? ir::minimum(bias, part) : bias + part;
    }
    const bool is_transposed = !has_layout(scores.dot, false);
    const Value left = head_matrices(scores.dot.id, 0, shape);
    const Value right = swap_last_axes(head_matrices(scores.dot.id, 1, shape));
    const Value values = head_matrices(mix_, 1 - side_, shape);
    Value result = ir::attention(swap_middle_axes(is_transposed ? right : left),
                                 swap_middle_axes(is_transposed ? left : right),
                                 swap_middle_axes(side_ == 0 ? values : swap_last_axes(values)), bias,
                                 static_cast<float>(scores.scale));
    if (mask) {
      const Value kept = in_score_space(*mask, shape);
      if (!kept || !(is_masked_by(scores, *mask) || is_constant_penalty(bias, kept))) return {};
      const Value has_keys = ir::reduce(kept, Op::max, {3});
      if (!holds_everywhere(ir::equal(has_keys, 1))) result = result * swap_middle_axes(has_keys);
    }
    result = swap_middle_axes(result);
    return ir::reshape(side_ == 0 ? result : swap_last_axes(result), graph_[mix_].type.shape);
  }

  Rewriter& rewriter_;
  const ir::Graph& graph_;
  NodeId mix_;
  int side_;
  std::int64_t groups_, queries_, keys_;
};

}  // namespace

ir::Graph recognize_attention(const ir::Graph& graph) {
  Rewriter rewriter(graph);
  return rewriter.run([&](NodeId id) {
    const DType dtype = graph[id].type.dtype;
    if (!graph[id].is<ir::Dot>() || (dtype != DType::float32 && !is_half(dtype))) return Value{};
    const Value attention = Matcher(rewriter, id, 0).match();
    return attention ? attention : Matcher(rewriter, id, 1).match();
  });
}

}  // namespace tfkiln::passes
