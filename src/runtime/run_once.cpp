#include "runtime/run_once.h"

#include "base/text.h"
#include "runtime/machine.h"

namespace tfkiln::runtime {

void run_once(lower::Model& model, const lower::Walk& walk, std::span<const Array> inputs,
              plan::Backend& backend, const Compile& compile) {
  struct Immediate final : lower::Executor {
    Immediate(Machine& performer, const Compile& compiler) : machine(&performer), compile(&compiler) {}

    lower::Outcome perform(lower::Step step, ir::Graph graph) override {
      return machine->perform(step, graph.outputs.empty() ? nullptr : (*compile)(graph).get());
    }

    void on_long_loop() override { fail<ModelError>("the loop is too long to run while the model loads"); }

    Machine* machine;
    const Compile* compile;
  };
  SpareMemory memory;
  Machine machine(backend, memory, {.inputs = inputs});
  Immediate executor(machine, compile);
  lower::walk(model, walk, executor);
  for (const auto& [name, value] : machine.variables()) model.initial_values[name] = machine.to_host(value);
}

}  // namespace tfkiln::runtime
