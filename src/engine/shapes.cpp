// The part of Engine that deals with profiles.

#include <algorithm>
#include <array>
#include <cctype>

#include "base/text.h"
#include "engine/state.h"

namespace tfkiln {
namespace {

constexpr auto strategy_names =
    std::to_array<std::string_view>({"Optimal", "Range", "Range+Optimal", "ImplicitBatchModeCompatible"});

}  // namespace

std::string_view to_string(ProfileStrategy strategy) {
  return strategy_names.at(static_cast<std::size_t>(strategy));
}

ProfileStrategy parse_profile_strategy(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  const auto* found = std::ranges::find_if(strategy_names, [&](std::string_view known) {
    return std::ranges::equal(known, name, {}, lower, lower);
  });
  if (found == strategy_names.end())
    fail<InputError>("the profile strategy \"{}\" is not one of {}", name, join(strategy_names));
  return static_cast<ProfileStrategy>(found - strategy_names.begin());
}

void Engine::add_profiles(std::span<const Tensors> samples) const {
  std::vector<std::vector<Array>> bound;
  for (const Tensors& sample : samples) bound.push_back(state_->bind(sample));
  state_->runner.add_profiles(bound);
}

void Engine::prepare(const Tensors& sample) const { add_profiles({&sample, 1}); }

void Engine::prepare(const Shapes& shapes) const {
  state_->runner.add_profile(state_->inputs.types_at(shapes, &Extent::low),
                             state_->inputs.types_at(shapes, &Extent::high));
}

void Engine::prepare() const {
  if (std::ranges::all_of(inputs(), &TensorSpec::is_exact)) return prepare(Shapes());
  state_->runner.check({});
}

std::vector<std::vector<TensorSpec>> Engine::planned_inputs() const {
  std::vector<std::vector<TensorSpec>> planned;
  for (const engine::InputTypes& types : state_->plans()) planned.push_back(state_->inputs.with_types(types));
  return planned;
}

std::vector<Shapes> Engine::profiles() const {
  std::vector<Shapes> all;
  for (const runtime::Profile& profile : state_->runner.profiles().all())
    all.push_back(state_->inputs.shapes_of(profile));
  return all;
}

bool Engine::in_profile(const Arrays& inputs) const {
  engine::InputTypes types;
  for (const Array* input : state_->inputs.arrange(inputs)) {
    if (input == nullptr) return false;
    types.push_back({input->tensor.dtype(), input->tensor.shape()});
  }
  return state_->runner.profiles().fit(types).has_value();
}

Counters Engine::counters() const {
  return {.plans_built = state_->runner.plans_built(),
          .kernels_compiled = state_->backend->kernels_compiled(),
          .profiles_added = state_->runner.profiles().adopted()};
}

}  // namespace tfkiln
