#include "quantize/guard.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "ir/evaluate.h"
#include "quantize/deviation.h"

namespace tfkiln::quantize {
namespace {

/// Each suspect costs a run, so a deeper model's layers are tried several at a time.
constexpr std::int64_t most_suspects = 64;

bool is_finite(const Tensor& tensor) {
  if (!is_float(tensor.dtype())) return true;
  const auto [low, high] = extremes_of(ir::cast(tensor, DType::float32));
  return std::isfinite(low) && std::isfinite(high);
}

}  // namespace

double default_budget(Precision precision) {
  // In 8 bits, inputs that calibration has not seen get a share of the tolerance of 0.1.
  return is_eight_bit(precision) ? 0.08 : precision == Precision::bf16 ? 0.03 : 0.01;
}

Guard::Guard(std::shared_ptr<const tf::FrozenGraph> graph, std::shared_ptr<plan::Backend> host,
             std::vector<Sample> samples, std::size_t given, Progress progress)
    : rows_(*graph),
      samples_(std::move(samples)),
      given_(given),
      progress_(std::move(progress)),
      workbench_(std::move(graph), std::move(host), samples_.size() + 1) {
  survey_.watch(workbench_);
  wanted_ = run_all();
}

std::vector<Guard::Outputs> Guard::run_all() {
  std::vector<Outputs> all;
  all.reserve(samples_.size());
  for (const Sample& sample : samples_) all.push_back(workbench_.run(sample));
  return all;
}

double Guard::compare(std::span<const Outputs> found, std::span<const Outputs> wanted) const {
  double worst = 0;
  for (std::size_t output = 0; output < wanted[0].size(); ++output) {
    if (!is_random_.empty() && is_random_[output]) continue;
    Deviation of_given, of_rest;
    for (std::size_t i = 0; i < found.size(); ++i)
      (i < given_ ? of_given : of_rest).add(found[i][output], wanted[i][output]);
    worst = std::max({worst, of_given.error(), of_rest.error()});
  }
  return worst;
}

double Guard::measure(const Recipe& recipe, Work& narrow) {
  narrow.clear();
  simulate(workbench_, recipe, narrow);
  return compare(run_all(), wanted_);
}

void Guard::ignore_random_outputs() {
  if (!is_random_.empty()) return;
  workbench_.set_up({});
  const Outputs once = workbench_.run(samples_[0]), again = workbench_.run(samples_[0]);
  for (std::size_t output = 0; output < once.size(); ++output) {
    Deviation deviation;
    deviation.add(again[output], once[output]);
    is_random_.push_back(deviation.error() > 0);
  }
}

std::vector<Guard::Suspect> Guard::rank(const Recipe& recipe, Lift lift, const Work& narrow) {
  std::vector<Suspect> suspects;
  const std::int64_t size = ceil_div(std::ssize(narrow), most_suspects);
  Recipe none = recipe;
  double all_work = 0;
  for (const auto& [name, multiply_adds] : narrow) {
    if (suspects.empty() || std::ssize(suspects.back().layers) == size) suspects.emplace_back();
    suspects.back().layers.push_back(name);
    suspects.back().multiply_adds += multiply_adds;
    all_work += multiply_adds;
    none.lifted[name] = lift;
  }

  Sample sample = rows_.first(samples_[0], ceil_div(rows_.wanted(), 4));
  Outputs wanted;
  workbench_.set_up({});
  try {
    wanted = workbench_.run(sample);
  } catch (const Error&) {  // The model takes no smaller batch.
    sample = samples_[0];
    wanted = wanted_[0];
  }
  for (Suspect& suspect : suspects) {
    Recipe alone = none;
    for (const std::string& name : suspect.layers) alone.lifted.erase(name);
    Work unused;
    simulate(workbench_, alone, unused);
    const Outputs found = workbench_.run(sample);
    constexpr double least = 1e-12, greatest = 1e3;
    suspect.squared_error = std::pow(std::clamp(compare({&found, 1}, {&wanted, 1}), least, greatest), 2);
    if (progress_) progress_("finding sensitive layers", &suspect - suspects.data() + 1, suspects.size());
  }
  // Besides its arithmetic, lifting a layer costs the conversions around it.
  const double overhead = all_work / static_cast<double>(4 * suspects.size());
  std::ranges::stable_sort(suspects, std::greater(), [&](const Suspect& suspect) {
    return suspect.squared_error / (suspect.multiply_adds + overhead);
  });
  return suspects;
}

std::pair<double, double> Guard::search(Recipe& recipe, Lift lift, double budget) {
  Work narrow;
  double first_error = measure(recipe, narrow);
  if (first_error > budget && is_random_.empty()) {
    ignore_random_outputs();
    if (std::ranges::count(is_random_, true) > 0) first_error = measure(recipe, narrow);
  }
  if (first_error <= budget || narrow.empty()) return {first_error, first_error};

  const std::vector<Suspect> suspects = rank(recipe, lift, narrow);
  // From each suspect on, the squared errors, which add up as those of independent sources do.
  std::vector<double> remaining(suspects.size() + 1);
  for (std::size_t i = suspects.size(); i-- > 0;) remaining[i] = remaining[i + 1] + suspects[i].squared_error;
  double error = first_error;
  for (std::size_t next = 0, round = 0; error > budget && next < suspects.size(); ++round) {
    // One round at most halves the error, since a few layers often cause far more than their share of it.
    const double goal = remaining[next] * std::pow(std::max(budget / error, 0.5), 2);
    const std::size_t least = next + 1 + round / 4;
    for (; next < suspects.size() && (next < least || remaining[next] > goal); ++next) {
      for (const std::string& name : suspects[next].layers) recipe.lifted[name] = lift;
    }
    error = measure(recipe, narrow);
  }
  return {first_error, error};
}

void Guard::enforce(Recipe& recipe, double budget, double share) {
  const double allowed = share * budget;
  const bool has_halves_too = is_eight_bit(recipe.precision);
  auto [before, after] = search(recipe, has_halves_too ? Lift::sensitive : Lift::very_sensitive, allowed);
  if (has_halves_too) {
    // What runs in FP16 gets the rest of the budget. A quarter of it adds only 3% to an independent error.
    Recipe halves{.precision = Precision::fp16};
    for (const std::string& name : recipe.fp32_layers()) halves.lifted[name] = recipe.lifted[name];
    const double rest = std::sqrt(std::max(allowed * allowed - after * after, allowed * allowed / 16));
    const auto [halves_before, halves_after] = search(halves, Lift::very_sensitive, rest);
    for (const auto& [name, lift] : halves.lifted) recipe.lifted[name] = lift;
    before = std::max(before, halves_before);
    after = std::max(after, halves_after);
  }
  recipe.guard = {budget, recipe.guard ? recipe.guard->unguarded_error : before, after};
  workbench_.set_up({});
}

void Guard::lift_all(Recipe& recipe) {
  Work layers;
  measure({}, layers);
  workbench_.set_up({});
  for (const auto& [name, multiply_adds] : layers) {
    Lift& lift = recipe.lifted.try_emplace(name, Lift::very_sensitive).first->second;
    if (lift == Lift::sensitive) lift = Lift::very_sensitive;
  }
}

double Guard::error_of_batches(std::span<const Outputs> outputs) const {
  std::vector<Outputs> cut(outputs.begin(), outputs.end());
  for (std::size_t i = 0; i < cut.size(); ++i) {
    for (std::size_t output = 0; output < cut[i].size(); ++output) {
      Tensor& found = cut[i][output];
      const Tensor& wanted = wanted_[i][output];
      if (!is_finite(found) && is_finite(wanted)) return std::numeric_limits<double>::infinity();
      if (!found.shape().empty() && !wanted.shape().empty() && found.shape()[0] > wanted.shape()[0])
        found = first_rows(found, wanted.shape()[0]);
    }
  }
  return compare(cut, wanted_);
}

double Guard::error_on(const DeviceRun& run) {
  ignore_random_outputs();
  std::vector<Outputs> found;
  found.reserve(given_);
  for (const Sample& sample : std::span(samples_).first(given_)) found.push_back(run(sample));
  return compare(found, wanted_);
}

}  // namespace tfkiln::quantize
