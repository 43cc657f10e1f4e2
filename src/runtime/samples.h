#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "runtime/profiles.h"

namespace tfkiln::runtime {

/// Distinct shapes that stand for a range, as plan::Range describes them.
struct Samples {
  std::vector<InputTypes> types;
  /// The model accepts the first `tuned`. The others are not tried, and it may reject a few.
  std::size_t tuned = 0;
};

/// Always the same for the same range and model. `accepts` tells which axes the model needs to be equal, and
/// which it takes only in steps.
Samples sample_range(const Profile& range, const std::function<bool(const InputTypes&)>& accepts);

}  // namespace tfkiln::runtime
