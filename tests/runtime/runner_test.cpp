#include "runtime/runner.h"

#include <gmock/gmock.h>

#include <thread>

#include "fixtures.h"
#include "lower/op.h"
#include "runtime/survey.h"

namespace tfkiln::testing {
namespace {

using runtime::Runner;
using runtime::Verdict;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::ThrowsMessage;

class RunnerTest : public ::testing::Test {
 protected:
  static void SetUpTestSuite() {
    const auto positives = [](lower::Context& c) {
      c.give_host([](std::span<const Tensor> arguments) {
        std::vector<float> kept = values_of(arguments[0]);
        std::erase_if(kept, [](float value) { return value <= 0; });
        if (kept.empty()) throw InputError("nothing is positive");
        return std::vector{floats(kept)};
      });
    };
    lower::register_op({.name = "Positives", .operands = "x", .lower = positives, .mode = lower::Mode::host});
  }

  static std::vector<float> first(const Runner& runner, const std::vector<Tensor>& inputs) {
    return values_of(runner.run(inputs)[0]);
  }

  /// y0 = x0 * 2.
  std::shared_ptr<tf::FrozenGraph> doubling() {
    return f.model({f("Mul", {f.argument(), f.constant(real(2))})});
  }

  /// The variable starts at 10. Adds x0 to it, checks that x0 is below 100, and gives its old and new values.
  std::shared_ptr<tf::FrozenGraph> counter() {
    const tf::Edge x = f.argument();
    const tf::Edge count = f.variable("count");
    const tf::Edge before = f("ReadVariableOp", {count});
    f("AssignAddVariableOp", {count, x});
    f("Assert", {f("Less", {x, f.constant(real(100))})});
    auto graph = f.model({before, f("ReadVariableOp", {count})});
    Sketch restore;
    restore("AssignVariableOp", {restore.variable("count"), restore.constant(real(10))});
    graph->initializers = {restore.returning({})};
    return graph;
  }

  /// Applies `body` to (0, x0) while the first is below x1.
  std::shared_ptr<tf::FrozenGraph> counted_loop(
      const std::function<tf::Edge(Sketch&, tf::Edge, tf::Edge)>& step) {
    Sketch condition;
    const tf::Edge count = condition.argument();
    condition.argument();
    const tf::Edge goes_on = condition("Less", {count, condition.argument()});
    Sketch body;
    const tf::Edge i = body.argument();
    const tf::Edge x = body.argument();
    const std::vector next{body("AddV2", {i, body.constant(integer(1))}), step(body, i, x), body.argument()};
    const tf::Edge start = f.argument();
    const tf::Edge loop = f("While", {f.constant(integer(0)), start, f.argument()},
                            {{"cond", tf::FunctionName{"cond"}}, {"body", tf::FunctionName{"body"}}});
    return f.model({{loop.node, 1}},
                   {{"cond", condition.returning({goes_on})}, {"body", body.returning(next)}});
  }

  /// y0 = `op`(x0) if the condition holds, or else -x0.
  std::shared_ptr<tf::FrozenGraph> branching(const std::string& op, tf::Edge x, tf::Edge condition) {
    Sketch yes;
    Sketch no;
    const tf::Edge result =
        f("If", {condition, x},
          {{"then_branch", tf::FunctionName{"yes"}}, {"else_branch", tf::FunctionName{"no"}}});
    return f.model({result}, {{"yes", yes.returning({yes(op, {yes.argument()})})},
                              {"no", no.returning({no("Neg", {no.argument()})})}});
  }

  std::shared_ptr<FakeGpu> gpu = std::make_shared<FakeGpu>();
  Sketch f;
};

TEST_F(RunnerTest, KeepsThePlansOfTheMostRecentShapes) {
  const Runner runner(doubling(), gpu, {.shapes = {.cached_plans = 2}});
  for (const int size : {1, 2, 1, 3, 1})
    EXPECT_EQ(first(runner, {floats(std::vector<float>(size, 4))}).back(), 8);
  EXPECT_EQ(gpu->compiles, 3);
  EXPECT_EQ(runner.memory_bytes(), 2);
  ASSERT_EQ(runner.plans().size(), 2);
  EXPECT_EQ(runner.plans()[0].inputs[0].shape, Shape{1});
  EXPECT_EQ(runner.plans()[1].outputs[0].shape, Shape{3});
}

TEST_F(RunnerTest, SizesThatDependOnDataShareKernelsAfterTheFirst) {
  const Runner runner(f.model({f("Neg", {f("Positives", {f.argument()})})}), gpu);
  EXPECT_THAT(first(runner, {floats({1, 2, 0})}), ElementsAre(-1, -2));
  EXPECT_EQ(gpu->ranged_compiles, 0);
  EXPECT_THAT(first(runner, {floats({0, 2, 0})}), ElementsAre(-2));
  EXPECT_EQ(gpu->ranged_compiles, 1);
}

TEST_F(RunnerTest, PreparesWithoutData) {
  const Runner runner(doubling(), gpu);
  runner.prepare(std::vector<ir::Type>{{DType::float32, {2}}});
  EXPECT_EQ(gpu->runs, 0);
  EXPECT_THAT(first(runner, {floats({1, 2})}), ElementsAre(2, 4));
  EXPECT_EQ(gpu->compiles, 1);
}

TEST_F(RunnerTest, ChecksInputsAndWidensHalves) {
  const auto graph = doubling();
  graph->feeds[0] = {.key = "image", .dtype = DType::float32, .shape = Shape{-1}};
  const Runner runner(graph, gpu);
  EXPECT_EQ(runner.run(std::vector{ir::cast(floats({1}), DType::float16)})[0].dtype(), DType::float32);
  EXPECT_THAT([&] { first(runner, {real(1)}); },
              ThrowsMessage<InputError>(HasSubstr("\"image\" must have the shape [?]")));
  EXPECT_THAT([&] { first(runner, {integer(1)}); },
              ThrowsMessage<InputError>(HasSubstr("must be float32, not int32")));
  EXPECT_THROW(first(runner, {}), InputError);
}

TEST_F(RunnerTest, OnlyEnqueuesWorkBetweenDeviceBuffers) {
  const Runner runner(doubling(), gpu);
  const std::vector inputs{gpu->upload(floats({1, 2}))};
  std::vector<std::optional<Array>> outputs{gpu->upload(floats({0, 0}))};
  runner.run(inputs, outputs, {.stream = this});
  EXPECT_THAT(values_of(gpu->download(*outputs[0])), ElementsAre(2, 4));
  EXPECT_EQ(gpu->waits + gpu->host_bindings, 0);
  outputs = {gpu->upload(floats({0}))};
  EXPECT_THAT([&] { runner.run(inputs, outputs); },
              ThrowsMessage<InputError>(HasSubstr("\"y0\" is float32[2]")));
}

TEST_F(RunnerTest, AFedAxisPicksAPlanWithoutSplittingIt) {
  const tf::Edge x = f("Square", {f.argument()});
  const Runner runner(f.model({f("Sum", {x, f.argument()})}), gpu);
  const Tensor matrix = floats({1, 2, 3, 4}).reshaped({2, 2});
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(first(runner, {matrix, integer(0)}), ElementsAre(10, 20));
    EXPECT_THAT(first(runner, {matrix, integer(1)}), ElementsAre(5, 25));
  }
  EXPECT_EQ(gpu->compiles, 2);
  EXPECT_EQ(gpu->runs, 4);
}

TEST_F(RunnerTest, WhatABranchDependsOnIsComputedOnceAndStaysOnTheDevice) {
  const tf::Edge x = f.argument();
  const tf::Edge product = f("MatMul", {x, x});
  const tf::Edge total =
      f("Sum", {f("Reshape", {product, f.constant(integer(-1).reshaped({1}))}), f.constant(integer(0))});
  const Runner runner(branching("Square", product, f("Greater", {total, f.constant(real(9))})), gpu);
  for (const auto& [value, expected] : {std::pair(2.0F, 64.0F), {1.0F, -2.0F}, {3.0F, 324.0F}}) {
    std::vector<std::optional<Array>> outputs(1);
    const Array input = gpu->upload(floats({value, value, value, value}).reshaped({2, 2}));
    runner.run({&input, 1}, outputs, {.outputs_on_device = true});
    EXPECT_EQ(values_of(gpu->download(*outputs[0]))[0], expected);
  }
  EXPECT_EQ(gpu->products, 1);
  EXPECT_EQ(gpu->runs, 6);
  EXPECT_EQ(gpu->host_bindings, 3) << "only the condition comes to the host";
}

TEST_F(RunnerTest, HostCodeRunsBetweenStages) {
  const tf::Edge kept = f("Positives", {f("Neg", {f.argument()})});
  const Runner runner(f.model({f("Square", {kept}), kept}), gpu);
  EXPECT_THAT(first(runner, {floats({-2, 1, -3})}), ElementsAre(4, 9));
  EXPECT_THAT(values_of(runner.run(std::vector{floats({-2, 1, 3})})[1]), ElementsAre(2));
  EXPECT_THAT(first(runner, {floats({5, -1, -4})}), ElementsAre(1, 16));
  EXPECT_EQ(gpu->compiles, 3);
  EXPECT_THAT([&] { first(runner, {floats({1, 1, 1})}); },
              ThrowsMessage<InputError>("node \"Positives_2\" (Positives): nothing is positive"));
  const std::vector<KernelProfile> rows = runner.profile(std::vector{Array{floats({-1, -1, -1})}});
  ASSERT_EQ(rows.size(), 3);
  EXPECT_EQ(rows[1].kernel, "host Positives");
}

TEST_F(RunnerTest, SmallStagesBeforeHostCodeStayOnTheHost) {
  const tf::Edge x = f("Neg", {f.argument()});
  const tf::Edge kept = f("Positives", {f("Square", {f("Positives", {x})})});
  const auto host = std::make_shared<FakeGpu>();
  const Runner runner(f.model({f("Neg", {kept}), x}), gpu, {.host_backend = host});
  const Tensor input = floats({-2, 1, -3});
  for (const Array& array : {Array{input}, gpu->upload(input)}) {
    std::vector<std::optional<Array>> outputs(2);
    runner.run({&array, 1}, outputs);
    EXPECT_THAT(values_of(outputs[0]->tensor), ElementsAre(-4, -9));
    EXPECT_THAT(values_of(outputs[1]->tensor), ElementsAre(2, -1, 3));
  }
  EXPECT_EQ(gpu->runs, 2);
  EXPECT_EQ(host->runs, 4);
  EXPECT_EQ(host->host_bindings, 8);
  first(runner, {floats(std::vector<float>(1 << 17, -1))});
  EXPECT_EQ(host->runs, 4) << "large stages go to the device";
}

TEST_F(RunnerTest, ThePathsOfAPlanAreBounded) {
  const tf::Edge x = f.argument();
  const Runner runner(f.model({f("Tile", {x, f.argument()})}), gpu);
  for (int count = 1; count <= 300; ++count) {
    ASSERT_EQ(first(runner, {floats({1}), integer(count).reshaped({1})}).size(), count);
    first(runner, {floats({1}), integer(1).reshaped({1})});
  }
  EXPECT_EQ(gpu->compiles, 300) << "the path in constant use is kept";
  EXPECT_LE(runner.memory_bytes(), 128);
}

TEST_F(RunnerTest, StateBelongsToTheRunnerAndOnlyServingChangesIt) {
  const auto graph = counter();
  const Runner runner(graph, gpu);
  const std::vector one{Array{real(1)}};
  runner.prepare(one);
  runner.profile(one);
  EXPECT_THAT(values_of(runner.run(std::vector{real(1)})[1]), ElementsAre(11));
  EXPECT_THAT([&] { first(runner, {real(100)}); }, ThrowsMessage<InputError>(HasSubstr("assertion failed")));
  EXPECT_THAT(first(runner, {real(2)}), ElementsAre(11));
  EXPECT_THAT(first(runner, {real(0)}), ElementsAre(13));
  EXPECT_EQ(gpu->compiles, 1) << "neither the state nor the assertion splits the plan";
  EXPECT_THAT(first(Runner(graph, gpu), {real(0)}), ElementsAre(10));
}

TEST_F(RunnerTest, ARunThatWritesStateWaitsForTheCallersStream) {
  const Runner runner(counter(), gpu);
  std::vector<std::optional<Array>> outputs(2);
  runner.run(std::vector{gpu->upload(real(1))}, outputs, {.stream = nullptr, .outputs_on_device = true});
  EXPECT_EQ(gpu->waits, 1);
  EXPECT_THAT(values_of(gpu->download(*outputs[1])), ElementsAre(11));
}

TEST_F(RunnerTest, ThreadsShareARunner) {
  const Runner stateful(counter(), gpu);
  f = {};
  const Runner staged(f.model({f("Square", {f("Positives", {f("Neg", {f.argument()})})})}), gpu,
                      {.shapes = {.cached_plans = 2}});
  const auto work = [&](int seed) {
    for (int round = 0; round < 50; ++round) {
      first(stateful, {real(1)});
      std::vector<float> values(4 + (seed + round) % 3, 1);
      std::fill_n(values.begin(), 1 + round % 4, -3);
      EXPECT_EQ(first(staged, {floats(values)}), std::vector<float>(1 + round % 4, 9));
    }
  };
  {
    std::vector<std::jthread> threads(8);
    for (int seed = 0; std::jthread& thread : threads) thread = std::jthread(work, seed++);
  }
  EXPECT_THAT(first(stateful, {real(0)}), ElementsAre(410));
}

TEST_F(RunnerTest, ALoopWithAFedBoundIsOneStage) {
  const Runner runner(counted_loop([](Sketch& g, tf::Edge, tf::Edge x) { return g("AddV2", {x, x}); }), gpu);
  EXPECT_THAT(first(runner, {real(1), integer(10)}), ElementsAre(1024));
  EXPECT_THAT(first(runner, {real(1), integer(3)}), ElementsAre(8));
  EXPECT_EQ(gpu->runs, 2);
}

TEST_F(RunnerTest, ThePassesOfAVeryLongLoopShareCodeAndMemory) {
  const auto add_capped_count = [](Sketch& g, tf::Edge i, tf::Edge x) {
    return g("AddV2", {x, g("Minimum", {i, g.constant(integer(20'000))})});
  };
  const Runner runner(counted_loop(add_capped_count), gpu);
  const int passes = 40'000;
  for (int round = 0; round < 2; ++round) {
    const Tensor sum = runner.run(std::vector{integer(round), integer(passes)})[0];
    EXPECT_EQ(sum.values<std::int32_t>()[0], round + 19'999 * 10'000 + 20'000 * 20'000);
  }
  EXPECT_GT(gpu->runs, passes) << "the loop is rolled";
  EXPECT_LE(gpu->compiles, 4);
  EXPECT_LE(gpu->most_buffers, 4);
}

TEST_F(RunnerTest, EveryUnsupportedNodeIsListedBeforeAnyBuild) {
  const tf::Edge x = f("EagerPyFunc", {f("Frobnicate", {f("ReadFile", {f.argument()})})});
  const auto graph = branching("Defenestrate", x, f.argument());
  EXPECT_THAT(
      [&] { const Runner runner(graph, gpu); },
      ThrowsMessage<UnsupportedError>(AllOf(
          HasSubstr("(ReadFile): the op touches files"), HasSubstr("Frobnicate_2"), HasSubstr("calls Python"),
          HasSubstr("Defenestrate"), HasSubstr("register their ops"), Not(HasSubstr("Neg")))));
  EXPECT_EQ(gpu->compiles, 0);
}

TEST_F(RunnerTest, EveryUnsupportedDTypeIsListed) {
  const tf::Edge x = f.argument();
  const Runner runner(f.model({f("Tanh", {x}), f("Erf", {x})}), gpu);
  EXPECT_THAT(
      [&] { first(runner, {boolean(true)}); },
      ThrowsMessage<UnsupportedError>(AllOf(HasSubstr("Tanh_1"), HasSubstr("Erf_2"), HasSubstr("is bool"))));
}

TEST_F(RunnerTest, ABranchThatIsNeverTakenMayHoldAnything) {
  const tf::Edge x = f.argument();
  const Runner runner(branching("Frobnicate", x, f.constant(boolean(false))), gpu);
  EXPECT_THAT(first(runner, {real(3)}), ElementsAre(-3));
}

TEST_F(RunnerTest, ASurveySaysWhereEachNodeRuns) {
  const tf::Edge x = f("Positives", {f("Square", {f.argument()})});
  using Kind = Verdict::Kind;
  EXPECT_THAT(runtime::survey(*f.model({f("Shape", {x})})),
              ElementsAre(FieldsAre("Square_1", "Square", Kind::device, "", false),
                          FieldsAre("Positives_2", "Positives", Kind::host, "", false),
                          FieldsAre("Shape_3", "Shape", Kind::folded, "", false)));
}

TEST_F(RunnerTest, AVariableWithNoValueIsNamed) {
  const Runner runner(f.model({f("ReadVariableOp", {f.variable("kernel")})}), gpu);
  EXPECT_THAT([&] { first(runner, {}); }, ThrowsMessage<ModelError>(HasSubstr("\"kernel\" has no value")));
}

}  // namespace
}  // namespace tfkiln::testing
