#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <numeric>

#include "ir/builder.h"

namespace tfkiln::ir {
namespace {

const Type large{DType::float32, {100, 100}};

Tensor counting_from(float first) {
  Tensor tensor(large.dtype, large.shape);
  std::iota(tensor.values<float>().begin(), tensor.values<float>().end(), first);
  return tensor;
}

/// The source, negated, by a recipe that counts its runs.
Constant negated(const Constant& source, int& runs) {
  return Constant::derive(large, "negate", {source}, [&runs](std::span<const Tensor> sources) {
    ++runs;
    Tensor result = Tensor::copy_of(large.dtype, large.shape, sources[0].data());
    for (float& value : result.values<float>()) value = -value;
    return result;
  });
}

template <class Fold>
Constant folded(const Tensor& weights, const Fold& fold) {
  Builder builder;
  return *fold(builder.constant(weights)).node().template as<Constant>();
}

TEST(Constant, IsComputedOnlyOnDemandAndOnceForAllWhoKeepIt) {
  const Tensor weights = counting_from(1);
  int runs = 0;
  const Constant first = negated(Constant(weights), runs), second = negated(Constant(weights), runs);
  EXPECT_EQ(first.fingerprint(), second.reshaped({10000}).fingerprint());
  EXPECT_EQ(runs, 0);
  EXPECT_EQ(first.value().values<float>()[2], -3);
  EXPECT_EQ(second.reshaped({10000}).value().data(), first.value().data());
  EXPECT_EQ(runs, 1);
}

TEST(Constant, RemembersItsLargestMagnitude) {
  const Tensor weights = counting_from(2);
  weights.values<float>()[7] = std::numeric_limits<float>::quiet_NaN();
  int runs = 0;
  for (int lowering = 0; lowering < 3; ++lowering)
    EXPECT_EQ(negated(Constant(weights), runs).largest_magnitude(), 10001);
  EXPECT_EQ(runs, 1);
}

TEST(Constant, FingerprintsTellWeightsAndFoldsApart) {
  const auto doubled = [](Value x) { return x * 2; };
  const std::string fingerprint = folded(counting_from(0), doubled).fingerprint();
  EXPECT_EQ(folded(counting_from(0), doubled).fingerprint(), fingerprint);
  EXPECT_NE(folded(counting_from(1), doubled).fingerprint(), fingerprint);
  EXPECT_NE(folded(counting_from(0), [](Value x) { return x * 3; }).fingerprint(), fingerprint);
  EXPECT_NE(folded(counting_from(0), [](Value x) { return x + 2; }).fingerprint(), fingerprint);
  const auto rows_from = [](int first) {
    return folded(counting_from(0), [&](Value x) { return slice_axis(x, 0, first, 50); }).fingerprint();
  };
  EXPECT_NE(rows_from(0), rows_from(1));
}

TEST(Constant, MemoryThatIsLentAgainIsReadAgain) {
  const Tensor memory = counting_from(0);
  const auto lent = [&] { return Constant({large.dtype, large.shape, {memory.data(), [](void*) {}}}); };
  const Constant before = lent();
  const std::string& fingerprint = before.fingerprint();
  memory.values<float>()[0] = 5;
  EXPECT_NE(lent().fingerprint(), fingerprint);
}

TEST(Constant, ALongChainOfFoldsTakesNoDeepRecursion) {
  Builder builder;
  Value x = builder.constant(counting_from(0));
  for (int i = 0; i < 500; ++i) x = maximum(x, -x) + 1;
  EXPECT_EQ(x.tensor().values<float>()[3], 503);
}

}  // namespace
}  // namespace tfkiln::ir
