// CTCBeamSearchDecoder.

#include <cmath>
#include <deque>
#include <limits>
#include <map>

#include "ir/evaluate.h"
#include "lower/host/common.h"
#include "tfkiln/cancel.h"

namespace tfkiln::lower {
namespace {

constexpr double never = -std::numeric_limits<double>::infinity();

double log_sum(double a, double b) {
  return a == never || b == never ? std::max(a, b) : std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

/// The log probability of a prefix, by whether the last step was a blank.
struct Score {
  double total = never, blank = never, label = never;
};

struct Prefix {
  const Prefix* parent = nullptr;
  std::int64_t label = -1;
  /// As of the step before, and of this one. A prefix outside the beam has no score `now`.
  Score before, now;
  std::map<std::int64_t, Prefix*> children;

  /// The ways in which one more step of `next` makes the prefix longer: a repeat needs a blank between.
  double leading_to(std::int64_t next) const { return next == label ? before.blank : before.total; }
};

/// The likeliest prefixes of one sequence. The last class is the blank.
class Beam {
 public:
  explicit Beam(std::int64_t width) : width_(width), beam_{&prefixes_.emplace_back()} {
    beam_[0]->now = {.total = 0, .blank = 0};
  }

  void advance(std::span<const double> log_probabilities) {
    const std::vector<Prefix*> previous = best_first();
    for (Prefix* prefix : previous) prefix->before = prefix->now;
    for (Prefix* prefix : previous) stay(*prefix, log_probabilities);
    std::ranges::make_heap(beam_, is_likelier);
    for (Prefix* prefix : previous) {
      if (!would_enter(prefix->before.total)) continue;
      for (std::int64_t label = 0; label + 1 < std::ssize(log_probabilities); ++label)
        extend(*prefix, label, prefix->leading_to(label) + log_probabilities[label]);
    }
  }

  std::vector<Prefix*> best_first() const {
    std::vector<Prefix*> sorted = beam_;
    std::ranges::stable_sort(sorted, is_likelier);
    return sorted;
  }

 private:
  /// NaN is the least likely, which keeps this an order.
  static bool is_likelier(const Prefix* a, const Prefix* b) {
    return !std::isnan(a->now.total) && !(a->now.total <= b->now.total);
  }

  static void stay(Prefix& prefix, std::span<const double> log_probabilities) {
    Score& now = prefix.now;
    if (prefix.parent != nullptr) {
      if (prefix.parent->now.total != never)
        now.label = log_sum(now.label, prefix.parent->leading_to(prefix.label));
      now.label += log_probabilities[prefix.label];
    }
    now.blank = prefix.before.total + log_probabilities.back();
    now.total = log_sum(now.blank, now.label);
  }

  bool is_full() const { return std::ssize(beam_) == width_; }
  bool would_enter(double total) const {
    return total > never && (!is_full() || total > beam_[0]->now.total);
  }

  void extend(Prefix& parent, std::int64_t label, double score) {
    const auto found = parent.children.find(label);
    Prefix* child = found != parent.children.end() ? found->second : nullptr;
    if (child != nullptr && child->now.total != never) return;
    if (!would_enter(score)) {
      // As in TensorFlow, a prefix that has just lost its place is not extended after this.
      if (child != nullptr) child->before = {};
      return;
    }
    if (child == nullptr) child = parent.children[label] = &prefixes_.emplace_back(&parent, label);
    child->now = {.total = score, .label = score};
    if (is_full()) {
      std::ranges::pop_heap(beam_, is_likelier);
      beam_.back()->now = {};
      beam_.pop_back();
    }
    beam_.push_back(child);
    std::ranges::push_heap(beam_, is_likelier);
  }

  std::int64_t width_;
  std::deque<Prefix> prefixes_;
  /// During a step, a heap with the least likely first.
  std::vector<Prefix*> beam_;
};

Integers labels_of(const Prefix* prefix, bool merges_repeats) {
  Integers labels;
  for (; prefix->parent != nullptr; prefix = prefix->parent) labels.push_back(prefix->label);
  std::ranges::reverse(labels);
  if (merges_repeats) labels.erase(std::ranges::unique(labels).begin(), labels.end());
  return labels;
}

struct Search {
  std::int64_t width, top_paths;
  bool merges_repeats;
  DType dtype;

  /// Takes float64 log probabilities, [steps, batch, classes], and the length of each sequence.
  Results operator()(Arguments arguments) const {
    const Shape& shape = arguments[0].shape();
    const Tensor scores(DType::float64, {shape[1], top_paths});
    std::vector<Ragged> paths(top_paths);
    std::vector<Integers> labels(top_paths);
    for (std::int64_t row = 0; const std::int64_t length : integers_of(arguments[1])) {
      require(length <= shape[0], "a sequence length is {}, but there are {} steps", length, shape[0]);
      Beam beam(width);
      for (std::int64_t step = 0; step < length; ++step) {
        check_cancelled();
        beam.advance(arguments[0].values<double>().subspan((step * shape[1] + row) * shape[2], shape[2]));
      }
      const std::vector<Prefix*> best = beam.best_first();
      require(std::ssize(best) >= top_paths, "a sequence has {} paths, fewer than top_paths", best.size());
      for (std::int64_t path = 0; path < top_paths; ++path) {
        std::ranges::copy(labels_of(best[path], merges_repeats), std::back_inserter(labels[path]));
        paths[path].splits.push_back(std::ssize(labels[path]));
        scores.values<double>()[row * top_paths + path] = best[path]->now.total;
      }
      ++row;
    }
    Results results(3 * top_paths);
    for (std::int64_t path = 0; path < top_paths; ++path) {
      paths[path].values = integer_vector(labels[path]);
      for (std::int64_t part = 0; Tensor& tensor : paths[path].sparse())
        results[part++ * top_paths + path] = std::move(tensor);
    }
    results.push_back(ir::cast(scores, dtype));
    return results;
  }
};

void beam_search(Context& c) {
  constexpr std::int64_t most_paths = 1 << 16;
  const Search search{c.integer("beam_width"), c.integer("top_paths"), c.flag("merge_repeated"),
                      c[0].dtype()};
  require(search.top_paths >= 1 && search.top_paths <= std::min(search.width, most_paths),
          "top_paths is {}, with a beam width of {}", search.top_paths, search.width);
  const Value logits = cast(c.ranked(0, 3), DType::float64);
  if (logits.extent(2) == 0) c.reject(0, "has no classes");
  if (c.ranked(1, 1).size() != logits.extent(1)) c.reject(1, "must hold one length for each sequence");
  const Value shifted = logits - reduce(logits, ScalarOp::max, {2});
  for (Term& part : c.stage().host(search, {shifted - log(sum(exp(shifted), {2})), c[1]}, Effect::pure))
    c.give(std::move(part));
}

constexpr auto ops = std::to_array<Op>({
    {"CTCBeamSearchDecoder", "inputs, sequence_length", dtypes::floats, beam_search, "merge_repeated=true",
     Mode::host},
});

}  // namespace

Family beam_search_ops() { return ops; }

}  // namespace tfkiln::lower
