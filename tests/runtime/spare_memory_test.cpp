#include "runtime/spare_memory.h"

#include <gtest/gtest.h>

#include <optional>

namespace tfkiln::runtime {
namespace {

TEST(SpareMemory, ReusesALargeBlockOnlyOnceItIsLetGo) {
  const ir::Type large{DType::float32, {9 << 20}};
  std::optional<SpareMemory> memory(std::in_place);
  Tensor first = memory->allocate(large);
  const void* const address = first.data();
  first.values<float>().back() = 7;
  EXPECT_NE(memory->allocate(large).data(), address);

  first = Tensor();
  const Tensor spare = memory->allocate(large), again = memory->allocate(large);
  EXPECT_EQ(again.data(), address);
  memory.reset();
  EXPECT_EQ(again.values<float>().back(), 7);
}

}  // namespace
}  // namespace tfkiln::runtime
