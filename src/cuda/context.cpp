#include "cuda/context.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "cuda/stopwatch.h"

namespace tfkiln::cuda {

Context::Context(const Device& device, Lane& lane, const Schedule& schedule,
                 const WeightStore::Weights& weights, StreamFaults& stream_faults)
    : device_(device),
      lane_(lane),
      schedule_(schedule),
      weights_(weights),
      stream_faults_(stream_faults),
      addresses_(schedule.port_bytes.size()) {
  if (!schedule.fault_messages.empty()) faults_.emplace(device, schedule.fault_messages);
}

Context::~Context() { settle(); }

void Context::settle() {
  if (std::exchange(pending_stream_, std::nullopt)) lane_.wait();
  if (faults_) stream_faults_.release(*faults_);
}

bool Context::bind(const plan::Call& call) {
  const auto binding = [&](std::size_t port) {
    return port < call.inputs.size() ? call.inputs[port] : call.outputs[port - call.inputs.size()];
  };
  const auto room = [&](std::size_t port) {
    const bool is_in_place =
        binding(port).on_device && std::bit_cast<std::uintptr_t>(binding(port).data) % 16 == 0;
    return is_in_place ? 0
                       : round_up(static_cast<std::int64_t>(schedule_.port_bytes[port]), memory_alignment);
  };
  std::size_t bytes = 0;
  for (std::size_t port = 0; port < addresses_.size(); ++port) bytes += room(port);
  void* copy = bytes > 0 ? lane_.copies(bytes) : nullptr;
  bool moved = false;
  for (std::size_t port = 0; port < addresses_.size(); ++port) {
    void* now = room(port) > 0 ? std::exchange(copy, offset_by(copy, room(port))) : binding(port).data;
    moved = std::exchange(addresses_[port], now) != now || moved;
  }
  return moved;
}

Locator Context::locator() const {
  return [this](const Pointer& pointer) {
    if (const auto offset = schedule_.arena_offset(pointer)) return offset_by(arena_, *offset);
    if (pointer.weight) return weights_.at(pointer.weight->key).get();
    if (pointer.kind == Pointer::Kind::fault)
      return faults_->flag(schedule_.fault_positions.at(pointer.node));
    return addresses_[schedule_.port_positions.at(pointer.node)];
  };
}

void Context::capture() {
  movables_.clear();
  graph_ = device_.capture(lane_.own_stream(), [&] {
    for (const Step& step : schedule_.steps) {
      step.enqueue(locator(), lane_.own_stream());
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
      check(driver().cuStreamGetCaptureInfo(lane_.own_stream(), &status, nullptr, nullptr, &last, &edges,
                                            &count));
      movables_.push_back({&step, *last});
    }
  });
}

void Context::enqueue(const plan::Call& call, CUstream stream) {
  try {
    void* arena = lane_.arena(schedule_.arena_bytes);
    if (std::exchange(arena_, arena) != arena) graph_ = {};
    const bool moved = bind(call);
    if (!graph_.runnable) {
      capture();
    } else if (moved) {
      for (const auto& [step, node] : movables_) step->update(locator(), graph_.runnable.get(), node);
    }
  } catch (...) {
    graph_ = {};
    throw;
  }

  lane_.join(stream);
  std::size_t port = 0;
  for (const plan::Binding& input : call.inputs) {
    if (input.data != addresses_[port])
      lane_.staging().upload(addresses_[port], input.data, schedule_.port_bytes[port], stream);
    ++port;
  }
  check(driver().cuGraphLaunch(graph_.runnable.get(), stream));
  for (const plan::Binding& output : call.outputs) {
    if (output.data != addresses_[port])
      lane_.staging().download(output.data, addresses_[port], schedule_.port_bytes[port], stream);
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
                                    : lane_.own_stream();
  const bool only_enqueues = call.stream && on_device == addresses_.size();
  if (faults_) {
    if (!only_enqueues || pending_stream_ != stream) settle();
    stream_faults_.report(stream);
    if (only_enqueues) stream_faults_.watch(*faults_, stream);
  }
  enqueue(call, stream);
  if (only_enqueues) {
    lane_.leave_pending(stream);
    pending_stream_ = stream;
    return;
  }
  lane_.finish(stream);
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
