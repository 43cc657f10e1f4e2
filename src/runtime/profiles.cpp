#include "runtime/profiles.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "base/text.h"

namespace tfkiln::runtime {
namespace {

bool have_equal_ranks(std::span<const ir::Type> a, std::span<const ir::Type> b) {
  return std::ranges::equal(a, b, {}, &ir::Type::rank, &ir::Type::rank);
}

bool is_nowhere_larger(const ir::Type& a, const ir::Type& b) {
  return std::ranges::equal(a.shape, b.shape, std::less_equal());
}

/// One for each combination of ranks that the samples have.
std::vector<Profile> enclosing_ranges(std::span<const InputTypes> samples) {
  std::vector<Profile> ranges;
  for (const InputTypes& sample : samples) {
    auto range = std::ranges::find_if(
        ranges, [&](const Profile& other) { return have_equal_ranks(other.low, sample); });
    if (range == ranges.end()) range = ranges.insert(range, {sample, sample});
    for (std::size_t input = 0; input < sample.size(); ++input) {
      Shape &low = range->low[input].shape, &high = range->high[input].shape;
      std::ranges::transform(low, sample[input].shape, low.begin(), std::ranges::min);
      std::ranges::transform(high, sample[input].shape, high.begin(), std::ranges::max);
    }
  }
  return ranges;
}

}  // namespace

bool Profile::contains(std::span<const ir::Type> inputs) const {
  return std::ranges::equal(low, inputs, is_nowhere_larger) &&
         std::ranges::equal(inputs, high, is_nowhere_larger);
}

bool Profile::has_own_kernels(std::span<const ir::Type> inputs) const {
  return (favours_high || is_point()) &&
         std::ranges::equal(inputs, high, {}, &ir::Type::shape, &ir::Type::shape);
}

Profiles::Profiles(std::span<const tf::Port> feeds, const ShapePolicy& policy)
    : feeds_(feeds), policy_(policy) {
  if (policy.cached_plans == 0 || policy.cached_profiles == 0)
    fail<InputError>("cached_plans and cached_profiles must be 1 or more");
}

/// The batch is the first axis of the first input that leaves it open, and of each other that agrees.
Profile Profiles::with_smaller_batches(Profile profile) const {
  std::optional<std::int64_t> batch;
  for (std::size_t input = 0; input < feeds_.size(); ++input) {
    const tf::PartialShape& declared = feeds_[input].shape;
    const Shape& high = profile.high[input].shape;
    if (high.empty() || (declared && !declared->empty() && declared->front() >= 0)) continue;
    batch = batch.value_or(high.front());
    std::int64_t& least = profile.low[input].shape.front();
    if (high.front() == *batch) least = std::min<std::int64_t>(least, 1);
  }
  return profile;
}

std::vector<Profile> Profiles::of_samples(std::span<const InputTypes> samples) const {
  using enum ProfileStrategy;
  const ProfileStrategy strategy = policy_.implicit_batch ? implicit_batch_mode_compatible : policy_.strategy;
  std::vector<Profile> made;
  if (strategy == range || strategy == range_and_optimal) made = enclosing_ranges(samples);
  if (strategy == range) return made;
  for (const InputTypes& sample : samples) {
    made.push_back(strategy == implicit_batch_mode_compatible
                       ? with_smaller_batches({sample, sample, /*favours_high=*/true})
                       : Profile{sample, sample});
  }
  return made;
}

Profile Profiles::of_range(InputTypes low, InputTypes high) const {
  Profile profile{std::move(low), std::move(high)};
  if (!policy_.implicit_batch) return profile;
  profile.favours_high = true;
  return with_smaller_batches(std::move(profile));
}

bool Profiles::add(const Profile& profile) {
  const std::scoped_lock lock(mutex_);
  if (std::ranges::count(profiles_, profile) > 0) return false;
  profiles_.push_back(profile);
  return true;
}

void Profiles::remove(const Profile& profile) {
  const std::scoped_lock lock(mutex_);
  std::erase(profiles_, profile);
}

std::vector<Profile> Profiles::all() const {
  const std::scoped_lock lock(mutex_);
  return profiles_;
}

std::optional<plan::Fit> Profiles::fit(std::span<const ir::Type> inputs) const {
  const std::scoped_lock lock(mutex_);
  std::optional<plan::Fit> found;
  for (const Profile& profile : profiles_) {
    if (profile.has_own_kernels(inputs)) return plan::Fit::exact;
    if (profile.contains(inputs)) found = plan::Fit::ranged;
  }
  return found;
}

std::string Profiles::describe(const Profile& profile) const {
  std::vector<std::string> inputs;
  for (std::size_t input = 0; input < feeds_.size(); ++input) {
    const Shape& low = profile.low[input].shape;
    std::vector<std::string> extents(low.size());
    std::ranges::transform(low, profile.high[input].shape, extents.begin(), [](auto least, auto most) {
      return least == most ? text("{}", least) : text("{}..{}", least, most);
    });
    inputs.push_back(text("\"{}\" [{}]", feeds_[input].key, join(extents, ",")));
  }
  return join(inputs);
}

void Profiles::admit(std::span<const ir::Type> inputs) const {
  if (policy_.build_at_runtime || fit(inputs)) return;
  std::vector<std::string> known;
  for (const Profile& profile : all()) known.push_back(describe(profile));
  const InputTypes given(inputs.begin(), inputs.end());
  fail<InputError>(
      "the engine may not build at run time, and {} lies outside its profiles: {}", describe({given, given}),
      known.empty() ? "it has none, since it was built with no samples or shapes" : join(known, "; "));
}

std::optional<Profile> Profiles::adopt(const InputTypes& inputs, std::span<const InputTypes> planned) {
  const std::scoped_lock lock(mutex_);
  const auto holds_them = [&](const Profile& profile) { return profile.contains(inputs); };
  if (policy_.implicit_batch ? std::ranges::any_of(profiles_, holds_them) : !profiles_.empty())
    return std::nullopt;
  const auto staleness = [&](const Profile& profile) -> std::ptrdiff_t {
    const auto served = [&](const InputTypes& types) { return profile.contains(types); };
    return profile.from_call ? std::ranges::find_if(planned, served) - planned.begin() : -1;
  };
  std::optional<Profile> evicted;
  if (std::cmp_greater_equal(std::ranges::count(profiles_, true, &Profile::from_call),
                             policy_.cached_profiles)) {
    const auto stalest = std::ranges::max_element(profiles_, {}, staleness);
    evicted = std::move(*stalest);
    profiles_.erase(stalest);
  }
  profiles_.emplace_back(of_samples({&inputs, 1}).front()).from_call = true;
  ++adopted_;
  return evicted;
}

std::size_t Profiles::adopted() const {
  const std::scoped_lock lock(mutex_);
  return adopted_;
}

}  // namespace tfkiln::runtime
