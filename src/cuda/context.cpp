#include "cuda/context.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "cuda/stopwatch.h"

namespace tfkiln::cuda {

Context::Context(const Device& device, const Schedule& schedule, const WeightStore::Weights& weights,
                 StreamFaults& stream_faults)
    : device_(device),
      schedule_(schedule),
      weights_(weights),
      arena_(device.allocate(schedule.arena_bytes)),
      stream_faults_(stream_faults),
      own_stream_(device.make_stream()),
      finished_(device.make_event(false)),
      addresses_(schedule.port_bytes.size()),
      copies_(schedule.port_bytes.size()) {
  if (!schedule.fault_messages.empty()) faults_.emplace(device, schedule.fault_messages);
}

Context::~Context() { settle(); }

void Context::settle() {
  if (std::exchange(pending_stream_, std::nullopt)) driver().cuEventSynchronize(finished_.get());
  if (faults_) stream_faults_.release(*faults_);
}

bool Context::is_ready_for(std::optional<void*> stream) const {
  return !pending_stream_ || (stream && *stream == *pending_stream_) ||
         driver().cuEventQuery(finished_.get()) == CUDA_SUCCESS;
}

void* Context::address(const plan::Binding& binding, std::size_t port) {
  if (binding.on_device && std::bit_cast<std::uintptr_t>(binding.data) % 16 == 0) return binding.data;
  if (!copies_[port]) copies_[port] = device_.allocate(schedule_.port_bytes[port]);
  return copies_[port].get();
}

Locator Context::locator() const {
  return [this](const Pointer& pointer) {
    if (const auto offset = schedule_.arena_offset(pointer)) return offset_by(arena_.get(), *offset);
    if (pointer.weight) return weights_.at(pointer.weight->key).get();
    if (pointer.kind == Pointer::Kind::fault)
      return faults_->flag(schedule_.fault_positions.at(pointer.node));
    return addresses_[schedule_.port_positions.at(pointer.node)];
  };
}

void Context::capture() {
  movables_.clear();
  graph_ = device_.capture(own_stream_.get(), [&] {
    for (const Step& step : schedule_.steps) {
      step.enqueue(locator(), own_stream_.get());
      bool touches_port = false;
      for_each_pointer(step.launch, [&](const Pointer& pointer) {
        touches_port =
            touches_port || (pointer.kind == Pointer::Kind::buffer && !schedule_.arena_offset(pointer));
      });
      if (!touches_port) continue;
      CUstreamCaptureStatus status{};
      const CUgraphNode* last = nullptr;
      const CUgraphEdgeData* edges = nullptr;
      std::size_t count = 0;
      check(driver().cuStreamGetCaptureInfo(own_stream_.get(), &status, nullptr, nullptr, &last, &edges,
                                            &count));
      movables_.push_back({&step, *last});
    }
  });
}

void Context::enqueue(const plan::Call& call, CUstream stream) {
  bool moved = false;
  std::size_t port = 0;
  for (const auto bindings : {call.inputs, call.outputs}) {
    for (const plan::Binding& binding : bindings) {
      void* now = address(binding, port);
      moved = std::exchange(addresses_[port++], now) != now || moved;
    }
  }
  try {
    if (!graph_.runnable) {
      capture();
    } else if (moved) {
      for (const auto& [step, node] : movables_) step->update(locator(), graph_.runnable.get(), node);
    }
  } catch (...) {
    std::ranges::fill(addresses_, nullptr);
    throw;
  }

  if (pending_stream_ && *pending_stream_ != stream)
    check(driver().cuStreamWaitEvent(stream, finished_.get(), 0));
  port = 0;
  for (const plan::Binding& input : call.inputs) {
    if (input.data != addresses_[port])
      copy_async(addresses_[port], input.data, schedule_.port_bytes[port], stream);
    ++port;
  }
  check(driver().cuGraphLaunch(graph_.runnable.get(), stream));
  for (const plan::Binding& output : call.outputs) {
    if (output.data != addresses_[port])
      copy_async(output.data, addresses_[port], schedule_.port_bytes[port], stream);
    ++port;
  }
}

void Context::run(const plan::Call& call) {
  const auto on_device =
      static_cast<std::size_t>(std::ranges::count(call.inputs, true, &plan::Binding::on_device) +
                               std::ranges::count(call.outputs, true, &plan::Binding::on_device));
  // Device memory that comes with no stream was written in the order of the default one.
  CUstream stream = call.stream     ? static_cast<CUstream>(*call.stream)
                    : on_device > 0 ? nullptr
                                    : own_stream_.get();
  const bool only_enqueues = call.stream && on_device == addresses_.size();
  if (faults_) {
    if (!only_enqueues || pending_stream_ != stream) settle();
    stream_faults_.report(stream);
    if (only_enqueues) stream_faults_.watch(*faults_, stream);
  }
  enqueue(call, stream);
  if (only_enqueues) {
    check(driver().cuEventRecord(finished_.get(), stream));
    pending_stream_ = stream;
    return;
  }
  check(driver().cuStreamSynchronize(stream));
  pending_stream_.reset();
  if (const auto message = faults_ ? faults_->take() : std::nullopt) throw InputError(*message);
}

std::vector<KernelProfile> Context::profile(const plan::Call& call) {
  if (call.stream) check(driver().cuStreamSynchronize(static_cast<CUstream>(*call.stream)));
  run({.inputs = call.inputs, .outputs = call.outputs});
  const Stopwatch stopwatch(device_, schedule_.target);
  std::vector<KernelProfile> rows;
  for (const Schedule::Section& section : schedule_.sections) {
    rows.push_back(section.description);
    rows.back().microseconds =
        stopwatch.microseconds(std::span(schedule_.steps).subspan(section.first, section.count), locator());
  }
  return rows;
}

}  // namespace tfkiln::cuda
