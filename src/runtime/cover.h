#pragma once

#include "lower/walk.h"
#include "runtime/executables.h"
#include "runtime/profiles.h"

namespace tfkiln::runtime {

/// Has the backend make kernels for the model's first stage over the whole range. `walk` has the types of
/// the variables alone as its inputs.
void cover(const Profile& range, lower::Model& model, const lower::Walk& walk,
           const Executables& executables);

}  // namespace tfkiln::runtime
