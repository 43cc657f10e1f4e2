#pragma once

#include <memory>

#include "cuda/faults.h"
#include "cuda/lanes.h"
#include "cuda/schedule.h"
#include "cuda/weight_store.h"
#include "plan/backend.h"

namespace tfkiln::cuda {

/// What the executables of one backend share.
struct Commons {
  explicit Commons(const Device& gpu) : device(gpu), lanes(gpu) {}

  const Device device;
  WeightStore weights;
  StreamFaults stream_faults;
  Lanes lanes;
};

std::unique_ptr<plan::Executable> make_executable(std::shared_ptr<Commons> commons, Schedule schedule);

}  // namespace tfkiln::cuda
