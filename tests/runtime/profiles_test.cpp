#include <gmock/gmock.h>

#include <set>

#include "fixtures.h"
#include "runtime/samples.h"

namespace tfkiln::testing {
namespace {

using runtime::InputTypes;
using runtime::Runner;
using ::testing::Contains;
using ::testing::ElementsAre;

InputTypes types(const std::vector<Shape>& shapes) {
  InputTypes all;
  for (const Shape& shape : shapes) all.push_back({DType::float32, shape});
  return all;
}

class ProfilesTest : public ::testing::Test {
 protected:
  std::shared_ptr<tf::FrozenGraph> negating() { return f.model({f("Neg", {f.argument()})}); }

  static void call(const Runner& runner, const Shape& shape) {
    runner.run(std::vector{Tensor::zeros(DType::float32, shape)});
  }

  static void add_samples(const Runner& runner, const std::vector<Shape>& shapes) {
    std::vector<std::vector<Array>> samples;
    for (const Shape& shape : shapes) samples.push_back({{Tensor::zeros(DType::float32, shape)}});
    runner.add_profiles(samples);
  }

  std::shared_ptr<FakeGpu> gpu = std::make_shared<FakeGpu>();
  Sketch f;
};

TEST_F(ProfilesTest, OnlyShapesInsideARangeThatAreNoSamplesShareKernels) {
  const Runner runner(negating(), gpu, {.shapes = {.strategy = ProfileStrategy::range_and_optimal}});
  add_samples(runner, {{2, 3}, {6, 3}});
  EXPECT_EQ(gpu->covered.size(), 5);
  call(runner, {7, 3});
  EXPECT_EQ(gpu->ranged_compiles, 0);
  call(runner, {4, 3});
  EXPECT_EQ(gpu->ranged_compiles, 1);
  add_samples(runner, {{4, 3}});
  EXPECT_EQ(gpu->compiles, 5);
  EXPECT_EQ(gpu->ranged_compiles, 1);
}

TEST_F(ProfilesTest, AxesThatMustBeEqualMoveTogether) {
  const Runner runner(f.model({f("Mul", {f.argument(), f.argument()})}), gpu);
  runner.add_profile(types({{1, 8}, {1, 8}}), types({{64, 512}, {64, 512}}));
  EXPECT_EQ(gpu->tuned, 16);
  EXPECT_GE(std::set(gpu->covered.begin(), gpu->covered.end()).size(), 150);
  std::set<std::int64_t> residues;
  for (const std::vector<Shape>& shapes : gpu->covered) {
    EXPECT_EQ(shapes[0], shapes[1]);
    residues.insert(shapes[0][1] % 32);
  }
  EXPECT_EQ(residues.size(), 32);
  for (const Shape& corner : {Shape{1, 8}, Shape{1, 512}, Shape{64, 8}, Shape{64, 512}})
    EXPECT_THAT(std::span(gpu->covered).first(gpu->tuned), Contains(ElementsAre(corner, corner)));
}

TEST(Samples, KeepToTheStepsThatAModelTakes) {
  const auto accepts = [](const InputTypes& inputs) {
    return inputs[0].shape[0] % 16 == 0 && inputs[0].shape[1] % 16 == 0;
  };
  const runtime::Samples samples = runtime::sample_range({types({{32, 32}}), types({{512, 512}})}, accepts);
  EXPECT_GE(samples.tuned, 10);
  EXPECT_GE(samples.types.size(), 100);
  EXPECT_TRUE(std::ranges::all_of(samples.types, accepts));
  const auto is_square = [](const InputTypes& inputs) { return inputs[0].shape[0] == inputs[0].shape[1]; };
  EXPECT_GE(std::ranges::count_if(samples.types, is_square), 10);
  EXPECT_FALSE(std::ranges::all_of(samples.types, is_square));
}

TEST_F(ProfilesTest, ARangeThatTheModelRejectsLeavesNothingBehind) {
  const Runner runner(f.model({f("Mul", {f.argument(), f.constant(floats({1, 2}))})}), gpu);
  EXPECT_THROW(runner.add_profile(types({{2}}), types({{3}})), InputError);
  EXPECT_THROW(call(runner, {5}), InputError);
  EXPECT_TRUE(runner.profiles().all().empty());
  EXPECT_TRUE(runner.plans().empty());
}

TEST_F(ProfilesTest, ImplicitBatchesEvictTheProfileThatWasUsedLongestAgo) {
  const Runner runner(negating(), gpu, {.shapes = {.implicit_batch = true, .cached_profiles = 2}});
  for (const Shape& shape : {Shape{4, 1}, Shape{4, 2}, Shape{3, 1}, Shape{4, 3}}) call(runner, shape);
  EXPECT_EQ(runner.profiles().adopted(), 3);
  EXPECT_TRUE(runner.profiles().fit(types({{1, 1}})));
  EXPECT_FALSE(runner.profiles().fit(types({{4, 2}})));
  EXPECT_EQ(runner.plans().size(), 3);
  EXPECT_TRUE(gpu->covered.empty());
}

}  // namespace
}  // namespace tfkiln::testing
