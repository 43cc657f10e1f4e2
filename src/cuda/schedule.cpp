#include "cuda/schedule.h"

#include <algorithm>

#include "plan/arena.h"

namespace tfkiln::cuda {

Schedule::Schedule(const Layout& layout, std::span<const Pick> picks, CodeLibrary& code)
    : target(layout.target()) {
  for (const auto* ports : {&layout.graph().inputs, &layout.graph().outputs}) {
    for (const ir::NodeId port : *ports) {
      port_positions.try_emplace(port, port_bytes.size());
      port_bytes.push_back(layout.pointer(port).bytes);
    }
  }

  for (const auto& [task, candidate] : picks) {
    Section section{
        .first = steps.size(),
        .count = candidate->launches.size(),
        .description = {
            .origin = task->origin, .kernel = candidate->name, .flops = task->flops, .bytes = task->bytes}};
    std::ranges::move(code.load(*candidate), std::back_inserter(steps));

    for (const Launch& launch : candidate->launches) {
      for_each_pointer(launch, [&](const Pointer& pointer) {
        if (pointer.kind == Pointer::Kind::fault &&
            fault_positions.try_emplace(pointer.node, fault_messages.size()).second) {
          fault_messages.push_back(layout.node(pointer.node).as<ir::Gather>()->range_error);
        }
      });
    }
    sections.push_back(std::move(section));
  }
  chain(steps, target);
  place_buffers(picks);
}

std::optional<std::int64_t> Schedule::arena_offset(const Pointer& pointer) const {
  if (pointer.kind == Pointer::Kind::scratch) return 0;
  const auto found = buffer_offsets_.find(pointer.node);
  return pointer.kind == Pointer::Kind::buffer && found != buffer_offsets_.end()
             ? std::optional(found->second)
             : std::nullopt;
}

void Schedule::place_buffers(std::span<const Pick> picks) {
  std::vector<plan::Lifetime> lifetimes;
  std::unordered_map<ir::NodeId, std::size_t> positions;
  for (int i = 0; i < std::ssize(picks); ++i)
    lifetimes.push_back({static_cast<std::size_t>(picks[i].candidate->scratch_bytes), i, i});
  for (int i = 0; i < std::ssize(picks); ++i) {
    for (const Launch& launch : picks[i].candidate->launches) {
      for_each_pointer(launch, [&](const Pointer& pointer) {
        if (pointer.kind != Pointer::Kind::buffer || port_positions.contains(pointer.node)) return;
        const auto [position, is_new] = positions.try_emplace(pointer.node, lifetimes.size());
        if (is_new) lifetimes.push_back({static_cast<std::size_t>(pointer.bytes), i, i});
        lifetimes[position->second].last = i;
      });
    }
  }
  const plan::Arena arena = plan::plan_arena(lifetimes, memory_alignment);
  arena_bytes = static_cast<std::int64_t>(arena.bytes);
  for (std::size_t i = 0; i < sections.size(); ++i) {
    for (Step& step : std::span(steps).subspan(sections[i].first, sections[i].count)) {
      for_each_pointer(step.launch, [&](Pointer& pointer) {
        if (pointer.kind == Pointer::Kind::scratch)
          pointer.offset += static_cast<std::int64_t>(arena.offsets[i]);
      });
    }
  }
  for (const auto& [node, position] : positions)
    buffer_offsets_[node] = static_cast<std::int64_t>(arena.offsets[position]);
}

}  // namespace tfkiln::cuda
