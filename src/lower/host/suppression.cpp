// Non-maximum suppression.

#include <cmath>
#include <limits>
#include <queue>

#include "ir/evaluate.h"
#include "lower/host/common.h"

namespace tfkiln::lower {
namespace {

/// The intersection over the union of two boxes, each given by any two opposite corners: y, x, y, x.
float overlap_of(const float* a, const float* b) {
  float area_a = 1, area_b = 1, common = 1;
  for (const int axis : {0, 1}) {
    const auto [low_a, high_a] = std::minmax(a[axis], a[axis + 2]);
    const auto [low_b, high_b] = std::minmax(b[axis], b[axis + 2]);
    area_a *= high_a - low_a;
    area_b *= high_b - low_b;
    common *= std::max(std::min(high_a, high_b) - std::max(low_a, low_b), 0.0F);
  }
  return area_a <= 0 || area_b <= 0 ? 0 : common / (area_a + area_b - common);
}

struct Rules {
  std::int64_t most = 0;
  float overlap_threshold = 0;
  float score_threshold = std::numeric_limits<float>::lowest();
  /// If positive, an overlap lowers a box's score by a Gaussian of this width, and removes no box.
  float sigma = 0;
};

struct Candidate {
  std::int64_t box = 0;
  float score = 0;
  /// How many of the chosen boxes have already had their effect on the score.
  std::size_t compared = 0;

  bool operator<(const Candidate& other) const {
    return score == other.score ? box > other.box : score < other.score;
  }
};

using Overlap = std::function<float(std::int64_t, std::int64_t)>;

/// Lowers the candidate's score for the boxes chosen since it was last seen. Returns whether it stays.
bool survives(Candidate& candidate, std::span<const Candidate> chosen, const Overlap& overlap,
              const Rules& rules) {
  for (std::size_t i = chosen.size(); i > candidate.compared; --i) {
    const float shared = overlap(candidate.box, chosen[i - 1].box);
    if (rules.sigma > 0) candidate.score *= std::exp(-0.5F / rules.sigma * shared * shared);
    if (rules.sigma > 0 ? !(candidate.score > rules.score_threshold) : shared > rules.overlap_threshold)
      return false;
  }
  candidate.compared = chosen.size();
  return true;
}

/// The chosen boxes, best first.
std::vector<Candidate> suppress(std::span<const float> scores, const Overlap& overlap, const Rules& rules) {
  require(rules.most >= 0, "the greatest number of boxes, {}, is negative", rules.most);
  std::vector<Candidate> passing;
  for (std::int64_t box = 0; box < std::ssize(scores); ++box) {
    if (scores[box] > rules.score_threshold) passing.push_back({box, scores[box]});
  }
  std::priority_queue<Candidate> queue({}, std::move(passing));
  std::vector<Candidate> chosen;
  while (!queue.empty() && std::ssize(chosen) < rules.most) {
    Candidate next = queue.top();
    queue.pop();
    const float before = next.score;
    if (!survives(next, chosen, overlap, rules)) continue;
    next.score == before ? chosen.push_back(next) : queue.push(next);
  }
  return chosen;
}

float checked_threshold(float threshold) {
  require(threshold >= 0 && threshold <= 1, "iou_threshold is {}, expected a number in [0, 1]", threshold);
  return threshold;
}

/// Takes the operands that the versions share, as far as each has them.
std::vector<Candidate> suppress_boxes(Arguments arguments, float default_threshold) {
  const std::vector<float> boxes = floats_of(arguments[0]);
  const std::vector<float> scores = floats_of(ranked(arguments[1], 1, "scores"));
  require(arguments[0].shape() == Shape{std::ssize(scores), 4},
          "the boxes have the shape {}, expected [{},4]", to_string(arguments[0].shape()), scores.size());
  Rules rules{.most = integer_of(arguments[2])};
  rules.overlap_threshold =
      checked_threshold(arguments.size() > 3 ? float_of(arguments[3]) : default_threshold);
  if (arguments.size() > 4) rules.score_threshold = float_of(arguments[4]);
  if (arguments.size() > 5) rules.sigma = float_of(arguments[5]);
  require(rules.sigma >= 0, "soft_nms_sigma is {}, expected 0 or more", rules.sigma);
  return suppress(
      scores, [&](std::int64_t a, std::int64_t b) { return overlap_of(&boxes[4 * a], &boxes[4 * b]); },
      rules);
}

/// The boxes and the scores of `chosen`, followed by zeros up to `size`.
Results listed(std::span<const Candidate> chosen, std::int64_t size) {
  Results lists{Tensor::zeros(DType::int32, {size}), Tensor::zeros(DType::float32, {size})};
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    lists[0].values<std::int32_t>()[i] = static_cast<std::int32_t>(chosen[i].box);
    lists[1].values<float>()[i] = chosen[i].score;
  }
  return lists;
}

template <int Version>
void non_max_suppression(Context& c) {
  const float threshold = Version == 1 ? c.number("iou_threshold") : 0;
  const bool pads = Version >= 4 && c.flag("pad_to_max_output_size");
  c.give_host([=](Arguments arguments) {
    const std::vector<Candidate> chosen = suppress_boxes(arguments, threshold);
    const Results lists = listed(chosen, pads ? integer_of(arguments[2]) : std::ssize(chosen));
    Results results{lists[0]};
    if (Version == 5) results.push_back(ir::cast(lists[1], arguments[1].dtype()));
    if (Version >= 4) results.push_back(integer_tensor({std::ssize(chosen)}, {}, DType::int32));
    return results;
  });
}

Results suppress_with_overlaps(Arguments arguments) {
  const std::vector<float> overlaps = floats_of(arguments[0]);
  const std::vector<float> scores = floats_of(ranked(arguments[1], 1, "scores"));
  const std::int64_t count = std::ssize(scores);
  require(arguments[0].shape() == Shape{count, count}, "the overlaps have the shape {0}, expected [{1},{1}]",
          to_string(arguments[0].shape()), count);
  const std::vector<Candidate> chosen =
      suppress(scores, [&](std::int64_t a, std::int64_t b) { return overlaps[a * count + b]; },
               {integer_of(arguments[2]), float_of(arguments[3]), float_of(arguments[4])});
  return {listed(chosen, std::ssize(chosen))[0]};
}

struct Detection {
  const float* box;
  float score, label;
};

/// One image's detections of every class, best first. Its boxes are [count, 1 or classes, 4].
std::vector<Detection> detect(std::span<const float> boxes, std::span<const float> scores,
                              std::int64_t classes, const Rules& rules) {
  if (scores.empty()) return {};
  const std::int64_t count = std::ssize(scores) / classes;
  const std::int64_t kinds = std::ssize(boxes) / count / 4;
  std::vector<Detection> detections;
  std::vector<float> own_scores(count);
  for (std::int64_t label = 0; label < classes; ++label) {
    for (std::int64_t i = 0; i < count; ++i) own_scores[i] = scores[i * classes + label];
    const auto box = [&](std::int64_t i) { return &boxes[4 * (i * kinds + label % kinds)]; };
    const auto overlap = [&](std::int64_t a, std::int64_t b) { return overlap_of(box(a), box(b)); };
    for (const Candidate& chosen : suppress(own_scores, overlap, rules)) {
      detections.push_back({box(chosen.box), chosen.score, static_cast<float>(label)});
    }
  }
  std::ranges::stable_sort(detections, std::greater{}, &Detection::score);
  return detections;
}

Results suppress_each_class(Arguments arguments, bool pads_per_class, bool clips) {
  const Shape shape = ranked(arguments[1], 3, "scores").shape();
  const std::int64_t batch = shape[0], count = shape[1], classes = shape[2];
  const std::int64_t kinds = ranked(arguments[0], 4, "boxes").shape()[2] == 1 ? 1 : classes;
  require(arguments[0].shape() == Shape{batch, count, kinds, 4}, "the boxes have the shape {}, expected {}",
          to_string(arguments[0].shape()), to_string(Shape{batch, count, kinds, 4}));
  const Rules rules{integer_of(arguments[2]), checked_threshold(float_of(arguments[4])),
                    float_of(arguments[5])};
  std::int64_t size = integer_of(arguments[3]);
  require(rules.most > 0 && size > 0, "the greatest numbers of boxes must be positive");
  if (pads_per_class) size = std::min(size, rules.most * classes);

  const std::vector<float> boxes = floats_of(arguments[0]), scores = floats_of(arguments[1]);
  Results results{Tensor::zeros(DType::float32, {batch, size, 4}),
                  Tensor::zeros(DType::float32, {batch, size}), Tensor::zeros(DType::float32, {batch, size}),
                  Tensor(DType::int32, {batch})};
  for (std::int64_t image = 0; image < batch; ++image) {
    const std::vector<Detection> found =
        detect(std::span(boxes).subspan(image * count * kinds * 4, count * kinds * 4),
               std::span(scores).subspan(image * count * classes, count * classes), classes, rules);
    const std::int64_t kept = std::min(size, std::ssize(found));
    for (std::int64_t i = 0, at = image * size; i < kept; ++i, ++at) {
      std::transform(found[i].box, found[i].box + 4, &results[0].values<float>()[4 * at],
                     [&](float edge) { return clips ? std::clamp(edge, 0.0F, 1.0F) : edge; });
      results[1].values<float>()[at] = found[i].score;
      results[2].values<float>()[at] = found[i].label;
    }
    results[3].values<std::int32_t>()[image] = static_cast<std::int32_t>(kept);
  }
  return results;
}

void combined_non_max_suppression(Context& c) {
  c.give_host([pads = c.flag("pad_per_class"), clips = c.flag("clip_boxes")](Arguments arguments) {
    return suppress_each_class(arguments, pads, clips);
  });
}

constexpr DTypes box_types{DType::float16, DType::float32};

constexpr auto ops = std::to_array<Op>({
    {"CombinedNonMaxSuppression",
     "boxes, scores, max_output_size_per_class, max_total_size, iou_threshold, score_threshold", box_types,
     combined_non_max_suppression, "pad_per_class=false clip_boxes=true", Mode::host,
     "Equal scores come in the order of class, then box; TensorFlow leaves that order open."},
    {"NonMaxSuppression", "boxes, scores, max_output_size", box_types, non_max_suppression<1>,
     "iou_threshold=0.5", Mode::host},
    {"NonMaxSuppressionV2", "boxes, scores, max_output_size, iou_threshold", box_types,
     non_max_suppression<2>, "", Mode::host},
    {"NonMaxSuppressionV3", "boxes, scores, max_output_size, iou_threshold, score_threshold", box_types,
     non_max_suppression<3>, "", Mode::host},
    {"NonMaxSuppressionV4", "boxes, scores, max_output_size, iou_threshold, score_threshold", box_types,
     non_max_suppression<4>, "pad_to_max_output_size=false", Mode::host},
    {"NonMaxSuppressionV5", "boxes, scores, max_output_size, iou_threshold, score_threshold, soft_nms_sigma",
     box_types, non_max_suppression<5>, "pad_to_max_output_size=false", Mode::host},
    {"NonMaxSuppressionWithOverlaps", "overlaps, scores, max_output_size, overlap_threshold, score_threshold",
     box_types, on_host<suppress_with_overlaps>, "", Mode::host},
});

}  // namespace

Family suppression_ops() { return ops; }

}  // namespace tfkiln::lower
