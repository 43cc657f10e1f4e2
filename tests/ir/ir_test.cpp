#include <gmock/gmock.h>

#include <array>
#include <cmath>

#include "ir/builder.h"
#include "ir/evaluate.h"
#include "ir/text.h"

namespace tfkiln::ir {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::string printed(Value value) { return print(value.builder().finish({&value, 1})); }

std::vector<double> elements(const Tensor& tensor) {
  const Tensor wide = cast(tensor, DType::float64);
  return {wide.values<double>().begin(), wide.values<double>().end()};
}

std::vector<double> result_of(std::string_view source) { return elements(evaluate(parse(source), {}).at(0)); }

TEST(Text, RoundTrips) {
  const std::string source = R"(%0 = input float32[1,8,8,3]
%1 = constant float32[1,1,3,1] {0.5,1,-inf}
%2 = conv(%0, %1) float32[1,4,8,1] size=1,1 stride=2,1 dilation=1,1 low=0,0 high=0,0 groups=1
%3 = reshape(%2) float32[1,32,1]
%4 = constant int64[1] {9007199254740993}
%5 = gather(%3, %4) float32[1,1,1] range_error="no such row"
%6 = reduce(%3) float32[1,1,1] combine=max axes=1,2
%7 = less(%5, %6) bool[1,1,1]
return %7, %2
)";
  EXPECT_EQ(print(parse(source)), source);
}

TEST(Text, NamesTheFault) {
  EXPECT_THAT([] { parse("%a = input float32[2]\n%b = exp(%c) float32[2]"); },
              ThrowsMessage<Error>(HasSubstr("line 2: '%c' is not defined")));
  EXPECT_THAT([] { parse("%a = input float32[2]\n%b = exp(%a) float32[3]"); },
              ThrowsMessage<Error>(HasSubstr("%1: its type is float32[2]")));
  EXPECT_THAT([] { parse("%a = input int32[2]\n%b = exp(%a) int32[2]"); },
              ThrowsMessage<Error>(HasSubstr("not defined for this dtype")));
}

TEST(Builder, DropsIdentitiesAndMergesDuplicates) {
  Builder builder;
  const Value x = builder.input({DType::float32, {2, 3, 4}});
  EXPECT_EQ(reshape(reshape(x, {24}), {2, 3, 4}), x);
  EXPECT_EQ(transpose(transpose(x, {1, 2, 0}), {2, 0, 1}), x);
  EXPECT_EQ(x * 1 + 0, x);
  EXPECT_EQ(slice_axis(slice_axis(x, 1, 2, 3, -1), 1, 2, 3, -1), x);
  EXPECT_EQ(slice_axis(concat(std::array{-x, x}, 0), 0, 2, 2), x);
  EXPECT_EQ(x * 2, x * 2);
  EXPECT_NE(x * 0.0, x * -0.0);
}

TEST(Builder, FoldsConstantsButKeepsBroadcasts) {
  Builder builder;
  EXPECT_EQ(printed(builder.iota(DType::int32, 3) * 2 + 1), "%0 = constant int32[3] {1,3,5}\nreturn %0\n");
  EXPECT_EQ(printed(reshape(builder.full(DType::float32, {1000000, 1000000}, 2) + 1, {1000000000000})),
            "%0 = constant float32[1] {3}\n%1 = broadcast(%0) float32[1000000000000]\nreturn %1\n");
  const Value mask = reshape(builder.iota(DType::int32, 600), {600, 1}) < builder.iota(DType::int32, 600);
  EXPECT_EQ(mask.constant(), nullptr);
  EXPECT_TRUE(mask.tensor().values<bool>()[1]);
}

TEST(Builder, RejectsMismatchedOperands) {
  Builder builder;
  const Value x = builder.input({DType::float32, {2, 3}});
  EXPECT_THAT([&] { x + builder.input({DType::float32, {4}}); },
              ThrowsMessage<InputError>(HasSubstr("[2,3] and [4]")));
  EXPECT_THAT([&] { dot(x, x); }, ThrowsMessage<InputError>(HasSubstr("inner extents")));
  EXPECT_THROW(slice_axis(x, 1, 2, 2), InputError);
  EXPECT_THROW(x + cast(x, DType::int32), InputError);
}

TEST(Evaluate, TransposesAcrossTiles) {
  Builder builder;
  const auto moved =
      elements(transpose(reshape(builder.iota(DType::int16, 40L * 3 * 70), {40, 3, 70}), {2, 1, 0}).tensor());
  for (int i = 0; i < std::ssize(moved); ++i) ASSERT_EQ(moved[i], i % 40 * 210 + i / 40 % 3 * 70 + i / 120);
}

TEST(Evaluate, CastsSaturate) {
  EXPECT_THAT(result_of("%x = constant float16[4] {nan,-1.9,300,-inf}\n%y = cast(%x) int8[4]\nreturn %y"),
              ElementsAre(0, -1, 127, -128));
}

TEST(Evaluate, ReducesNothingToTheIdentity) {
  EXPECT_THAT(result_of("%x = constant int8[0] {}\n%y = reduce(%x) int8[1] combine=max axes=0\nreturn %y"),
              ElementsAre(-128));
  EXPECT_THAT(result_of("%x = constant bool[0] {}\n%y = reduce(%x) bool[1] combine=max axes=0\nreturn %y"),
              ElementsAre(0));
}

TEST(Evaluate, OrdersTiesAndNaN) {
  const std::string x = "%x = constant float32[1,5] {nan,1,7,7,2}\n";
  EXPECT_THAT(result_of(x + "%y = top_k(%x) int32[1,4]\nreturn %y"), ElementsAre(0, 2, 3, 4));
  EXPECT_THAT(result_of(x + "%y = arg_reduce(%x) int64[1] combine=max\nreturn %y"), ElementsAre(2));
}

TEST(Evaluate, GathersZerosOrFailsOutOfRange) {
  const std::string source =
      "%x = constant int32[1,2,1] {5,6}\n%i = constant int32[2] {1,2}\n%y = gather(%x, %i) int32[1,2,1]";
  EXPECT_THAT(result_of(source + "\nreturn %y"), ElementsAre(6, 0));
  EXPECT_THAT([&] { result_of(source + " range_error=\"too far\"\nreturn %y"); },
              ThrowsMessage<InputError>("too far"));
}

TEST(Evaluate, ConvolvesInGroups) {
  EXPECT_THAT(result_of(R"(%x = constant float32[1,1,2,2] {1,2,3,4}
                           %w = constant float32[1,2,1,2] {1,10,100,1000}
                           %y = conv(%x, %w) float32[1,1,2,2] size=1,2 high=0,1 groups=2
                           return %y)"),
              ElementsAre(301, 4020, 3, 40));
}

TEST(Evaluate, AttentionEqualsItsDefinition) {
  const std::vector<Tensor> values = evaluate(parse(R"(%q = constant float64[2,3,2,4] {...}
                                                       %k = constant float64[2,5,2,4] {...}
                                                       %v = constant float64[2,5,2,6] {...}
                                                       %b = constant float64[2,1,1,5] {...}
                                                       %y = attention(%q, %k, %v, %b) float64[2,3,2,6] scale=0.5
                                                       return %q, %k, %v, %b, %y)"),
                                              {});
  Builder builder;
  const auto by_head = [&](int position) {
    return transpose(builder.constant(values[position]), {0, 2, 1, 3});
  };
  const Value weights = map(ScalarOp::exp, dot(by_head(0), transpose(by_head(1), {0, 1, 3, 2})) * 0.5 +
                                               builder.constant(values[3]));
  const Value expected = dot(weights / reduce(weights, ScalarOp::add, {3}), by_head(2));
  EXPECT_THAT(elements(by_head(4).tensor()),
              testing::Pointwise(testing::DoubleNear(1e-12), elements(expected.tensor())));
}

}  // namespace
}  // namespace tfkiln::ir
