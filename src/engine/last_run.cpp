#include "engine/last_run.h"

#include <malloc.h>

#include <utility>

#include "base/text.h"
#include "engine/embedding.h"
#include "engine/state.h"

namespace tfkiln::engine {

Tensors last_run(Engine engine, const Tensors& inputs) try {
  const auto& state = Embedding::state_of(engine);
  const auto call = state.runner.detached(state.bind(inputs));
  if (!call) return engine.run(inputs);
  const std::vector<TensorSpec> specs = Engine(std::move(engine)).outputs();
  malloc_trim(0);  // The model's graph leaves many small holes, which weights cannot use.
  Tensors outputs;
  for (std::size_t i = 0; Tensor& output : call()) outputs.emplace(specs[i++].key, std::move(output));
  return outputs;
} catch (const std::bad_alloc&) {
  fail<InputError>("the model needs more memory for these inputs than there is");
}

}  // namespace tfkiln::engine
