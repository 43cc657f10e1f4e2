#include "runtime/machine.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

#include "base/text.h"
#include "tfkiln/cancel.h"

namespace tfkiln::runtime {
namespace {

using lower::Product;

Tensor duplicate(const Tensor& tensor) {
  return Tensor::copy_of(tensor.dtype(), tensor.shape(), tensor.data());
}

std::size_t byte_size(const ir::Type& type) { return type.size() * size_of(type.dtype); }

}  // namespace

void* Machine::stream() const { return request_.options.stream.value_or(nullptr); }

void Machine::wait() {
  if (std::exchange(has_enqueued_, false)) backend_->synchronize(stream());
}

Array Machine::allocate(const ir::Type& type, bool on_device) {
  if (!on_device || type.dtype == DType::string) return {memory_->allocate(type)};
  return {Tensor(type.dtype, type.shape, backend_->allocate(byte_size(type), stream())), true};
}

plan::Binding Machine::binding_of(const lower::Operand& operand) const {
  if (operand.slot == lower::no_slot) return {operand.constant.get()};
  if (operand.slot < std::ssize(request_.inputs)) {
    const Array& input = request_.inputs[operand.slot];
    return {input.tensor.data(), input.on_device};
  }
  const Buffer& buffer = slots_.at(operand.slot);
  return {buffer.data.get(), buffer.on_device};
}

Array Machine::array_of(const lower::Operand& operand) const {
  const bool is_input = operand.slot < std::ssize(request_.inputs);
  const std::shared_ptr<void>& data = operand.slot == lower::no_slot ? operand.constant
                                      : is_input ? request_.inputs[operand.slot].tensor.storage()
                                                 : slots_.at(operand.slot).data;
  return {Tensor(operand.type.dtype, operand.type.shape, data), binding_of(operand).on_device};
}

Tensor Machine::to_host(const Array& array) {
  if (!array.on_device) return array.tensor;
  Tensor copy(array.tensor.dtype(), array.tensor.shape());
  if (copy.size() > 0) backend_->copy({copy.data()}, {array.tensor.data(), true}, copy.byte_size(), stream());
  return copy;
}

Array& Machine::output(std::size_t position, const ir::Type& type) {
  std::optional<Array>& given = request_.outputs[position];
  if (!given) return given.emplace(allocate(type, request_.options.outputs_on_device));
  if (given->tensor.dtype() != type.dtype || given->tensor.shape() != type.shape) {
    fail<InputError>("the output \"{}\" is {}{}, but its buffer is {}{}", request_.fetches[position].key,
                     type.dtype, to_string(type.shape), given->tensor.dtype(),
                     to_string(given->tensor.shape()));
  }
  return *given;
}

plan::Binding Machine::place(const Product& product, bool stays_on_host) {
  if (product.use == Product::Use::result) {
    const Array& array = output(product.slot, product.type);
    return {array.tensor.data(), array.on_device};
  }
  Buffer& buffer = slots_[product.slot];
  buffer.on_device = !stays_on_host && product.use != Product::Use::host && backend_->gpu();
  if (buffer.on_device && product.use == Product::Use::variable && stream() != nullptr) {
    // Memory is freed on the stream that allocated it, and a variable may outlive the caller's.
    buffer.data = backend_->allocate(byte_size(product.type), nullptr);
    backend_->synchronize(nullptr);
  } else {
    buffer.data = allocate(product.type, buffer.on_device).tensor.storage();
  }
  return {buffer.data.get(), buffer.on_device};
}

void Machine::compute(const lower::Step& step, const plan::Executable& executable) {
  std::vector<plan::Binding> bindings;
  bindings.reserve(step.inputs.size() + step.outputs.size());
  // A plan also serves calls whose inputs lie elsewhere than when it was made.
  std::vector<Tensor> downloads;
  for (const lower::Operand& input : step.inputs) {
    plan::Binding& binding = bindings.emplace_back(binding_of(input));
    if (step.stays_on_host && binding.on_device)
      binding = {downloads.emplace_back(to_host(array_of(input))).data()};
  }
  for (const Product& product : step.outputs) bindings.push_back(place(product, step.stays_on_host));
  const plan::Call call{.inputs = std::span(bindings).first(step.inputs.size()),
                        .outputs = std::span(bindings).last(step.outputs.size()),
                        .stream = step.stays_on_host ? std::nullopt : request_.options.stream};
  executable.run(call);
  has_enqueued_ |= call.stream.has_value();
  if (request_.profile != nullptr) {
    wait();
    std::ranges::move(executable.profile(call), std::back_inserter(*request_.profile));
  }
}

lower::Outcome Machine::call(const lower::HostCall& call) {
  // A check that has failed on the device must stop the run before host code sees its data.
  wait();
  std::vector<Tensor> arguments;
  arguments.reserve(call.arguments.size());
  for (const lower::Operand& argument : call.arguments) arguments.push_back(to_host(array_of(argument)));
  if (call.effect == lower::Effect::advancing) {
    arguments.push_back(Tensor::copy_of(DType::boolean, {}, &request_.is_rehearsal));
  }
  const auto start = std::chrono::steady_clock::now();
  const std::vector<Tensor> results = call.function(arguments);
  if (request_.profile != nullptr) {
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    request_.profile->push_back({call.origin, "host " + call.op, time.count()});
  }
  lower::Outcome outcome;
  for (lower::SlotId slot = call.first_result; const Tensor& result : results) {
    slots_[slot++] = {result.storage()};
    outcome.types.push_back({result.dtype(), result.shape()});
  }
  return outcome;
}

void Machine::finish(const lower::Finish& finish) {
  for (const auto& [position, operand] : finish.results) {
    const Tensor from = array_of(operand).tensor;
    const Array& to = output(position, operand.type);
    if (from.size() == 0) continue;
    if (from.dtype() == DType::string) {
      std::ranges::copy(from.values<std::string>(), to.tensor.values<std::string>().begin());
    } else if (to.on_device) {
      backend_->copy({to.tensor.data(), true}, {from.data()}, from.byte_size(), stream());
    } else {
      std::memmove(to.tensor.data(), from.data(), from.byte_size());
    }
  }
  for (const auto& [name, operand] : finish.variables) {
    Array& value = variables_[name] = array_of(operand);
    // Strings may be the caller's.
    if (value.tensor.dtype() == DType::string) value.tensor = duplicate(value.tensor);
  }
}

lower::Outcome Machine::perform(const lower::Step& step, const plan::Executable* executable) {
  check_cancelled();
  if (!slots_.empty()) {
    for (const lower::SlotId slot : step.released) slots_.erase(slot);
  }
  if (executable != nullptr) compute(step, *executable);
  if (const auto* last = std::get_if<lower::Finish>(&step.action)) finish(*last);
  if (const auto* host = std::get_if<lower::HostCall>(&step.action)) return call(*host);
  if (const auto* read = std::get_if<lower::Read>(&step.action)) {
    // The plan keeps the value, so it must not be the caller's memory.
    return {.value = duplicate(to_host(array_of(read->operand)))};
  }
  return {};
}

}  // namespace tfkiln::runtime
