#pragma once

#include <memory>

#include "cuda/faults.h"
#include "cuda/schedule.h"
#include "cuda/weight_store.h"
#include "plan/backend.h"

namespace tfkiln::cuda {

std::unique_ptr<plan::Executable> make_executable(const Device& device, Schedule schedule, WeightStore& store,
                                                  std::shared_ptr<StreamFaults> stream_faults);

}  // namespace tfkiln::cuda
