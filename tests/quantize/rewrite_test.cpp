// The quantisation pass, and the statistics that feed it.

#include "quantize/rewrite.h"

#include <gmock/gmock.h>

#include "ir/eight_bit.h"
#include "passes/group.h"
#include "passes/simplify.h"
#include "quantize/deviation.h"
#include "quantize/statistics.h"
#include "support/tensors.h"

namespace tfkiln::testing {
namespace {

using ir::Value;
using ::testing::ElementsAre;

class Rewrite : public ::testing::Test {
 protected:
  Value named(const std::function<Value()>& make) {
    builder_.set_origin(text("node{}", builder_.size()));
    return make();
  }
  Value input(Shape shape) {
    return named([&] { return builder_.input({DType::float32, shape}); });
  }
  Value weights(Shape shape) {
    return builder_.constant(random_tensor({DType::float32, std::move(shape)}, random_));
  }
  Value relu(Value x) {
    return named([&] { return maximum(x, 0); });
  }

  Value convolve(Value x, std::int64_t size, std::int64_t stride = 1) {
    const ir::Axes padding{size / 2, size / 2};
    const Value filter = weights({size, size, x.extent(3), 16}) * (0.4 / static_cast<double>(size));
    const Value product =
        named([&] { return conv(x, filter, {{{size, size}, {stride, stride}, {1, 1}, padding, padding}}); });
    return named([&] { return product + weights({16}); });
  }

  Value dense(Value x) {
    const Value product = named([&] { return dot(x, weights({x.extent(1), 32}) * 0.3); });
    return named([&] { return product + weights({32}); });
  }

  /// Calibrated on the inputs that it is then checked with.
  static ir::Graph quantized(const ir::Graph& graph, Precision precision, double tolerance,
                             bool signed_only = false) {
    const std::vector<Tensor> inputs = random_inputs(graph);
    std::map<std::string, quantize::Statistics> statistics;
    for (const quantize::Layer& layer : quantize::layers_of(graph)) {
      ir::Graph part = graph;
      part.outputs = {graph[layer.id].operands[0]};
      statistics.try_emplace(layer.input, CalibrationMethod::minmax, 100)
          .first->second.add(ir::evaluate(part, inputs)[0]);
    }
    quantize::Recipe recipe{.precision = precision};
    for (const auto& [name, seen] : statistics) recipe.ranges[name] = seen.range();
    recipe.signed_only = signed_only;
    ir::Graph result = quantize::with_eight_bits(graph, {graph, recipe});
    const std::vector<Tensor> found = ir::evaluate(result, inputs), wanted = ir::evaluate(graph, inputs);
    for (std::size_t output = 0; output < wanted.size(); ++output) {
      quantize::Deviation deviation;
      deviation.add(found[output], wanted[output]);
      EXPECT_LT(deviation.error(), tolerance);
    }
    return result;
  }

  /// The dtype that each kernel writes.
  std::vector<std::string> buffers(const std::vector<Value>& outputs, Precision precision = Precision::int8,
                                   bool signed_only = false) const {
    const double tolerance = precision == Precision::int8 ? 0.02 : 0.1;
    const passes::FusedGraph fused = passes::fuse(
        quantized(passes::simplify(builder_.finish(outputs)), precision, tolerance, signed_only));
    std::vector<std::string> dtypes;
    dtypes.reserve(fused.groups.size());
    for (const passes::Group& group : fused.groups)
      dtypes.emplace_back(to_string(fused.graph[group.output].type.dtype));
    return dtypes;
  }

  ir::Builder builder_;
  std::mt19937 random_{3};
};

TEST_F(Rewrite, AResidualNetworkStaysInEightBits) {
  Value x = relu(convolve(input({2, 8, 8, 3}), 3));
  for (int block = 0; block < 2; ++block) x = relu(convolve(relu(convolve(x, 3)), 1) + x);
  const Value y = convolve(x, 1, 2);
  EXPECT_THAT(buffers({y}), ElementsAre("uint8", "uint8", "uint8", "uint8", "uint8", "float32"));
  EXPECT_THAT(buffers({y}, Precision::int8, true),
              ElementsAre("int8", "int8", "int8", "int8", "int8", "float32"));
  EXPECT_THAT(buffers({y}, Precision::fp8),
              ElementsAre("float8", "float8", "float8", "float8", "float8", "float32"));
}

TEST_F(Rewrite, AProjectedShortcutSharesItsBranchsScale) {
  const Value x = input({1, 6, 6, 16});
  const Value shortcut = convolve(x, 1);
  const Value y = convolve(relu(convolve(x, 3)), 1) + shortcut;
  const ir::Graph graph = quantized(passes::simplify(builder_.finish({&y, 1})), Precision::int8, 0.02);
  EXPECT_TRUE(std::ranges::any_of(graph.nodes, [&](const ir::Node& node) {
    return node.operands.size() == 2 && ir::is_eight_bit_product(graph, graph[node.operands[0]]) &&
           ir::is_eight_bit_product(graph, graph[node.operands[1]]);
  }));
}

TEST_F(Rewrite, TheResidualStreamOfDenseLayersStaysInFloats) {
  const Value x = dense(input({40, 32}));
  const Value hidden = named([&] { return map(ir::ScalarOp::gelu, dense(x)); });
  EXPECT_THAT(buffers({dense(hidden) + x}), ElementsAre("int8", "float32", "int8", "uint8", "float32"));
}

TEST_F(Rewrite, ATensorThatIsAlsoAnOutputKeepsItsFloats) {
  const Value x = relu(convolve(input({1, 6, 6, 3}), 3));
  EXPECT_THAT(buffers({x, convolve(x, 1)}), ElementsAre("float32", "uint8", "float32"));
}

TEST_F(Rewrite, ThePartsOfAConcatAreWrittenInEightBits) {
  const Value x = input({1, 6, 6, 16});
  const std::array parts{relu(convolve(x, 1)), minimum(relu(convolve(x, 3)), 0.5)};
  const Value joined = named([&] { return concat(parts, 3); });
  EXPECT_THAT(buffers({convolve(joined, 3)}), ElementsAre("int8", "uint8", "uint8", "uint8", "float32"));
}

/// Magnitudes up to 1, and one of 100.
quantize::TensorRange range_by(CalibrationMethod method) {
  std::mt19937 random(4);
  quantize::Statistics statistics(method, 99.9);
  for (int batch = 0; batch < 4; ++batch) {
    const Tensor values = random_tensor({DType::float32, {1000 + batch, 8}}, random);
    if (batch == 2) values.values<float>()[3] = 100;
    EXPECT_TRUE(statistics.add(values));
  }
  return statistics.range();
}

TEST(Statistics, OnlyMinMaxKeepsAnOutlier) {
  const quantize::TensorRange whole = range_by(CalibrationMethod::minmax);
  EXPECT_EQ(whole.kept.high, 100);
  EXPECT_NEAR(whole.kept.low, -1, 0.01);
  EXPECT_EQ(whole.channel_peaks[3], 100);
  EXPECT_NEAR(whole.channel_peaks[4], 1, 0.01);
  EXPECT_NEAR(whole.channel_means[4], 0, 0.05);
  EXPECT_NEAR(range_by(CalibrationMethod::percentile).kept.high, 1, 0.01);
  EXPECT_THAT(range_by(CalibrationMethod::entropy).kept.high,
              ::testing::AllOf(::testing::Ge(1), ::testing::Le(30)));
}

TEST(Statistics, EntropyKeepsAllOfAnEvenSpread) {
  std::mt19937 random(5);
  quantize::Statistics statistics(CalibrationMethod::entropy, 100);
  statistics.add(random_tensor({DType::float32, {20000, 2}}, random));
  EXPECT_GT(statistics.range().kept.high, 0.98);
}

}  // namespace
}  // namespace tfkiln::testing
