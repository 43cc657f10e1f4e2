#pragma once

#include <cstddef>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "plan/backend.h"
#include "tf/graph.h"
#include "tfkiln/engine.h"

// The input shapes that a model is built for. Every shape is still planned exactly: a profile decides whether
// it may be, and whether its kernels are its own or the range's.

namespace tfkiln::runtime {

/// The types of all inputs, in the order of FrozenGraph::feeds.
using InputTypes = std::vector<ir::Type>;

/// All the shapes from `low` to `high`, axis by axis. The dtypes are only those to plan ahead for.
struct Profile {
  InputTypes low, high;
  /// Whether `high` has kernels of its own, as the sample that it came from.
  bool favours_high = false;
  /// A profile that a call has added gets its kernels as calls need them, and may be evicted.
  bool from_call = false;

  bool is_point() const { return low == high; }
  bool contains(std::span<const ir::Type> inputs) const;
  bool has_own_kernels(std::span<const ir::Type> inputs) const;
  bool operator==(const Profile&) const = default;
};

/// See BuildOptions.
struct ShapePolicy {
  ProfileStrategy strategy = ProfileStrategy::optimal;
  bool implicit_batch = false;
  bool build_at_runtime = true;
  std::size_t cached_plans = 32, cached_profiles = 32;
};

/// A model's profiles. Thread-safe.
class Profiles {
 public:
  /// `feeds` must outlive this.
  Profiles(std::span<const tf::Port> feeds, const ShapePolicy& policy);

  /// What the policy makes of samples, or of a range that is given outright. Adds nothing.
  std::vector<Profile> of_samples(std::span<const InputTypes> samples) const;
  Profile of_range(InputTypes low, InputTypes high) const;

  /// False if it is there already.
  bool add(const Profile& profile);
  void remove(const Profile& profile);
  std::vector<Profile> all() const;

  /// Nothing for inputs outside every profile.
  std::optional<plan::Fit> fit(std::span<const ir::Type> inputs) const;
  /// Throws an InputError for inputs that may not be planned for.
  void admit(std::span<const ir::Type> inputs) const;
  /// Adds the profile that a call's inputs stand for, if the policy has them make one. `planned` are the
  /// inputs that have plans, most recently used first. Gives the profile that had to make room.
  std::optional<Profile> adopt(const InputTypes& inputs, std::span<const InputTypes> planned);
  std::size_t adopted() const;

 private:
  Profile with_smaller_batches(Profile profile) const;
  std::string describe(const Profile& profile) const;

  std::span<const tf::Port> feeds_;
  ShapePolicy policy_;
  mutable std::mutex mutex_;
  std::vector<Profile> profiles_;
  std::size_t adopted_ = 0;
};

}  // namespace tfkiln::runtime
