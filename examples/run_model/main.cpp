// Compiles a model of one float32 input, runs it on a batch of ones, and prints its float32 outputs.

#include <tfkiln/tfkiln.h>

#include <algorithm>
#include <iostream>

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: run_model MODEL\n";
    return 2;
  }
  try {
    const auto engine = tfkiln::Engine::build(argv[1], {.device = "auto"});
    const tfkiln::TensorSpec& spec = engine.inputs().at(0);
    tfkiln::Shape shape = spec.shape.value_or(tfkiln::Shape{1});
    std::ranges::replace(shape, -1, 1);
    const tfkiln::Tensor ones(tfkiln::DType::float32, shape);
    std::ranges::fill(ones.values<float>(), 1.0F);

    for (const auto& [key, output] : engine.run({{spec.key, ones}})) {
      if (output.dtype() != tfkiln::DType::float32) continue;
      std::cout << key;
      for (const float value : output.values<float>()) std::cout << ' ' << value;
      std::cout << '\n';
    }
  } catch (const tfkiln::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
