#include <gmock/gmock.h>
#include <hwy/targets.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "cpu/backend.h"
#include "cpu/chain.h"
#include "cpu/legalize.h"
#include "ir/scalar_math.h"
#include "ir/text.h"
#include "passes/simplify.h"
#include "support/random_graph.h"

namespace tfkiln::testing {
namespace {

using ::testing::HasSubstr;
constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();

std::vector<Tensor> run_on_cpu(const ir::Graph& graph, const std::vector<Tensor>& inputs, int threads = 1) {
  return run(*cpu::make_backend({.threads = threads})->compile(graph), graph, inputs);
}

std::vector<std::string> kernel_names(const ir::Graph& graph) {
  const passes::FusedGraph fused = passes::fuse(cpu::legalize(graph));
  cpu::WeightCache weights;
  cpu::Planner planner(fused.graph, 1, weights);
  std::vector<std::string> names;
  for (const auto groups : find_chains(planner, fused)) names.push_back(compile_chain(planner, groups).name);
  return names;
}

Tensor tensor_of(DType dtype, Shape shape, const std::vector<double>& values) {
  return ir::cast(Tensor::copy_of(DType::float64, std::move(shape), values.data()), dtype);
}

/// Runs each test on every instruction set that was compiled and that the processor has.
class Kernels : public ::testing::TestWithParam<std::int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam() | HWY_STATIC_TARGET); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }

  /// The graph gives the evaluator's results on one thread and on three, and has a kernel of this name.
  static void check(const std::string& kernel, const std::string& source) {
    SCOPED_TRACE(source);
    const ir::Graph graph = ir::parse(source);
    const std::vector<Tensor> inputs = random_inputs(graph);
    const std::vector<Tensor> expected = ir::evaluate(graph, inputs);
    for (const int threads : {1, 3}) EXPECT_TRUE(are_close(run_on_cpu(graph, inputs, threads), expected));
    EXPECT_THAT(kernel_names(graph), ::testing::Contains(::testing::StartsWith(kernel)));
  }
};

std::vector<std::int64_t> instruction_sets() {
  std::vector<std::int64_t> targets{HWY_STATIC_TARGET};
  for (const std::int64_t target : {HWY_AVX2, HWY_AVX3, HWY_NEON}) {
    if ((hwy::SupportedTargets() & target) != 0 && target != HWY_STATIC_TARGET) targets.push_back(target);
  }
  return targets;
}

INSTANTIATE_TEST_SUITE_P(, Kernels, ::testing::ValuesIn(instruction_sets()),
                         [](const auto& info) { return hwy::TargetName(info.param); });

TEST_P(Kernels, RandomGraphsMatchTheEvaluator) {
  for (unsigned seed = 0; seed < 400; ++seed) {
    const ir::Graph graph = RandomGraph::make(seed);
    const std::vector<Tensor> inputs = random_inputs(graph, seed);
    const std::vector<Tensor> expected = ir::evaluate(graph, inputs);
    ASSERT_TRUE(are_close(run_on_cpu(graph, inputs), expected)) << "seed " << seed << "\n"
                                                                << ir::print(graph);
    ASSERT_TRUE(are_close(run_on_cpu(passes::simplify(graph), inputs, seed % 8 == 0 ? 2 : 1), expected))
        << "seed " << seed << ", simplified\n"
        << ir::print(graph);
  }
}

/// Each element to a few units in the last place, or to `floor` near zero.
void expect_each_close(const Tensor& actual, const Tensor& expected, double floor) {
  if (!is_float(actual.dtype())) {
    EXPECT_TRUE(is_close(actual, expected));
    return;
  }
  const double precision = actual.dtype() == DType::float64    ? 1e-14
                           : actual.dtype() == DType::bfloat16 ? 8e-3
                           : actual.dtype() == DType::float16  ? 1e-3
                                                               : 1e-6;
  const Tensor got = ir::cast(actual, DType::float64);
  const Tensor wanted = ir::cast(expected, DType::float64);
  for (std::int64_t i = 0; i < got.size(); ++i) {
    const double a = got.values<double>()[i];
    const double b = wanted.values<double>()[i];
    const bool is_near = std::isfinite(b) && std::abs(a - b) <= precision * std::abs(b) + floor;
    ASSERT_TRUE(a == b || is_near || (std::isnan(a) && std::isnan(b)))
        << "element " << i << ": " << a << " for " << b;
  }
}

std::vector<double> edge_values() {
  std::vector<double> values{0,  infinity, nan,  1e-30, 1e-5, 0.5, 1,    2,   2.5,
                             31, 87,       88.6, 95,    200,  7e4, 1e10, 3e38};
  for (int step = 0; step < 24; ++step) values.push_back(0.013 + 0.29 * step);
  for (const double value : std::vector(values)) values.push_back(-value);
  return values;
}

constexpr std::array real_dtypes{DType::boolean, DType::int8,    DType::int16,    DType::int32,
                                 DType::int64,   DType::uint8,   DType::uint16,   DType::uint32,
                                 DType::uint64,  DType::float16, DType::bfloat16, DType::float32,
                                 DType::float64};

TEST_P(Kernels, EveryScalarOpMatchesOnEdgeValues) {
  const std::vector<double> values = edge_values();
  const auto count = std::ssize(values);
  for (const DType dtype : real_dtypes) {
    const std::vector inputs{tensor_of(dtype, {1, count}, values), tensor_of(dtype, {count, 1}, values)};
    for (auto op = ir::ScalarOp::neg; op < ir::ScalarOp::select;
         op = ir::ScalarOp(static_cast<int>(op) + 1)) {
      if (!accepts(domain(op), dtype)) continue;
      SCOPED_TRACE(text("{} of {}", to_string(op), dtype));
      ir::Builder builder;
      const ir::Value a = builder.input({dtype, {1, count}});
      const ir::Value b = builder.input({dtype, {count, 1}});
      const ir::Graph graph = builder.finish(std::array{arity(op) == 1 ? ir::map(op, a) : ir::map(op, a, b)});
      const bool is_absolute = op == ir::ScalarOp::gelu || op == ir::ScalarOp::sin || op == ir::ScalarOp::cos;
      expect_each_close(run_on_cpu(graph, inputs)[0], ir::evaluate(graph, inputs)[0],
                        is_absolute ? 2e-7 : 1e-35);
    }
  }
}

TEST_P(Kernels, EveryCastMatchesOnEdgeValues) {
  const std::vector<double> values = edge_values();
  for (const DType from : real_dtypes) {
    for (const DType to : real_dtypes) {
      SCOPED_TRACE(text("{} to {}", from, to));
      const std::vector inputs{tensor_of(from, {std::ssize(values)}, values)};
      ir::Builder builder;
      const ir::Graph graph =
          builder.finish(std::array{ir::cast(builder.input({from, inputs[0].shape()}), to)});
      expect_each_close(run_on_cpu(graph, inputs)[0], ir::cast(inputs[0], to), 0);
    }
  }
}

TEST_P(Kernels, Products) {
  for (const auto [m, n, k] :
       {std::array{1, 70, 300}, {2, 5, 1}, {13, 33, 7}, {230, 40, 310}, {7, 530, 20}}) {
    check("product", text(R"(%a = input float32[{0},{2}]
                             %b = constant float32[{2},{1}] {{...}}
                             %bias = constant float32[1,{1}] {{...}}
                             %skip = input float32[{0},{1}]
                             %zero = constant float32[1,1] {{0}}
                             %p = dot(%a, %b) float32[{0},{1}]
                             %q = add(%p, %bias) float32[{0},{1}]
                             %r = add(%skip, %q) float32[{0},{1}]
                             %s = max(%r, %zero) float32[{0},{1}]
                             %t = gelu(%s) float32[{0},{1}]
                             %u = cast(%t) float64[{0},{1}]
                             return %u)",
                          m, n, k));
  }
}

TEST_P(Kernels, Convolutions) {
  const auto conv = [](const std::string& kernel, const char* x, const char* filter, const char* y,
                       const char* window) {
    check(kernel, text(R"(%x = input float32[{0}]
                          %w = constant float32[{1}] {{...}}
                          %skip = input float32[{2}]
                          %y = conv(%x, %w) float32[{2}] {3}
                          %sum = add(%y, %skip) float32[{2}]
                          %z = silu(%sum) float32[{2}]
                          return %z)",
                       x, filter, y, window));
  };
  conv("winograd", "1,14,15,32", "3,3,32,48", "1,14,15,48", "size=3,3 low=1,1 high=1,1");
  conv("winograd", "3,35,40,16", "3,3,16,16", "3,33,38,16", "size=3,3");
  conv("winograd", "1,7,7,32", "3,3,32,16", "1,7,7,16", "size=3,3 low=1,1 high=1,1");
  conv("depthwise strips", "1,9,31,24", "3,3,1,24", "1,5,16,24",
       "size=3,3 stride=2,2 low=1,1 high=1,1 groups=24");
  conv("depthwise 2x2", "1,9,9,27", "2,2,1,27", "1,8,8,27", "size=2,2 groups=27");
  conv("conv 7x7", "2,30,30,3", "7,7,3,24", "2,15,15,24", "size=7,7 stride=2,2 low=3,3 high=3,3");
  conv("winograd", "1,9,10,75", "3,3,75,27", "1,10,8,27", "size=3,3 low=2,0 high=1,0");
  conv("planes", "2,40,99,8", "5,5,8,2", "2,40,49,2", "size=5,5 stride=1,2 low=2,1 high=2,2");
  conv("planes", "1,1,5000,2", "1,9,2,1", "1,1,1662,1", "size=1,9 stride=1,3 dilation=1,2 high=0,1");
  conv("planes", "1,31,70,3", "3,7,3,5", "1,15,66,5", "size=3,7 stride=2,1 dilation=3,1 low=4,1 high=0,1");
  conv("planes", "2,5,12,24,4", "2,3,3,4,3", "2,3,12,24,3", "size=2,3,3 stride=2,1,1 low=1,1,1 high=0,1,1");
  conv("depthwise strips", "1,6,8,8", "3,3,1,24", "1,4,6,24", "size=3,3 groups=8");
  conv("conv 1x1", "1,9,9,40", "1,1,40,300", "1,5,5,300", "size=1,1 stride=2,2");
  conv("depthwise", "2,17,9,43", "5,5,1,43", "2,17,9,43", "size=5,5 low=2,2 high=2,2 groups=43");
  conv("oneDNN", "1,23,12,32", "3,3,16,32", "1,12,12,32", "size=3,3 stride=2,1 low=1,1 high=2,1 groups=2");
  conv("oneDNN", "2,12,12,32", "3,3,8,64", "2,8,8,64", "size=3,3 dilation=2,2 groups=4");
}

TEST_P(Kernels, ConvolutionsKeepNanAndInfinityInTheirWindows) {
  for (const auto& [kernel, features] : {std::pair{"winograd", 40}, {"planes", 2}}) {
    const ir::Graph graph = ir::parse(text(R"(%x = input float32[2,41,38,24]
                                              %w = constant float32[3,3,24,{0}] {{...}}
                                              %bias = constant float32[1,1,1,{0}] {{...}}
                                              %skip = input float32[2,41,38,{0}]
                                              %zero = constant float32[1,1,1,1] {{0}}
                                              %y = conv(%x, %w) float32[2,41,38,{0}] size=3,3 low=1,1 high=1,1
                                              %biased = add(%y, %bias) float32[2,41,38,{0}]
                                              %sum = add(%biased, %skip) float32[2,41,38,{0}]
                                              %relu = max(%sum, %zero) float32[2,41,38,{0}]
                                              %z = neg(%relu) float32[2,41,38,{0}]
                                              return %z)",
                                           features));
    EXPECT_THAT(kernel_names(graph), ::testing::ElementsAre(::testing::StartsWith(kernel)));
    const std::vector<Tensor> inputs = random_inputs(graph);
    const std::span<float> pixels = inputs[0].values<float>();
    for (std::size_t i = 0; i < pixels.size(); i += 1901)
      pixels[i] = static_cast<float>(std::array{nan, infinity, -infinity}[i % 3]);
    const std::vector<Tensor> expected = ir::evaluate(graph, inputs);
    for (const int threads : {1, 3}) EXPECT_TRUE(are_close(run_on_cpu(graph, inputs, threads), expected));
  }
}

TEST_P(Kernels, ProductsOfComputedMatrices) {
  for (const DType dtype : {DType::float32, DType::float64, DType::int32, DType::int64}) {
    for (const auto [m, n, k] : {std::array{1, 150, 70}, {8, 21, 9}, {29, 45, 270}}) {
      check("product", text(R"(%a = input {0}[2,{1},{3}]
                               %b = input {0}[2,{3},{2}]
                               %rows = input {0}[1,{2},{3}]
                               %columns = transpose(%rows) {0}[1,{3},{2}] order=0,2,1
                               %p = dot(%a, %b) {0}[2,{1},{2}]
                               %q = dot(%a, %columns) {0}[2,{1},{2}]
                               return %p, %q)",
                            dtype, m, n, k));
    }
    check("conv", text(R"(%x = input {0}[2,9,8,5]
                          %w = input {0}[3,2,5,19]
                          %y = conv(%x, %w) {0}[2,9,4,19] size=3,2 stride=1,2 low=1,0 high=1,0
                          return %y)",
                       dtype));
  }
}

TEST_P(Kernels, LargeReductionsTakeTwoSteps) {
  for (const auto& [kernel, x, y, axes] : {std::array{"rows 60x2500", "300,500", "1,1", "0,1"},
                                           {"columns 2x500x150", "2,25000,3", "2,1,3", "1"},
                                           {"columns 2x1100x64", "2,1100,16,4", "2,1,16,1", "1,3"}}) {
    check(kernel,
          text("%x = input int32[{}]\n%y = reduce(%x) int32[{}] combine=add axes={}\nreturn %y", x, y, axes));
  }
}

TEST_P(Kernels, OneOpOverLongBlocks) {
  check("loop", "%x = input float32[300007]\n%y = neg(%x) float32[300007]\nreturn %y");
}

TEST_P(Kernels, ScattersGatheredRows) {
  for (const char* combine : {"add", "max", "select"}) {
    for (const int inner : {1, 3, 100}) {
      check("scatter", text(R"(%base = input float32[6,{0}]
                               %table = input float32[1,7,{0}]
                               %from = input int64[900]
                               %to = input int32[900]
                               %found = gather(%table, %from) float32[1,900,{0}]
                               %rows = reshape(%found) float32[900,{0}]
                               %y = scatter(%base, %to, %rows) float32[6,{0}] combine={1}
                               return %y)",
                            inner, combine));
    }
  }
}

/// A vector whose lanes are all in range takes another path than one with an edge value.
TEST_P(Kernels, FunctionsMatchOverTheirOrdinaryRange) {
  constexpr int count = 4001;
  std::vector<double> values(count);
  for (int i = 0; i < count; ++i) values[i] = std::sinh(0.0021 * (i - 2000));
  for (const DType dtype : {DType::float32, DType::float64}) {
    const std::vector inputs{tensor_of(dtype, {count}, values)};
    for (auto op = ir::ScalarOp::sqrt; op <= ir::ScalarOp::pow; op = ir::ScalarOp(static_cast<int>(op) + 1)) {
      if (op == ir::ScalarOp::gelu) continue;
      SCOPED_TRACE(text("{} of {}", to_string(op), dtype));
      ir::Builder builder;
      const ir::Value a = builder.input({dtype, {count}});
      const ir::Graph graph =
          builder.finish(std::array{arity(op) == 1 ? ir::map(op, a) : ir::map(op, a, 3 - a)});
      const bool is_absolute = op == ir::ScalarOp::sin || op == ir::ScalarOp::cos;
      expect_each_close(run_on_cpu(graph, inputs)[0], ir::evaluate(graph, inputs)[0],
                        is_absolute ? 2e-7 : 1e-35);
    }
  }
}

TEST_P(Kernels, IntegerDivisionIsExact) {
  std::mt19937_64 random;
  for (const DType dtype : {DType::int32, DType::int64}) {
    const std::vector inputs{Tensor(DType::int64, {63, 16}), Tensor(DType::int64, {63, 16})};
    for (std::int64_t i = 0; i < inputs[0].size(); ++i) {
      const auto divisor = static_cast<std::int64_t>(random() >> (63 - i / 16 * (i % 3) / 4)) + 1;
      const auto near = static_cast<std::int64_t>(random()) >> (63 - i / 16);
      inputs[0].values<std::int64_t>()[i] = near / divisor * divisor - i % 2;
      inputs[1].values<std::int64_t>()[i] = divisor;
    }
    ir::Builder builder;
    const ir::Value a = ir::cast(builder.input({DType::int64, {63, 16}}), dtype);
    const ir::Value b = ir::cast(builder.input({DType::int64, {63, 16}}), dtype);
    const ir::Graph graph = builder.finish(std::array{a / b, a % b});
    EXPECT_TRUE(are_close(run_on_cpu(graph, inputs), ir::evaluate(graph, inputs)));
  }
}

TEST_P(Kernels, ChainsOfLayers) {
  check("bands", R"(%x = input float32[2,101,90,24]
                    %gain = input float32[2,1,1,24]
                    %expand = constant float32[3,1,24,40] {0.1,-0.2,0.05,0.15,-0.1,0.02,0}
                    %depthwise = constant float32[5,5,1,40] {...}
                    %project = constant float32[1,1,40,8] {...}
                    %scaled = mul(%x, %gain) float32[2,101,90,24]
                    %wide = conv(%scaled, %expand) float32[2,104,90,40] size=3,1 dilation=2,1 low=6,0 high=1,0
                    %active = silu(%wide) float32[2,104,90,40]
                    %mixed = conv(%active, %depthwise) float32[2,52,90,40] size=5,5 stride=2,1 low=1,2 high=2,2 groups=40
                    %pooled = pool(%mixed) float32[2,52,90,40] size=3,3 low=1,1 high=1,1
                    %y = conv(%pooled, %project) float32[2,18,90,8] size=1,1 stride=3,1
                    return %y)");
}

TEST_P(Kernels, Reductions) {
  const auto reduce = [](const std::string& kernel, const char* x, const char* y, const char* axes,
                         bool once) {
    check(kernel, text(R"(%x = input float32[{0}]
                          %peak = reduce(%x) float32[{1}] combine=max axes={2}
                          %low = sub(%x, %peak) float32[{0}]
                          %e = exp(%low) float32[{0}]
                          %sum = reduce(%e) float32[{1}] combine=add axes={2}
                          %y = div(%e, %sum) float32[{0}]
                          return {3})",
                       x, y, axes, once ? "%sum" : "%y"));
  };
  for (const bool once : {false, true}) {
    reduce("rows", "70,333", "70,1", "1", once);
    reduce("long rows", "3,20001", "3,1", "1", once);
    reduce("columns", "2,90,600", "2,1,600", "1", once);
    reduce("columns", "3000,3", "3000,1", "1", once);
  }
}

TEST_P(Kernels, Attention) {
  for (const char* bias : {"2,1,1,301", "1,3,70,301", "2,1,70,1"}) {
    check("attention", text(R"(%q = input float32[2,70,3,20]
                               %k = input float32[2,301,3,20]
                               %v = input float32[2,301,3,9]
                               %bias = input float32[{}]
                               %y = attention(%q, %k, %v, %bias) float32[2,70,3,9] scale=0.5
                               return %y)",
                            bias));
  }
}

TEST_P(Kernels, OtherDTypes) {
  for (const DType dtype : {DType::float16, DType::bfloat16, DType::float64, DType::int8, DType::uint64}) {
    check("scan", text(R"(%x = input {0}[2,6,5,4]
                          %w = constant {0}[2,2,2,6] {{1,0,2,3,1}}
                          %c = conv(%x, %w) {0}[2,6,4,6] size=2,2 low=1,0 groups=2
                          %p = pool(%c) {0}[2,3,2,6] size=2,2 stride=2,2
                          %t = transpose(%p) {0}[2,3,6,2] order=0,1,3,2
                          %d = dot(%p, %t) {0}[2,3,2,2]
                          %r = reduce(%d) {0}[2,3,1,2] combine=add axes=2
                          %f = reshape(%r) {0}[2,3,2]
                          %s = scan(%f) {0}[2,3,2] combine=add
                          %rows = reshape(%x) {0}[6,40]
                          %top = top_k(%rows) int32[6,7]
                          %best = arg_reduce(%rows) int64[6] combine=min
                          return %s, %top, %best)",
                       dtype));
  }
}

TEST_P(Kernels, NanSurvivesClampsAndPools) {
  const ir::Graph graph = ir::parse(R"(%x = input float32[1,2,2,2]
                                       %w = constant float32[1,1,2,3] {1}
                                       %zero = constant float32[1,1,1,1] {0}
                                       %c = conv(%x, %w) float32[1,2,2,3] size=1,1
                                       %relu = max(%c, %zero) float32[1,2,2,3]
                                       %p = pool(%x) float32[1,1,1,2] size=2,2
                                       %m = reduce(%x) float32[1,1,1,1] combine=min axes=1,2,3
                                       %rows = reshape(%x) float32[2,4]
                                       %top = top_k(%rows) int32[2,4]
                                       %best = arg_reduce(%rows) int64[2] combine=max
                                       return %relu, %p, %m, %top, %best)");
  const std::vector inputs{
      tensor_of(DType::float32, {1, 2, 2, 2}, {nan, -infinity, 1, -infinity, -0.0, 0, 3, -1})};
  EXPECT_TRUE(are_close(run_on_cpu(graph, inputs), ir::evaluate(graph, inputs)));
}

TEST(Backend, ComputesWithEmptyTensors) {
  const ir::Graph graph = ir::parse(R"(%a = input float32[3,0]
                                       %b = input float32[0,2]
                                       %filler = input float32[]
                                       %index = input int32[2]
                                       %d = dot(%a, %b) float32[3,2]
                                       %r = reduce(%a) float32[3,1] combine=max axes=1
                                       %p = pad(%a, %filler) float32[3,2] low=0,1 high=0,1
                                       %c = concat(%a, %p, %a) float32[3,2] axis=1
                                       %table = reshape(%b) float32[1,0,2]
                                       %g = gather(%table, %index) float32[1,2,2]
                                       %n = neg(%a) float32[3,0]
                                       return %d, %r, %c, %g, %n, %n, %a)");
  const std::vector<Tensor> inputs = random_inputs(graph);
  EXPECT_TRUE(are_close(run_on_cpu(graph, inputs), ir::evaluate(graph, inputs)));
}

TEST(Backend, ReportsAnIndexOutOfRangeAndStaysUsable) {
  ir::Builder builder;
  const ir::Value table = builder.input({DType::float32, {3, 16}});
  const ir::Value index = builder.input({DType::int64, {2}});
  const ir::Graph graph = builder.finish(std::array{ir::gather(table, 0, index, "lookup: bad index")});
  const auto executable = cpu::make_backend({})->compile(graph);
  std::vector<Tensor> inputs = random_inputs(graph);
  for (const double bad : {3, -1}) {
    inputs[1] = tensor_of(DType::int64, {2}, {0, bad});
    EXPECT_THAT([&] { run(*executable, graph, inputs); },
                ::testing::ThrowsMessage<InputError>("lookup: bad index"));
  }
  inputs[1] = tensor_of(DType::int64, {2}, {2, 0});
  EXPECT_TRUE(are_close(run(*executable, graph, inputs), ir::evaluate(graph, inputs)));
}

TEST(Backend, RunsOnePlanFromManyThreads) {
  const ir::Graph graph = RandomGraph::make(7, 30);
  const auto executable = cpu::make_backend({.threads = 2})->compile(graph);
  std::vector<std::jthread> callers;
  for (unsigned seed = 0; seed < 4; ++seed) {
    callers.emplace_back([&, seed] {
      const std::vector<Tensor> inputs = random_inputs(graph, seed);
      const std::vector<Tensor> expected = ir::evaluate(graph, inputs);
      for (int repeat = 0; repeat < 10; ++repeat)
        EXPECT_TRUE(are_close(run(*executable, graph, inputs), expected));
    });
  }
}

TEST(Backend, RunsInAForkedChild) {
  const ir::Graph graph = ir::parse("%x = input float32[99999]\n%y = exp(%x) float32[99999]\nreturn %y");
  const auto executable = cpu::make_backend({.threads = 2})->compile(graph);
  const std::vector<Tensor> inputs = random_inputs(graph);
  const std::vector<Tensor> expected = run(*executable, graph, inputs);
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    _exit(are_close(run(*executable, graph, inputs), expected) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(Backend, ProfilesEachKernel) {
  const ir::Graph graph = ir::parse(R"(%a = input float32[4,8]
                                       %b = constant float32[8,2] {...}
                                       %d = dot(%a, %b) float32[4,2]
                                       return %d)");
  const Tensor input = random_inputs(graph)[0];
  const Tensor output(DType::float32, {4, 2});
  const plan::Binding from{input.data()};
  const plan::Binding to{output.data()};
  const auto rows = cpu::make_backend({})->compile(graph)->profile({{&from, 1}, {&to, 1}});
  ASSERT_EQ(rows.size(), 1U);
  EXPECT_EQ(rows[0].kernel, "product 4x2x8");
  EXPECT_EQ(rows[0].flops, 2 * 4 * 2 * 8);
  EXPECT_EQ(rows[0].bytes, 4 * (32 + 16 + 8));
  EXPECT_TRUE(is_close(output, ir::evaluate(graph, {&input, 1})[0]));
}

TEST(Backend, PacksEqualWeightsOnceForAllItsPlans) {
  cpu::WeightCache cache;
  int packings = 0;
  const auto pack = [&](const char* weights) {
    const ir::Graph graph = ir::parse(text("%w = constant float32[2] {{{}}}\nreturn %w", weights));
    return cpu::Planner(graph, 1, cache).packed(0, "plain", 8, [&](void* /*memory*/) { ++packings; });
  };
  const cpu::Packed first = pack("1,2");
  EXPECT_EQ(pack("1,2"), first);
  EXPECT_NE(pack("1,3"), first);
  EXPECT_EQ(packings, 2);
}

TEST(Backend, NamesAndChecksItsThreads) {
  EXPECT_EQ(cpu::make_backend({.threads = 3})->name(), "cpu (3 threads)");
  EXPECT_THAT([] { cpu::make_backend({.threads = -1}); },
              ::testing::ThrowsMessage<InputError>(HasSubstr("got -1")));
}

}  // namespace
}  // namespace tfkiln::testing
