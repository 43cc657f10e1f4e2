// Kernels that serve a range of shapes. With no GPU, only their planning is checked.

#include <gmock/gmock.h>

#include <random>

#include "cuda/backend.h"
#include "cuda/gpu.h"
#include "cuda/net.h"
#include "cuda/range_planner.h"
#include "cuda/tasks/tasks.h"
#include "passes/simplify.h"

namespace tfkiln::testing {
namespace {

/// A model with two open sizes: the first from 1 to 5, and the second from 9 to `longest`.
struct OpenModel {
  const char* name;
  std::int64_t longest;
  ir::Graph (*make)(std::int64_t, std::int64_t);

  /// The first few samples are spread over the range.
  ir::Graph sample(std::size_t number) const {
    constexpr std::array<std::int64_t, 4> batches{1, 5, 1, 3}, shares{0, 8, 5, 2};
    if (number < batches.size())
      return passes::simplify(make(batches[number], 9 + (longest - 9) * shares[number] / 8));
    std::mt19937_64 random(number);
    const auto batch = static_cast<std::int64_t>(random() % 5) + 1;
    return passes::simplify(make(batch, 9 + static_cast<std::int64_t>(random() % (longest - 8))));
  }
};

ir::Graph encoder(std::int64_t batch, std::int64_t length) {
  Net net;
  const Value x = net.dense(net.input({batch * length, 24}), 128);
  const Value heads = reshape(net.dense(net.normalize(x), 384), {batch, length, 6, 64});
  const Value mask = cast(net.input({batch, 1, 1, length}, DType::boolean), DType::float32) * -30;
  const Value mixed = attention(slice_axis(heads, 2, 0, 2), slice_axis(heads, 2, 2, 2),
                                slice_axis(heads, 2, 4, 2), mask, 0.25);
  return net.finish({net.normalize(net.dense(reshape(mixed, {batch * length, 128}), 128) + x)});
}

ir::Graph classifier(std::int64_t batch, std::int64_t side) {
  Net net;
  const ir::Window window{{3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}};
  Value x = pool(relu6(net.conv(net.input({batch, side, 90 - side, 3}), 32, 3)), {false, window});
  x = relu6(net.conv(x, 64, 3)) + net.conv(x, 64);
  x = net.conv(relu6(net.depthwise(relu6(net.conv(x, 96)), 5, 2)), 24);
  x = net.conv(net.excite(silu(net.depthwise(silu(net.conv(x, 48)), 3, 1)), 4), 16);
  return net.finish({reduce(x, ScalarOp::add, {1, 2}) / (x.extent(1) * x.extent(2)), x});
}

constexpr std::array models{OpenModel{"encoder", 300, encoder}, OpenModel{"classifier", 70, classifier}};
constexpr std::size_t tuned = 4, samples = 60;

const auto name_of = [](const auto& info) { return info.param.name; };

using RangePlanning = ::testing::TestWithParam<OpenModel>;

TEST_P(RangePlanning, NeedsNoNewKernelForAnUnseenShape) {
  for (const Precision precision : {Precision::fp16, Precision::fp32}) {
    const cuda::Target target{
        .capability = 90, .multiprocessors = 8, .shared_bytes = 227 * 1024, .precision = precision};
    const auto by_estimate = [](const cuda::Layout&, std::span<const cuda::Task> tasks) {
      std::vector<std::vector<double>> times(tasks.size());
      for (std::size_t i = 0; i < tasks.size(); ++i) {
        for (const cuda::Candidate& candidate : tasks[i].candidates)
          times[i].push_back(candidate.cycles / 1700);
      }
      return times;
    };
    cuda::Repertoire built(target, "");
    cuda::RangePlanner builder(built, by_estimate);
    for (std::size_t i = 0; i < tuned; ++i) builder.study(*lay_out(GetParam().sample(i), target));
    for (std::size_t i = 0; i < samples; ++i) builder.secure(*lay_out(GetParam().sample(i), target));

    cuda::Repertoire loaded(target, built.to_record());
    EXPECT_EQ(loaded.to_record(), built.to_record());
    cuda::RangePlanner planner(loaded, by_estimate);
    for (std::size_t i = 1000; i < 1060; ++i) {
      planner.plan(*lay_out(GetParam().sample(i), target), [](const auto&) { return true; });
      EXPECT_THAT(planner.take_admitted(), ::testing::IsEmpty()) << "sample " << i;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, RangePlanning, ::testing::ValuesIn(models), name_of);

class Ranges : public GpuTest, public ::testing::WithParamInterface<OpenModel> {
 protected:
  static void check(plan::Backend& backend, std::size_t first, std::size_t count, double tolerance) {
    for (std::size_t i = first; i < first + count; ++i) {
      const ir::Graph graph = GetParam().sample(i);
      const std::vector<Tensor> inputs = random_inputs(graph, i);
      EXPECT_TRUE(are_close(run(*backend.compile(graph, plan::Fit::ranged), graph, inputs),
                            ir::evaluate(graph, inputs), tolerance))
          << "sample " << i;
    }
  }
};

TEST_P(Ranges, ServeUnseenShapesFromRecords) {
  const plan::Range range{tuned, samples, [](std::size_t i) { return GetParam().sample(i); }};
  const auto built = cuda::make_backend(0, {.precision = Precision::fp16});
  built->cover(range);
  setenv("TFKILN_CACHE_DIR", "/dev/null", 1);
  const auto loaded = cuda::make_backend(0, {.precision = Precision::fp16, .records = built->records()});
  unsetenv("TFKILN_CACHE_DIR");
  loaded->cover(range);
  check(*loaded, 1000, 12, 5e-3);
  EXPECT_EQ(loaded->kernels_compiled(), 0);
}

TEST_P(Ranges, LearnAsSizesCome) { check(*cuda::make_backend(0, {}), 1000, 5, 2e-5); }

INSTANTIATE_TEST_SUITE_P(, Ranges, ::testing::ValuesIn(models), name_of);

}  // namespace
}  // namespace tfkiln::testing
