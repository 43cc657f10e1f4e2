#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "lower/step.h"
#include "plan/backend.h"
#include "runtime/spare_memory.h"
#include "tf/graph.h"

namespace tfkiln::runtime {

/// What the caller gives to one run.
struct Request {
  std::span<const Array> inputs;
  std::span<std::optional<Array>> outputs;
  /// Names the outputs in messages.
  std::span<const tf::Port> fetches;
  RunOptions options;
  /// If set, each step is timed too.
  std::vector<KernelProfile>* profile = nullptr;
  /// Whether the run only serves to plan or to time.
  bool is_rehearsal = false;
};

/// The memory of one run, which performs the run's steps. Tensors stay where they were made until a step
/// needs them elsewhere.
class Machine {
 public:
  Machine(plan::Backend& backend, SpareMemory& memory, const Request& request)
      : backend_(&backend), memory_(&memory), request_(request) {}

  /// `executable` is the step's graph, compiled; null if the step has none.
  lower::Outcome perform(const lower::Step& step, const plan::Executable* executable);

  /// Waits for the work that is on the caller's stream, and throws what it failed with.
  void wait();

  /// After the last step, the variables that the run wrote. They own their elements.
  std::map<std::string, Array>& variables() { return variables_; }
  plan::Binding binding_of(const lower::Operand& operand) const;
  Tensor to_host(const Array& array);

 private:
  struct Buffer {
    std::shared_ptr<void> data;
    bool on_device = false;
  };

  void* stream() const;
  Array allocate(const ir::Type& type, bool on_device);
  Array array_of(const lower::Operand& operand) const;
  Array& output(std::size_t position, const ir::Type& type);
  plan::Binding place(const lower::Product& product, bool stays_on_host);
  void compute(const lower::Step& step, const plan::Executable& executable);
  lower::Outcome call(const lower::HostCall& call);
  void finish(const lower::Finish& finish);

  plan::Backend* backend_;
  SpareMemory* memory_;
  Request request_;
  std::unordered_map<lower::SlotId, Buffer> slots_;
  std::map<std::string, Array> variables_;
  bool has_enqueued_ = false;
};

}  // namespace tfkiln::runtime
