#include "cuda/backend.h"

#include <gmock/gmock.h>

#include <thread>

#include "cuda/cases.h"
#include "cuda/codegen/nvrtc.h"
#include "cuda/eight_bit.h"
#include "cuda/gpu.h"
#include "cuda/layout.h"
#include "cuda/net.h"
#include "cuda/repertoire.h"
#include "cuda/tasks/tasks.h"
#include "ir/text.h"
#include "passes/simplify.h"
#include "support/random_graph.h"

namespace tfkiln::testing {
namespace {

const cuda::Target hopper{
    .capability = 90, .multiprocessors = 132, .shared_bytes = 227 * 1024, .precision = Precision::fp16};

ir::Graph named_case(const std::string& name) {
  return passes::simplify(std::ranges::find(kernel_cases(), name, &KernelCase::name)->make());
}

TEST(Layout, NarrowsAroundProductsButNotWhereAMaskReaches) {
  const cuda::Layout layout(passes::fuse(ir::parse(R"(%x = input float32[4,8]
                                                      %mask = input float32[4,8]
                                                      %w = constant float32[8,8] {...}
                                                      %low = constant float32[1,1] {-1e9}
                                                      %hidden = dot(%x, %w) float32[4,8]
                                                      %scores = dot(%hidden, %w) float32[4,8]
                                                      %bias = mul(%mask, %low) float32[4,8]
                                                      %masked = add(%scores, %bias) float32[4,8]
                                                      %peak = reduce(%masked) float32[4,1] combine=max axes=1
                                                      %shifted = sub(%masked, %peak) float32[4,8]
                                                      %weights = exp(%shifted) float32[4,8]
                                                      %y = dot(%weights, %w) float32[4,8]
                                                      return %y)")),
                            hopper);
  std::vector<DType> stored;
  for (const passes::Group& group : layout.groups()) stored.push_back(layout.storage(group.output));
  EXPECT_THAT(stored, ::testing::ElementsAre(DType::float16, DType::float32, DType::float16, DType::float32));
}

/// For each product in order, whether it would run in INT8.
std::string gains_of(const ir::Graph& graph) {
  cuda::Target target = hopper;
  target.precision = Precision::int8;
  std::string gains;
  for (ir::NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const auto* conv = graph[id].as<ir::Conv>();
    if (graph[id].is<ir::Dot>() || (conv != nullptr && conv->groups == 1))
      gains += cuda::gains_from_8_bits(target, graph, id) ? "8" : "-";
  }
  return gains;
}

TEST(Planning, LeavesInHalvesWhatIsFasterSo) {
  Net mobile;
  const Value wide = mobile.conv(mobile.conv(mobile.input({1, 8, 8, 32}), 32), 96);
  const Value head = mobile.conv(mobile.conv(mobile.depthwise(wide, 3, 1), 32), 64);
  EXPECT_EQ(gains_of(mobile.finish({mobile.conv(head, 64)})), "----8");
  for (const auto& [rows, expected] : {std::pair{128, "-8"}, {16384, "88"}}) {
    Net encoder;
    const Value hidden = encoder.dense(encoder.normalize(encoder.input({rows, 512})), 1024);
    EXPECT_EQ(gains_of(encoder.finish({encoder.dense(hidden, 512)})), expected);
  }
}

TEST(Planning, CompilesRandomGraphs) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    const auto layout = lay_out(RandomGraph::make(seed), hopper);
    const cuda::Repertoire nothing(hopper, "");
    if (seed % 2 != 0) layout->set_search({cuda::Search::Aim::secure, &nothing});
    std::size_t done = 0;
    for (const cuda::Task& task : cuda::make_tasks(*layout)) {
      ASSERT_FALSE(task.candidates.empty()) << "seed " << seed;
      done += task.optional ? 0 : task.groups.size();
      if (seed < 6) cuda::compile_kernel(task.candidates[0].launches.back().source, hopper);
    }
    EXPECT_EQ(done, layout->groups().size()) << "seed " << seed;
  }
}

TEST(Planning, CompilesWithOffsetsOver32Bits) {
  const cuda::Layout layout(passes::fuse(ir::parse(R"(%x = input float32[40000,250,250,8]
                                                      %w = constant float32[3,3,8,16] {...}
                                                      %y = conv(%x, %w) float32[40000,248,248,16] size=3,3
                                                      %p = pool(%y) float32[40000,124,124,16] size=2,2 stride=2,2
                                                      %r = reduce(%p) float32[40000,124,124,1] combine=add axes=3
                                                      return %r)")),
                            hopper);
  for (const cuda::Task& task : cuda::make_tasks(layout)) {
    const std::string& source = task.candidates[0].launches.back().source;
    EXPECT_THAT(source, ::testing::HasSubstr("TFKILN_INDEX unsigned long long"));
    cuda::compile_kernel(source, hopper);
  }
}

class RandomGraphs : public GpuTest, public ::testing::WithParamInterface<unsigned> {};

TEST_P(RandomGraphs, MatchTheEvaluator) {
  const auto backend = cuda::make_backend(0, {});
  for (unsigned seed = GetParam(); seed < GetParam() + 15; ++seed) {
    const ir::Graph graph = RandomGraph::make(seed);
    const plan::Fit fit = seed % 2 == 0 ? plan::Fit::exact : plan::Fit::ranged;
    const std::vector<Tensor> inputs = random_inputs(graph, seed);
    EXPECT_TRUE(are_close(run(*backend->compile(passes::simplify(graph), fit), graph, inputs),
                          ir::evaluate(graph, inputs)))
        << "seed " << seed << "\n"
        << ir::print(graph);
  }
}

INSTANTIATE_TEST_SUITE_P(, RandomGraphs, ::testing::Range(0U, 90U, 15U));

using Backend = GpuTest;

TEST_F(Backend, ReportsAnIndexOutOfRangeAndStaysUsable) {
  ir::Builder builder;
  const ir::Value table = builder.input({DType::float32, {8, 16}});
  const ir::Graph graph =
      builder.finish(std::array{ir::gather(table, 0, builder.input({DType::int64, {2}}), "bad index")});
  const auto executable = cuda::make_backend(0, {})->compile(graph);
  const std::vector<Tensor> inputs = random_inputs(graph);
  inputs[1].values<std::int64_t>()[1] = 8;
  EXPECT_THAT([&] { run(*executable, graph, inputs); }, ::testing::ThrowsMessage<InputError>("bad index"));
  inputs[1].values<std::int64_t>()[1] = 7;
  EXPECT_TRUE(are_close(run(*executable, graph, inputs), ir::evaluate(graph, inputs)));
}

TEST_F(Backend, ReportsAnEnqueuedFaultToItsOwnStream) {
  ir::Builder builder;
  const ir::Value index = builder.input({DType::int64, {1}});
  const ir::Graph graph =
      builder.finish(std::array{ir::gather(builder.iota(DType::int64, 8), 0, index, "bad index")});
  const auto backend = cuda::make_backend(0, {});
  const auto executable = backend->compile(graph);
  const auto failing = device->make_stream(), other = device->make_stream();
  const auto memory = device->allocate(512);
  const plan::Binding from{memory.get(), true}, to{cuda::offset_by(memory.get(), 256), true};
  const auto enqueue = [&](std::int64_t value, CUstream stream) {
    backend->copy(from, {&value}, sizeof value, stream);
    executable->run({{&from, 1}, {&to, 1}, stream});
    cuda::check(cuda::driver().cuStreamSynchronize(stream));
  };
  enqueue(8, failing.get());
  enqueue(7, other.get());
  backend->synchronize(other.get());
  EXPECT_THAT([&] { backend->synchronize(failing.get()); },
              ::testing::ThrowsMessage<InputError>("bad index"));
  backend->synchronize(failing.get());
}

TEST_F(Backend, BuildsAndDestroysFromManyThreads) {
  ir::Builder builder;
  const ir::Value table = builder.input({DType::float32, {8, 16}});
  const ir::Graph graph =
      builder.finish(std::array{ir::gather(table, 0, builder.input({DType::int64, {2}}), "bad index")});
  const std::vector<Tensor> inputs = random_inputs(graph), expected = ir::evaluate(graph, inputs);
  std::array<std::jthread, 16> builders;
  for (std::jthread& thread : builders) {
    thread = std::jthread([&] {
      for (int turn = 0; turn < 30; ++turn) {
        const auto backend = cuda::make_backend(0, {});
        const auto memory = backend->allocate(1024, nullptr);
        EXPECT_TRUE(are_close(run(*backend->compile(graph), graph, inputs), expected));
      }
    });
  }
}

TEST_F(Backend, BuildsFromRecordsWithoutCompilingOrTiming) {
  const ir::Graph graph = named_case("dense_deep");
  const std::vector<Tensor> inputs = random_inputs(graph);
  const auto first = cuda::make_backend(0, {.precision = Precision::fp16});
  const std::vector<Tensor> expected = run(*first->compile(graph), graph, inputs);

  int reports = 0;
  setenv("TFKILN_CACHE_DIR", "/dev/null", 1);
  const auto second = cuda::make_backend(
      0,
      {.precision = Precision::fp16, .records = first->records(), .progress = [&](auto...) { ++reports; }});
  unsetenv("TFKILN_CACHE_DIR");
  EXPECT_TRUE(are_close(run(*second->compile(graph), graph, inputs), expected, 0));
  EXPECT_EQ(reports, 0);
  EXPECT_EQ(second->records(), first->records());
}

TEST_F(Backend, CopiesLargeHostTensorsWhole) {
  const auto backend = cuda::make_backend(0, {});
  for (const std::int64_t size : {300'001, 5'000'003}) {
    ir::Builder builder;
    const ir::Value a = builder.input({DType::float32, {size}}), b = builder.input({DType::float32, {size}});
    const ir::Graph graph = builder.finish(std::array{a + b, a - b});
    const std::vector<Tensor> inputs = random_inputs(graph);
    EXPECT_TRUE(are_close(run(*backend->compile(graph), graph, inputs), ir::evaluate(graph, inputs), 0));
  }
}

TEST_F(Backend, FollowsDeviceBuffersAndStreamsFromManyThreads) {
  const ir::Graph graph = named_case("conv_odd");
  const auto backend = cuda::make_backend(0, {});
  const auto executable = backend->compile(graph);
  std::vector<std::jthread> callers;
  for (unsigned caller = 0; caller < 4; ++caller) {
    callers.emplace_back([&, caller] {
      const cuda::ActiveDevice active(*device);
      const auto stream = device->make_stream();
      std::vector<std::shared_ptr<void>> kept;
      for (unsigned turn = 0; turn < 6; ++turn) {
        const std::vector<Tensor> inputs = random_inputs(graph, 10 * caller + turn);
        const Tensor output(DType::float32, graph[graph.outputs[0]].type.shape);
        const auto bind = [&](const Tensor& tensor) {
          kept.push_back(backend->allocate(tensor.byte_size() + 4, stream.get()));
          return plan::Binding{cuda::offset_by(kept.back().get(), turn % 3 == 2 ? 4 : 0), true};
        };
        const plan::Binding from = bind(inputs[0]), to = bind(output);
        backend->copy(from, {inputs[0].data()}, inputs[0].byte_size(), stream.get());
        executable->run({{&from, 1}, {&to, 1}, stream.get()});
        backend->copy({output.data()}, to, output.byte_size(), stream.get());
        EXPECT_TRUE(is_close(output, ir::evaluate(graph, inputs)[0]));
      }
    });
  }
}

}  // namespace
}  // namespace tfkiln::testing
