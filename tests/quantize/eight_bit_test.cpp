// 8-bit values and products, in the IR and on the CPU.

#include "ir/eight_bit.h"

#include <gmock/gmock.h>

#include "cpu/backend.h"
#include "cpu/byte_multiplier.h"
#include "ir/text.h"
#include "passes/simplify.h"
#include "support/tensors.h"

namespace tfkiln::testing {
namespace {

using ::testing::ElementsAre;
constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float nan = std::numeric_limits<float>::quiet_NaN();

std::vector<float> quantized(std::vector<float> values, DType dtype) {
  const Tensor levels =
      ir::quantize(Tensor::copy_of(DType::float32, {std::ssize(values)}, values.data()), dtype);
  std::ranges::copy(ir::cast(levels, DType::float32).values<float>(), values.begin());
  return values;
}

Tensor random_bytes(const ir::Type& type, std::mt19937& random) {
  Tensor bytes(type.dtype, type.shape);
  // Half are extremes, whose pairs overflow 16 bits.
  constexpr std::array<std::uint8_t, 3> extremes{0x7e, 0x80, 0xfe};
  for (std::uint8_t& byte : bytes.values<std::uint8_t>())
    byte = random() % 2 == 0 ? extremes.at(random() % 3) : static_cast<std::uint8_t>(random() % 256);
  if (type.dtype == DType::float8) {
    for (std::uint8_t& byte : bytes.values<std::uint8_t>()) byte &= 0xbe;
  }
  return bytes;
}

/// The CPU gives the evaluator's results, with all 8-bit inputs and weights over their whole range.
void expect_cpu_matches(const std::string& source, double tolerance = 0) {
  SCOPED_TRACE(source);
  ir::Graph graph = ir::parse(source);
  std::mt19937 random(1);
  std::vector<Tensor> inputs = random_inputs(graph);
  for (ir::Node& node : graph.nodes) {
    if (!ir::is_eight_bit(node.type.dtype)) continue;
    if (node.is<ir::Constant>()) node.operation = ir::Constant(random_bytes(node.type, random));
    if (const auto* input = node.as<ir::Input>()) inputs[input->position] = random_bytes(node.type, random);
  }
  const std::vector<Tensor> expected = ir::evaluate(graph, inputs);
  for (const int threads : {1, 3}) {
    const auto executable = cpu::make_backend({.threads = threads})->compile(passes::simplify(graph));
    EXPECT_TRUE(are_close(run(*executable, graph, inputs), expected, tolerance));
  }
}

TEST(EightBits, QuantizingRoundsToEvenAndSaturates) {
  EXPECT_THAT(quantized({0.5, 1.5, -2.5, 126.6, 300, -300, nan, -infinity}, DType::int8),
              ElementsAre(0, 2, -2, 127, 127, -128, 0, -128));
  EXPECT_THAT(quantized({-1, 2.5, 254.5, infinity, nan}, DType::uint8), ElementsAre(0, 2, 254, 255, 0));
  EXPECT_THAT(quantized({17, 19, -1000, infinity, 0x1p-10, 0x3p-10, 0x1.fp-7}, DType::float8),
              ElementsAre(16, 20, -448, 448, 0, 0x1p-8, 0x1p-6));
  EXPECT_TRUE(std::isnan(quantized({nan}, DType::float8)[0]));
}

TEST(EightBits, EveryFloat8ComesBack) {
  for (int bits = 0; bits < 256; ++bits) {
    if (bits % 128 != 127) {
      EXPECT_EQ(ir::to_float8(ir::from_float8(bits)), bits);
    }
  }
}

TEST(EightBits, TheVerifierRefusesWhatNoDeviceRuns) {
  for (const char* source : {
           "%x = input float8[2]\n%y = add(%x, %x) float8[2]",
           "%x = input float16[2]\n%y = quantize(%x) int8[2]",
           "%x = input float32[2]\n%y = quantize(%x) int16[2]",
           "%x = input uint8[2,2]\n%y = dot(%x, %x) float32[2,2]",
           "%x = input int8[3,2,2]\n%y = dot(%x, %x) float32[3,2,2]",
           "%x = input int8[1,65537]\n%w = input int8[65537,1]\n%y = dot(%x, %w) float32[1,1]",
       }) {
    EXPECT_THROW(ir::parse(source), Error) << source;
  }
}

TEST(EightBits, TheCpuQuantizesAsTheEvaluatorDoes) {
  for (const char* dtype : {"int8", "uint8", "float8"}) {
    expect_cpu_matches(text(R"(%x = input float32[3,77]
                               %c = constant float32[1,7] {{300,-7.5,nan,inf,-inf,0.5,130}}
                               %w = reshape(%x) float32[33,7]
                               %s = mul(%w, %c) float32[33,7]
                               %q = quantize(%s) {0}[33,7]
                               %y = cast(%q) float32[33,7]
                               return %y)",
                            dtype));
  }
}

TEST(EightBits, TheCpuMultipliesExactly) {
  for (const char* dtype : {"int8", "uint8"}) {
    for (const auto [m, k, n] : {std::array{1, 1, 1}, {7, 33, 5}, {131, 1031, 70}, {40, 64, 300}}) {
      expect_cpu_matches(text(R"(%x = input {0}[{1},{2}]
                                 %w = constant int8[{2},{3}] {{...}}
                                 %y = dot(%x, %w) float32[{1},{3}]
                                 return %y)",
                              dtype, m, k, n));
    }
    for (const auto [channels, fields, shape] : {std::tuple{32, "size=3,3 low=1,1 high=1,1", "11,9"},
                                                 {9, "size=3,3 stride=2,1 dilation=1,2 low=0,2", "5,7"}}) {
      expect_cpu_matches(text(R"(%x = input {0}[2,11,9,{1}]
                                 %w = constant int8[3,3,{1},20] {{...}}
                                 %y = conv(%x, %w) float32[2,{3},20] {2}
                                 return %y)",
                              dtype, channels, fields, shape));
    }
  }
}

TEST(EightBits, WinogradsTransformIsExactToo) {
  for (const char* dtype : {"int8", "uint8"}) {
    for (const auto [input, padding, output] :
         {std::tuple{"3,7,9", "low=1,1 high=1,1", "3,7,9"}, {"1,22,24", "low=2,0", "1,22,22"}}) {
      expect_cpu_matches(text(R"(%x = input {0}[{1},96]
                                 %w = constant int8[3,3,96,64] {{...}}
                                 %y = conv(%x, %w) float32[{3},64] size=3,3 {2}
                                 return %y)",
                              dtype, input, padding, output));
    }
  }
}

TEST(EightBits, TheCpuRequantizesWithAResidual) {
  expect_cpu_matches(R"(%x = input uint8[2,9,9,48]
                        %w = constant int8[1,1,48,48] {...}
                        %y = conv(%x, %w) float32[2,5,5,48] size=1,1 stride=2,2
                        %c = constant float32[1,1,1,48] {0.0009765625,0.00048828125}
                        %s = mul(%y, %c) float32[2,5,5,48]
                        %r = slice(%x) uint8[2,5,5,48] start=0,0,0,0 step=1,2,2,1
                        %f = cast(%r) float32[2,5,5,48]
                        %a = add(%s, %f) float32[2,5,5,48]
                        %q = quantize(%a) uint8[2,5,5,48]
                        return %q)");
}

TEST(EightBits, TheCpuRunsFloat8AndComputedWeightsInWiderTypes) {
  expect_cpu_matches(R"(%x = input float8[9,40]
                        %w = constant float8[40,24] {...}
                        %y = dot(%x, %w) float32[9,24]
                        return %y)",
                     1e-6);
  expect_cpu_matches(R"(%x = input uint8[9,40]
                        %w = input int8[40,24]
                        %y = dot(%x, %w) float32[9,24]
                        return %y)");
}

// Without VNNI, only weights of seven bits keep oneDNN from saturating.
TEST(EightBits, OneDnnMultipliesAsThePairsDo) {
  const cpu::ByteMultiplier::Sizes sizes{DType::uint8, 37, 96, 203};
  std::mt19937 random(2);
  const Tensor rows = random_bytes({DType::uint8, {sizes.rows, sizes.depth}}, random);
  const Tensor weights = random_bytes({DType::int8, {sizes.depth, sizes.columns}}, random);
  for (std::int8_t& weight : weights.values<std::int8_t>())
    weight = static_cast<std::int8_t>(cpu::has_byte_dot_products() ? weight : weight / 2);
  const auto sums_by = [&](const std::unique_ptr<cpu::ByteMultiplier>& multiplier) {
    const Tensor packed(DType::uint8, {static_cast<std::int64_t>(multiplier->packed_bytes())});
    const Tensor scratch(DType::uint8, {static_cast<std::int64_t>(multiplier->scratch_bytes())});
    Tensor sums(DType::float32, {sizes.rows, sizes.columns});
    multiplier->pack(weights.values<std::int8_t>().data(), packed.data());
    multiplier->multiply(rows.data(), packed.data(), sums.values<float>().data(),
                         scratch.values<std::byte>().data(), false);
    return sums;
  };
  EXPECT_TRUE(
      is_close(sums_by(cpu::make_onednn_multiplier(sizes)), sums_by(cpu::make_pair_multiplier(sizes)), 0));
}

}  // namespace
}  // namespace tfkiln::testing
