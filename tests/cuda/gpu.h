#pragma once

#include <gtest/gtest.h>

#include <optional>

#include "cuda/driver/device.h"

namespace tfkiln::testing {

/// Skips its tests where no GPU works.
class GpuTest : public ::testing::Test {
 protected:
  void SetUp() override {
    try {
      device.emplace(0);
    } catch (const DeviceError& error) {
      GTEST_SKIP() << error.what();
    }
    active_.emplace(*device);
  }

  std::optional<cuda::Device> device;

 private:
  std::optional<cuda::ActiveDevice> active_;
};

}  // namespace tfkiln::testing
