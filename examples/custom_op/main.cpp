// Adds two ops, one compiled for the device and one run on the host, and runs a model that uses them.

#include <tfkiln/lowering.h>
#include <tfkiln/tfkiln.h>

#include <algorithm>
#include <array>
#include <iostream>

namespace {

using tfkiln::DType;
using tfkiln::Tensor;
using tfkiln::ir::ScalarOp;
using tfkiln::ir::Value;
using tfkiln::lower::Context;

void rms_norm(Context& node) {
  const Value x = node[0];
  const std::int64_t axis = node.known_integer(1);
  const std::int64_t extent = x.extent(axis);
  const Value mean_square = reduce(x * x, ScalarOp::add, {axis < 0 ? axis + x.rank() : axis}) / extent;
  node.give(x * map(ScalarOp::rsqrt, mean_square + node.number("epsilon")));
}

void keep_positive(Context& node) {
  node.give_host([](std::span<const Tensor> operands) {
    std::vector<float> kept;
    std::ranges::copy_if(operands[0].values<float>(), std::back_inserter(kept),
                         [](float x) { return x > 0; });
    return std::vector{Tensor::copy_of(DType::float32, {std::ssize(kept)}, kept.data())};
  });
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: custom_op model.pbtxt\n";
    return 2;
  }
  try {
    tfkiln::lower::register_op({.name = "RmsNorm",
                                .operands = "x, axis:constant",
                                .dtypes = tfkiln::lower::dtypes::floats,
                                .lower = rms_norm,
                                .defaults = "epsilon=1e-6"});
    tfkiln::lower::register_op({.name = "KeepPositive",
                                .operands = "x",
                                .dtypes = {DType::float32},
                                .lower = keep_positive,
                                .mode = tfkiln::lower::Mode::host});

    const std::array<float, 4> x{1, -7, 7, 1};
    const tfkiln::Tensors outputs =
        tfkiln::Engine::build(argv[1]).run({{"x:0", Tensor::copy_of(DType::float32, {2, 2}, x.data())}});
    for (const float value : outputs.at("positive:0").values<float>()) std::cout << value << '\n';
  } catch (const tfkiln::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
